"""Untrusted archives: nothing outside one is read or written, and a huge one is refused unread."""

import bz2
import contextlib
import gzip
import io
import lzma
import tarfile

import pytest
from hypothesis import given, settings, strategies as st

import gpuinfo
from gpuinfo import GpuinfoError
from gpuinfo.snapshot import unpack
from tests.unit.support import A, get_problem_codes, run_python
from tools.samples import FIXTURES

DEVICE = f"sys/bus/pci/devices/{A}"
GPU = {f"{DEVICE}/vendor": b"0x1002\n", f"{DEVICE}/class": b"0x030000\n", f"{DEVICE}/revision": b"0x00\n"}


def make_header(name, **fields):
    member = tarfile.TarInfo(name)
    for field, value in fields.items():
        setattr(member, field, value)
    return member


@pytest.fixture
def write_archive(tmp_path):
    """Bytes make a file; a dict holds the header's fields."""

    def write(members):
        with tarfile.open(tmp_path / "archive.tar", "w") as output:
            for name, content in members.items():
                if isinstance(content, bytes):
                    output.addfile(make_header(name, size=len(content)), io.BytesIO(content))
                else:
                    output.addfile(make_header(name, **content))
        return tmp_path / "archive.tar"

    return write


@pytest.mark.parametrize("kind", [tarfile.SYMTYPE, tarfile.LNKTYPE])
@pytest.mark.parametrize("target", ["{}", "../" * 30 + "{}", "../../../../../../outside", "device"])
def test_link_cannot_read_outside(write_archive, tmp_path, kind, target):
    (tmp_path / "outside").write_text("0x74a1\n")
    link = {"type": kind, "linkname": target.format(tmp_path / "outside")}
    inventory = gpuinfo.discover(write_archive(GPU | {f"{DEVICE}/device": link}))
    assert inventory.gpus[0].device_id is None
    assert "bad-file" in get_problem_codes(inventory)


@pytest.mark.parametrize("kind", [tarfile.SYMTYPE, tarfile.LNKTYPE])
def test_link_inside_is_followed(write_archive, kind):
    link = {"type": kind, "linkname": "id" if kind == tarfile.SYMTYPE else f"{DEVICE}/id"}
    members = GPU | {f"{DEVICE}/id": b"0x74a1\n", f"{DEVICE}/device": link}
    assert gpuinfo.discover(write_archive(members)).gpus[0].device_id == "74a1"


def test_nothing_is_written(write_archive, tmp_path):
    path = write_archive(
        GPU | {str(tmp_path / "absolute"): b"x", f"{DEVICE}/device": {"type": tarfile.FIFOTYPE}}
    )
    assert len(gpuinfo.discover(path).gpus) == 1
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"sys/../../escaped": b"x"}, "leaves the archive"),
        ({"sys/a": {"type": tarfile.SYMTYPE, "linkname": ".."}, "sys/a/b": b"x"}, "goes through a link"),
        ({"a/" * 100 + "b": b"x"}, "longer than any"),
        ({f"sys/class/kfd/kfd/topology/nodes/{'9' * 5000}/properties": b""}, "longer than any"),
        ({"snapshot.json": b"{"}, "damaged or from a newer"),
        ({"snapshot.json": b'{"format_version": 3}'}, "damaged or from a newer"),
    ],
)
def test_invalid_archive_is_rejected(write_archive, members, cause):
    with pytest.raises(GpuinfoError, match=cause):
        gpuinfo.discover(write_archive(GPU | members))


@pytest.mark.parametrize("kind", [tarfile.REGTYPE, tarfile.GNUTYPE_LONGNAME, tarfile.XHDTYPE])
def test_oversized_member_is_rejected_from_its_header_alone(tmp_path, kind):
    claim = make_header("sys/huge", type=kind, size=unpack.MAX_BYTES + 1).tobuf(tarfile.GNU_FORMAT)
    (tmp_path / "huge.tar.gz").write_bytes(gzip.compress(claim + bytes(2048)))
    # Newer Pythons ask for a long header in parts.
    with pytest.raises(GpuinfoError, match=r"more than 64 MiB|header is longer than any"):
        gpuinfo.discover(tmp_path / "huge.tar.gz")


