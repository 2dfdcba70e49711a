"""`gpuinfo snapshot`: recording, redaction and replay."""

import errno
import gzip
import io
import os
import re
import tarfile
import threading

import pytest

import gpuinfo
from gpuinfo.api.health import diagnose
from gpuinfo.kernel import runner
from gpuinfo.testing import gpu
from labeller.labels.render import LabelSelection, render_labels
from tests.unit.support import (
    A,
    B,
    C,
    deny_kfd_nodes,
    get_problem_codes,
    inject_errno,
    intercept_sysfs,
    make_host,
    make_mi300x,
    make_radeon,
    read_inventory,
    read_labels,
    restrict_to_nspawn,
    run_gpuinfo,
)
from tools.samples import NAME_TABLE, NAMES


@pytest.fixture
def take_snapshot(tmp_path):
    def run_snapshot(subject):
        result = run_gpuinfo(
            "snapshot", tmp_path / "s.tar.gz", "--force", "--amdgpu-ids", NAME_TABLE, root=subject.root
        )
        assert (result.exit_code, result.output) == (0, "")
        return tmp_path / "s.tar.gz"

    return run_snapshot


def read_snapshot_labels(snapshot):
    return render_labels(gpuinfo.discover(snapshot), LabelSelection())


@pytest.mark.parametrize("name", NAMES)
def test_gives_the_same_labels_with_the_hosts_own_names_and_is_small(machine, take_snapshot, name):
    subject = machine(name)
    snapshot = take_snapshot(subject)
    assert read_snapshot_labels(snapshot) == read_labels(subject)
    assert snapshot.stat().st_size < 30_000


def test_snapshot_of_an_nspawn_machine_gives_the_same_labels(machine, take_snapshot):
    assert read_snapshot_labels(take_snapshot(restrict_to_nspawn(machine("desktop")))) == read_labels(
        machine("desktop")
    )


def test_snapshot_of_a_snapshot_gives_the_same_inventory(machine, take_snapshot, tmp_path):
    first = take_snapshot(machine("mi300x-mixed-modes"))
    run_gpuinfo("snapshot", tmp_path / "second", root=first)
    assert gpuinfo.discover(tmp_path / "second") == gpuinfo.discover(first)


def dump_without_ids(inventory):
    hidden = {"serial_number": True, "unique_id": True, "hive_id": True, "partitions": {"__all__": {"uuid"}}}
    return inventory.model_dump(exclude={"host": True, "gpus": {"__all__": hidden}})


@pytest.mark.parametrize("view", ["whole", "nspawn", "in a reset"])
def test_replay_equals_the_live_reading_packed_or_unpacked(machine, take_snapshot, tmp_path, view):
    entries = [
        make_mi300x(A, compute="DPX", hive=7, nic="mlx5_0"),
        make_mi300x(B, hive=7, nic="mlx5_1", numa_node=1),
    ]
    subject = machine(
        make_host(*entries, make_radeon(C, bridges=True), gpu("raphael", "0000:61:00.0"), links=True)
    )
    if view == "nspawn":
        restrict_to_nspawn(subject)
    with inject_errno(f"{A}/unique_id" if view == "in a reset" else "^$", errno.EPERM):
        snapshot, live = take_snapshot(subject), read_inventory(subject, links=True)
    assert (live.gpus[0].pcie_root, live.gpus[0].nics[0].name) == ("pci0000:00", "mlx5_0")
    assert dump_without_ids(gpuinfo.discover(snapshot, links=True)) == dump_without_ids(live)
    if view == "whole":
        with tarfile.open(snapshot) as archive:
            archive.extractall(tmp_path / "copy", filter="data")
        copy = gpuinfo.discover(tmp_path / "copy/sys", links=True, amdgpu_ids=NAME_TABLE)
        assert dump_without_ids(copy) == dump_without_ids(live)
        assert diagnose(tmp_path / "copy/sys") == diagnose(subject.root)


