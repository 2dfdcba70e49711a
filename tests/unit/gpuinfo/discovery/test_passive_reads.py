"""Reads don't disturb a GPU, and one that blocks delays no other. tests/driver repeats this on amdgpu."""

import errno
import os
import subprocess
import threading
from contextlib import ExitStack

import pytest

import gpuinfo
from gpuinfo.api.opening import open_host
from gpuinfo.kernel import runner
from tests.unit.support import (
    GPUINFO,
    GUEST,
    A,
    B,
    deny_kfd_nodes,
    get_problem_codes,
    inject_errno,
    intercept_sysfs,
    make_host,
    make_mi300x,
    make_radeon,
    read_inventory,
    read_short_labels,
)
from tools.process import LABELLER
from tools.samples import Machine

REGISTER_FILES = "current_.*_partition|board_info|err_count"


def record_reads(pattern, paths):
    return intercept_sysfs(pattern, lambda real: paths.append(pattern) or real())


def list_findings(diagnosis):
    return [(finding.code, *finding.gpus) for finding in diagnosis.findings]


def test_own_sysfs_has_no_render_node_query_by_default():
    assert open_host("/sys").query_render_node is None
    assert open_host("/sys", "/dev").query_render_node is not None


@pytest.mark.parametrize("state", [{"unreachable": True}, {"runtime_status": "error"}])
def test_unreachable_gpu_is_reported_without_register_reads(machine, tmp_path, state):
    subject, register_reads = machine(make_host(make_mi300x(A), make_mi300x(B, **state))), []
    (tmp_path / "dri").mkdir()
    with record_reads(f"{B}/.*({REGISTER_FILES})", register_reads):
        inventory, diagnosis = read_inventory(subject, dev_root=tmp_path), gpuinfo.diagnose(subject.root)
    assert register_reads == []
    assert [(problem.code, problem.gpu) for problem in inventory.problems] == [
        ("render-node-closed", A),
        ("gpu-unreachable", B),
    ]
    assert [gpu.compute_partition for gpu in inventory.gpus] == ["SPX", None]
    assert list_findings(diagnosis) == [("gpu-unreachable", B)]
    assert (inventory.settled, inventory.may_settle_soon) == (False, False)


def test_discovery_does_not_wait_for_the_power_management_lock(machine):
    subject, locked_reads = machine(make_host(make_mi300x())), []
    with record_reads("power_dpm_force_performance_level", locked_reads):
        assert (read_inventory(subject).gpus[0].compute_partition, locked_reads) == ("SPX", [])


def test_read_that_raises_is_not_marked_as_blocked(monkeypatch):
    monkeypatch.setattr(runner, "READ_TIMEOUT_SECONDS", 0.1)
    release = threading.Event()
    with pytest.raises(ZeroDivisionError):
        runner.run_reads(release, {A: lambda: 1 / 0, B: release.wait})
    assert (runner.is_blocked(release, A), runner.is_blocked(release, B)) == (False, True)
    release.set()


def test_link_of_virtual_function_or_suspended_gpu_is_not_read(machine):
    subject, link_reads = (
        machine(make_host(make_mi300x(A, **GUEST), make_radeon(B, runtime_status="suspended"))),
        [],
    )
    with record_reads(f"current_link_width|{B}/power_dpm", link_reads):
        assert get_problem_codes(read_inventory(subject)) == []
    assert link_reads == []


@pytest.mark.parametrize(
    "errnos_by_file",
    [
        pytest.param({"unique_id": errno.EPERM}, id="linux-6.12"),
        pytest.param({"power_dpm_force": errno.EBUSY, "current_.*_partition": errno.EPERM}, id="linux-7.3"),
        pytest.param({"current_link_width": errno.EMFILE}, id="reachability-unknown"),
    ],
)
def test_resetting_gpu_is_busy_without_register_reads(machine, errnos_by_file):
    # The catalog lacks this id, so board_info would be read.
    subject, register_reads = (
        machine(make_host(make_mi300x(A), make_mi300x(B, device="7fff", board_name=""))),
        [],
    )
    with ExitStack() as stack:
        stack.enter_context(record_reads(f"{B}/.*({REGISTER_FILES})", register_reads))
        for file, number in errnos_by_file.items():
            stack.enter_context(inject_errno(f"{B}/{file}", number))
        inventory, diagnosis = read_inventory(subject), gpuinfo.diagnose(subject.root, ignore=["unnamed-gpu"])
    assert register_reads == []
    assert ({*get_problem_codes(inventory)}, {*list_findings(diagnosis)}) == ({"gpu-busy"}, {("gpu-busy", B)})
    assert [gpu.compute_partition for gpu in inventory.gpus] == ["SPX", None]
    assert {"compute_partition", "memory_partition"} <= set(inventory.gpus[1].unreadable)


