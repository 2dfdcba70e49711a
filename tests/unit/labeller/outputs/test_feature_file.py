import math
import os
import subprocess
import sys
import time
from datetime import datetime
from types import SimpleNamespace

import pytest

from labeller.errors import LabellerError
from labeller.labels.plan import CurrentMetadata, Patch
from labeller.monitoring.status import Status
from labeller.outputs.feature_file import MAX_BYTES, FeatureFile, FeatureFileOutput
from tools.process import Labeller, get_hardware_flags, omit_health_labels, run_labeller
from tools.samples import load_expected_labels, parse_labels


def parse_like_nfd(text, now=None):
    """An expiry applies to every line below it, up to the next. Health labels are left out."""
    labels, expiry = {}, math.inf
    for line in map(str.strip, text.splitlines()):
        if line.startswith("# +expiry-time="):
            expiry = datetime.strptime(line.partition("=")[2], "%Y-%m-%dT%H:%M:%S%z").timestamp()
        elif not line.startswith("#") and expiry >= (now or time.time()):
            labels |= parse_labels(line)
    return omit_health_labels(labels)


def create_output(file):
    return FeatureFileOutput(file, Status(time.time))


@pytest.fixture
def path(tmp_path):
    (tmp_path / "features.d").mkdir()
    return tmp_path / "features.d" / "amdgpu"


@pytest.fixture
def run(machine, path):
    hardware = get_hardware_flags(machine("radeon"))
    return lambda *arguments: run_labeller(f"--output-file={path}", *hardware, *arguments)


def test_killed_writes_leave_no_temporary_files(path):
    script = "import os; os.fsync = os._exit; from labeller.outputs.feature_file import FeatureFile; "
    script += f"FeatureFile({str(path)!r}, expires=False).save({{'amd.com/gpu.count': '1'}})"
    for _ in range(2):
        subprocess.run([sys.executable, "-c", script], check=False)
    assert len(os.listdir(path.parent)) == 1
    FeatureFile(str(path), expires=False).save({"amd.com/gpu.count": "2"})
    assert os.listdir(path.parent) == [path.name]


def test_file_is_updated_and_repaired_without_credentials(machine, path):
    hardware = machine("mi300x")
    with Labeller(f"--output-file={path}", *get_hardware_flags(hardware)) as labeller:
        labeller.wait_for_ready()
        with path.open() as open_reader:
            hardware.load_sample("mi300x-cpx")
            labeller.wait_until(
                lambda: parse_like_nfd(path.read_text()) == load_expected_labels("mi300x-cpx")
            )
            assert parse_like_nfd(open_reader.read()) == load_expected_labels("mi300x")
        path.unlink()
        labeller.wait_until(path.exists)
        assert labeller.stop() == 0
    assert parse_like_nfd(path.read_text()) == load_expected_labels("mi300x-cpx")
    assert sorted(entry.name for entry in path.parent.iterdir()) == [".amdgpu.inventory", "amdgpu"]
    assert path.stat().st_mode & 0o777 == 0o644


def test_restart_without_driver_keeps_the_file(machine, path):
    hardware = machine("mi300x")
    run_labeller("--once", f"--output-file={path}", *get_hardware_flags(hardware))
    hardware.unload_driver()
    with Labeller(f"--output-file={path}", *get_hardware_flags(hardware)) as labeller:
        labeller.wait_for_ready()
    assert parse_like_nfd(path.read_text()) == load_expected_labels("mi300x")


def test_other_lines_survive_a_write_and_a_prune(run, path):
    path.write_bytes(b"\xef\xbb\xbfamd.com/gpu.vram=1G\r\n# mine\r\nsite/rack=r7")
    assert run("--once").returncode == 0
    assert parse_like_nfd(path.read_text()) == load_expected_labels("radeon") | {"site/rack": "r7"}
    run("--prune")
    assert path.read_text() == "# mine\nsite/rack=r7\n"


def test_prune_removes_the_file(run, path):
    run("--once")
    assert parse_like_nfd(run("--prune", "--dry-run").stdout) == load_expected_labels("radeon")
    assert [run("--prune").returncode, run("--prune").returncode] == [0, 0]
    assert list(path.parent.iterdir()) == []


@pytest.mark.parametrize("size", [MAX_BYTES - 10, MAX_BYTES + 10])
def test_file_never_exceeds_nfd_size_limit(run, path, size):
    path.write_text("#" * size)
    result = run("--once")
    assert (result.returncode, result.stderr.count("\n"), path.read_text()) == (1, 1, "#" * size)
    assert "64 KiB" in result.stderr