def test_oversized_file_is_rejected(tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(unpack.MAX_BYTES + 1)
    with pytest.raises(GpuinfoError, match="more than 64 MiB"):
        gpuinfo.discover(tmp_path / "huge")


def test_implicit_directories_count_as_entries(tmp_path):
    """Each of these small headers would cost sixty directories."""
    with gzip.open(tmp_path / "deep.tar.gz", "wb", compresslevel=1) as output:
        for number in range(5000):
            output.write(make_header(f"{number}/{'a/' * 60}b").tobuf(tarfile.USTAR_FORMAT))
        output.write(bytes(1024))
    script = """
import resource, sys, gpuinfo
resource.setrlimit(resource.RLIMIT_DATA, (150 << 20, 150 << 20))
try:
    gpuinfo.discover(sys.argv[1])
except gpuinfo.GpuinfoError as error:
    print(error)
"""
    assert "more than 100,000 entries" in run_python(script, tmp_path / "deep.tar.gz")


@pytest.mark.parametrize(
    "fields", [{"comment": "x" * 20_000}, {f"key{number}": "" for number in range(65)}], ids=["long", "many"]
)
def test_oversized_extended_header_is_rejected(write_archive, fields):
    with pytest.raises(GpuinfoError, match="header is longer than any"):
        gpuinfo.discover(write_archive(GPU | {"sys/x": {"pax_headers": fields}}))


def test_negative_size_is_rejected_without_looping(tmp_path):
    members = make_header("first"), make_header("back", size=-1024, type=b"?")
    (tmp_path / "loop").write_bytes(b"".join(m.tobuf(tarfile.GNU_FORMAT) for m in members) + bytes(1024))
    with pytest.raises(GpuinfoError, match="not a whole tar archive"):
        gpuinfo.discover(tmp_path / "loop")


@pytest.mark.parametrize("root", ["sosreport-a/sys", "./var/tmp/report/sys", "/sys", ".", "sys-copy"])
def test_sys_directory_is_found_wherever_it_is(write_archive, root):
    members = {name.replace("sys", root, 1): content for name, content in GPU.items()}
    if root.endswith("/sys"):
        members |= {f"{root[:-4]}/{name}": b"" for name in ("proc/bus/x", "proc/sys/kernel/x", "dev/bus/x")}
    assert [gpu.address for gpu in gpuinfo.discover(write_archive(members | {"README": b""})).gpus] == [A]


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress])
def test_each_compression_is_read(write_archive, compress):
    path = write_archive(GPU)
    path.write_bytes(compress(path.read_bytes()))
    assert len(gpuinfo.discover(path).gpus) == 1


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"report/etc/hostname": b"x"}, "holds no copy of /sys"),
        ({f"{top}/{name}": text for top in "ab" for name, text in GPU.items()}, "2 copies of /sys"),
    ],
)
def test_archive_without_one_sys_directory_is_rejected_with_the_cause(write_archive, members, cause):
    with pytest.raises(GpuinfoError, match=cause):
        gpuinfo.discover(write_archive(members))


def test_too_many_entries_are_rejected(write_archive, monkeypatch):
    monkeypatch.setattr(unpack, "MAX_ENTRIES", 10)
    with pytest.raises(GpuinfoError, match="more than 10 entries"):
        gpuinfo.discover(write_archive({str(number): b"" for number in range(11)}))


@pytest.mark.parametrize("fraction", [0, 0.5, 0.9])
@pytest.mark.parametrize("compressed", [True, False])
def test_truncated_archive_is_rejected(tmp_path, fraction, compressed):
    content = (FIXTURES / "stored/snapshot-v1.tar.gz").read_bytes()
    if not compressed:
        content = gzip.decompress(content).rstrip(b"\0")
    (tmp_path / "cut").write_bytes(content[: int(len(content) * fraction) // 512 * 512])
    with pytest.raises(GpuinfoError, match="not a whole tar archive"):
        gpuinfo.discover(tmp_path / "cut")


@settings(max_examples=60)
@given(st.lists(st.tuples(st.floats(0, 1, exclude_max=True), st.integers(0, 255)), min_size=1, max_size=40))
def test_corrupt_archive_is_rejected_or_adds_no_gpu(tmp_path_factory, flips):
    content = bytearray(gzip.decompress((FIXTURES / "stored/snapshot-v1.tar.gz").read_bytes()))
    for position, byte in flips:
        content[int(position * len(content))] = byte
    path = tmp_path_factory.getbasetemp() / "corrupt.tar"
    path.write_bytes(content)
    with contextlib.suppress(GpuinfoError):
        assert len(gpuinfo.discover(path).gpus) <= 2