@pytest.mark.parametrize(
    ("file", "result", "is_opened"),
    [
        ("performance_level", "unknown\n", False),
        ("performance_level", errno.EBUSY, False),
        ("gpu_metrics", errno.ETIME, False),
        ("gpu_metrics", errno.EREMOTEIO, False),
        ("gpu_metrics", errno.EOPNOTSUPP, True),
    ],
)
def test_render_node_of_hung_gpu_is_not_opened(machine, tmp_path, file, result, is_opened):
    subject = machine(make_host(make_radeon()))
    with (
        inject_errno(file, result, "read_bytes")
        if isinstance(result, int)
        else intercept_sysfs(file, lambda _: result)
    ):
        [problem] = read_inventory(subject, dev_root=tmp_path).problems
    assert os.strerror(errno.ENOENT if is_opened else errno.EBUSY) in problem.message


@pytest.mark.parametrize("file", ["vbios_version", "current_link_width", "current_compute_partition"])
def test_blocked_read_times_out_once_and_affects_no_other_gpu(machine, monkeypatch, file):
    monkeypatch.setattr(runner, "READ_TIMEOUT_SECONDS", 0.5)
    subject, release, calls = machine(make_host(make_mi300x(A), make_mi300x(B))), threading.Event(), []
    expected = read_inventory(subject).gpus[1]
    with intercept_sysfs(f"{A}/{file}", lambda real: calls.append(file) or (release.wait(60) and real())):
        first, second = read_inventory(subject), read_inventory(subject)
    release.set()
    assert (first, len(calls)) == (second, 1)
    assert (first.gpus[1], get_problem_codes(first)[0]) == (expected, "gpu-busy")
    assert {problem.gpu for problem in first.problems} == {A}


@pytest.mark.parametrize(
    "command", [[*GPUINFO, "dump"], [*GPUINFO, "doctor"], [*GPUINFO, "devices"], [LABELLER, "--dry-run"]]
)
def test_command_prints_and_exits_while_a_read_blocks(machine, command):
    subject = machine(make_host(make_mi300x(A, files={"current_compute_partition": False}), make_mi300x(B)))
    os.mkfifo(subject.pci(0) / "current_compute_partition")
    result = subprocess.run([*command, "--sysfs-root", subject.root], capture_output=True, timeout=60)
    assert (bool(result.stdout), b"Traceback" in result.stderr) == (True, False)


def test_hive_id_comes_from_kfd_when_hive_directory_is_gone(tmp_path):
    subject = Machine.of(tmp_path, "mi300x", 8)
    subject.lose(0)
    assert not (subject.pci(1) / "xgmi_hive_info").exists()
    assert {gpu.hive_id for gpu in read_inventory(subject).gpus} == {"7001"}
    assert [finding.code for finding in gpuinfo.diagnose(subject.root).findings] == ["hive-incomplete"]
    assert read_short_labels(subject)["xgmi"] == "true"
    with deny_kfd_nodes():
        assert "xgmi" not in read_short_labels(subject)


def test_driver_unload_during_diagnosis_is_no_missing_mount(machine):
    subject = machine(make_host(make_mi300x()))
    with intercept_sysfs("gpu_vram_bad_pages", lambda _: subject.unload_driver() or "", "read_all"):
        diagnosis = gpuinfo.diagnose(subject.root)
    assert list_findings(diagnosis) == [("no-driver", A)]