def test_missing_directory_is_a_one_line_error(run, path):
    path.parent.rmdir()
    result = run()
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "directory doesn't exist" in result.stderr


def test_missing_gpu_is_restored_from_the_state_file(machine, path):
    hardware = machine("mi300x")
    run_labeller("--once", f"--output-file={path}", *get_hardware_flags(hardware))
    path.unlink()
    hardware.lose(3)
    result = run_labeller("--once", f"--output-file={path}", *get_hardware_flags(hardware))
    assert "amd.com/gpu.fault=gpu-missing\n" in path.read_text()
    assert "gpu-missing on 0000:65:00.0" in result.stderr


OWN_LABELS, OTHER_LABELS = {"amd.com/gpu.vram": "1G"}, {"site/rack": "r7"}


@pytest.fixture
def labelled_file(path):
    """A file with labels, and its fake clock."""
    clock = SimpleNamespace(now=1_800_000_000)
    file = FeatureFile(str(path), expires=True, wall_clock=lambda: clock.now)
    create_output(file).write(lambda current: Patch(OWN_LABELS, annotation="state"))
    return file, clock


def test_only_own_labels_expire(labelled_file, path):
    file, clock = labelled_file
    with path.open("a") as appended:
        appended.write("site/rack=r7\n")
    file.refresh(0)
    assert parse_like_nfd(path.read_text(), clock.now + 3600) == OWN_LABELS | OTHER_LABELS
    assert parse_like_nfd(path.read_text(), clock.now + 3601) == OTHER_LABELS


@pytest.mark.parametrize(("seconds", "is_renewed"), [(1799, False), (1800, True), (-1, True)])
def test_labels_are_renewed_at_half_lifetime(labelled_file, path, seconds, is_renewed):
    file, clock = labelled_file
    before = path.read_text()
    clock.now += seconds
    create_output(file).renew_labels()
    assert (path.read_text() != before) == is_renewed
    assert parse_like_nfd(path.read_text(), clock.now + 1800) == OWN_LABELS


def test_a_file_that_is_written_once_does_not_expire(run, path):
    run("--once")
    assert parse_like_nfd(path.read_text(), 4e9) == load_expected_labels("radeon")


@pytest.mark.parametrize("expires", [True, False])
@pytest.mark.parametrize("layout", ["{other_lines}{own_lines}", "{own_lines}{other_lines}"])
def test_expiry_directives_apply_only_to_their_own_lines(path, layout, expires):
    other_lines = "# +expiry-time=2020-01-01T00:00:00Z\nsite/old=1\n"
    path.write_text(layout.format(other_lines=other_lines, own_lines="amd.com/gpu.vram=1G\n"))
    create_output(FeatureFile(str(path), expires=expires)).renew_labels()
    assert (parse_like_nfd(path.read_text()), path.read_text().endswith(other_lines)) == (OWN_LABELS, True)


def test_file_is_touched_after_nfd_debounce(labelled_file, path):
    file, _ = labelled_file
    file.refresh(100)
    os.utime(path, (0, 0))
    assert file.deadline == 101.1
    file.refresh(101)
    assert path.stat().st_mtime == 0
    file.refresh(101.1)
    assert (path.stat().st_mtime > 0, file.deadline) == (True, 105)


def test_unreadable_state_file_counts_as_absent(labelled_file, path):
    assert FeatureFile(str(path), expires=True).current.annotation == "state"
    path.with_name(".amdgpu.inventory").write_text("x" * (MAX_BYTES + 1))
    assert FeatureFile(str(path), expires=True).current == CurrentMetadata(OWN_LABELS)


def test_renewal_keeps_lines_added_since_the_last_poll(labelled_file, path):
    file, clock = labelled_file
    path.write_text(path.read_text().replace("1G", "2G") + "site/rack=r7\n")
    clock.now += 1800
    create_output(file).renew_labels()
    assert (parse_like_nfd(path.read_text(), clock.now), file.current.labels) == (
        OWN_LABELS | OTHER_LABELS,
        OWN_LABELS,
    )
    path.write_text(grown := path.read_text() + "#" * MAX_BYTES)
    clock.now += 1800
    with pytest.raises(LabellerError, match="64 KiB"):
        create_output(file).renew_labels()
    assert path.read_text() == grown