@pytest.mark.parametrize(
    "fault",
    [
        {"unreachable": True},
        {"runtime_status": "error"},
        {"ras": "aca", "errors": {"umc": {"ue": 5, "ce": 900_000}}},
        {"bad_pages": "R" * 1000 + "FP"},
        {"link_width": 4},
        {"aer": {"fatal": 1}},
        {"vbios": "odd"},
        {"hive": 0},
        {"driver": "radeon"},
    ],
    ids=lambda fault: next(iter(fault)),
)
def test_reproduces_the_diagnosis(machine, take_snapshot, fault):
    healthy = {"hive": 7, "bridges": True}
    subject = machine(
        make_host(make_mi300x(A, **healthy), make_mi300x(B, **healthy | fault), make_mi300x(C, **healthy))
    )
    live = diagnose(subject.root)
    assert B in live.findings[0].gpus
    assert diagnose(take_snapshot(subject)) == live


def test_reproduces_a_disconnected_gpu_and_a_blacklist(machine, take_snapshot):
    subject = machine("radeon")
    with inject_errno("current_link_width", errno.EINVAL):
        snapshot = take_snapshot(subject)
    assert diagnose(snapshot).findings[0].code == "gpu-unreachable"

    subject = machine("no-driver")
    (subject.root.parent / "proc").mkdir()
    (subject.root.parent / "proc/cmdline").write_text("root=UUID=secret nomodeset\n")
    snapshot = take_snapshot(subject)
    assert "the kernel command line (nomodeset)" in diagnose(snapshot).findings[0].remedy
    assert b"secret" not in gzip.decompress(snapshot.read_bytes())


@pytest.mark.parametrize(
    ("file", "busy"), [("ras/umc_err_count", []), ("current_link_width", [("gpu-busy", (A,))])]
)
def test_read_that_blocks_is_recorded_as_such(machine, take_snapshot, monkeypatch, file, busy):
    monkeypatch.setattr(runner, "READ_TIMEOUT_SECONDS", 0.5)
    subject, release = (
        machine(make_host(make_mi300x(A), make_mi300x(B, errors={"umc": {"ue": 1}}))),
        threading.Event(),
    )
    with intercept_sysfs(f"{A}/{file}", lambda real: release.wait() and real()):
        snapshot = take_snapshot(subject)
    release.set()
    diagnosis = diagnose(snapshot)
    assert [(finding.code, finding.gpus) for finding in diagnosis.findings] == [
        ("uncorrectable-errors", (B,)),
        *busy,
    ]
    (skipped,) = (c for c in diagnosis.checks if c.code == "uncorrectable-errors" and not c.ran)
    assert (skipped.gpus, ("answered" if busy else "timed out") in skipped.reason) == ((A,), True)


def test_guid_in_a_nic_name_is_redacted(machine, take_snapshot):
    snapshot = take_snapshot(machine(make_host(make_mi300x(nic="rocex0002c90300a1b2c3"))))
    assert b"0002c90300a1b2c3" not in gzip.decompress(snapshot.read_bytes())
    (nic,) = gpuinfo.discover(snapshot, links=True).gpus[0].nics
    assert (nic.name.startswith("rocexredacted"), nic.distance) == (True, "PIX")


def test_identifying_values_are_replaced_consistently(machine, take_snapshot):
    hives = 0xFEDCBA9876543210, 0xFEDCBA9876543211
    subject = machine(
        make_host(make_mi300x(A, hive=hives[0]), make_mi300x(B, hive=hives[0]), make_mi300x(C, hive=hives[1]))
    )
    snapshot = take_snapshot(subject)
    content = gzip.decompress(snapshot.read_bytes()).decode("latin-1")
    for board in read_inventory(subject).gpus:
        for secret in (board.serial_number, board.unique_id, str(int(board.unique_id, 16)), board.hive_id):
            assert secret not in content
    assert str(subject.root) not in content

    replayed = gpuinfo.discover(snapshot)
    first, second, third = replayed.gpus
    assert replayed.host is None
    assert first.hive_id == second.hive_id != third.hive_id
    assert len({gpu.serial_number for gpu in replayed.gpus}) == 3
    in_kfd = [int(number) for number in re.findall(r"^unique_id (\d+)$", content, re.MULTILINE)]
    assert in_kfd == [int(gpu.unique_id, 16) for gpu in replayed.gpus]
    assert len(set(in_kfd)) == 3


def test_malformed_serial_and_ids_are_redacted(machine, take_snapshot):
    files = {"unique_id": "secret-1\n", "serial_number": "secret 2", "xgmi_hive_info/xgmi_hive_id": "secret3"}
    assert b"secret" not in gzip.decompress(
        take_snapshot(machine(make_host(make_mi300x(files=files)))).read_bytes()
    )


def test_malformed_serial_stays_a_problem(machine, take_snapshot):
    snapshot = take_snapshot(machine(make_host(make_mi300x(files={"serial_number": "\x01"}))))
    assert get_problem_codes(gpuinfo.discover(snapshot)) == ["bad-file"]


@pytest.mark.parametrize("allowed_nodes", [[], [3]])
def test_denied_kfd_is_reproduced(machine, take_snapshot, allowed_nodes):
    subject = machine("mi300x-mixed-modes")
    with deny_kfd_nodes(but=allowed_nodes):
        snapshot, live, live_labels = take_snapshot(subject), read_inventory(subject), read_labels(subject)
    assert get_problem_codes(live) == ["kfd-closed"]
    assert (gpuinfo.discover(snapshot).problems, read_snapshot_labels(snapshot)) == (
        live.problems,
        live_labels,
    )


@pytest.mark.parametrize(
    ("pattern", "number"),
    [
        ("mec_fw_version", errno.EIO),
        ("mec_fw_version", errno.ENOENT),
        ("/nodes/2/properties", errno.EIO),
        ("/nodes/2/properties", errno.ENOENT),
        ("/GC/7/harvest", errno.EIO),
        (f"{A}/current_compute_partition", errno.EPERM),
        ("0000:00:00.0/", errno.EIO),
    ],
)
def test_file_that_cannot_be_read_is_reproduced(machine, take_snapshot, pattern, number):
    subject = machine(make_host(make_mi300x()))
    with inject_errno(pattern, number):
        snapshot, live, live_labels = take_snapshot(subject), read_inventory(subject), read_labels(subject)
    assert live != read_inventory(subject)
    assert (gpuinfo.discover(snapshot).problems, read_snapshot_labels(snapshot)) == (
        live.problems,
        live_labels,
    )


def test_existing_file_is_kept_unless_forced(machine, tmp_path):
    (tmp_path / "notes").write_text("mine")
    result = run_gpuinfo("snapshot", tmp_path / "notes", root=machine("radeon").root)
    assert (result.exit_code, "--force" in result.stderr) == (1, True)
    assert (tmp_path / "notes").read_text() == "mine"


def test_dash_is_standard_output_and_members_name_no_owner(machine):
    output = run_gpuinfo("snapshot", "-", root=machine("radeon").root).stdout_bytes
    with tarfile.open(fileobj=io.BytesIO(output)) as archive:
        assert {name.split(os.sep)[0] for name in archive.getnames()} == {"snapshot.json", "sys"}
        assert {member.uname for member in archive} == {""}


def test_keeps_the_memory_in_use_and_a_new_boards_type(machine, take_snapshot):
    snapshot = take_snapshot(machine(make_host(make_mi300x(device="75ab", board_name="", vram_used_mib=3))))
    assert [device.vram_used_bytes for device in gpuinfo.visible_devices(snapshot, env={})] == [3 << 20]
    assert gpuinfo.discover(snapshot).gpus[0].board_type == "oam"
