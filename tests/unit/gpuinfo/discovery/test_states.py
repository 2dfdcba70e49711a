"""Transient states, permanent ones, and a topology that changes while it is read."""

import errno
import itertools
import shutil

import pytest

import gpuinfo
from gpuinfo.testing import Machine
from tests.unit.support import (
    A,
    B,
    add_stale_kfd_node,
    deny_kfd_nodes,
    get_partition_counts,
    get_problem_codes,
    inject_errno,
    intercept_sysfs,
    make_host,
    make_mi300x,
    make_radeon,
    read_inventory,
)
from tools.samples import gpu

TRANSIENT = {
    "no driver yet": (make_host(make_radeon(driver="")), "no-driver"),
    "module loading": (
        make_host(make_radeon(), module={"amdgpu": {"initstate": "coming"}}),
        "driver-not-ready",
    ),
    "module unloading": (
        make_host(make_radeon(), module={"amdgpu": {"initstate": "going"}}),
        "driver-not-ready",
    ),
    "no render node yet": (make_host(make_radeon(files={"drm": False})), "driver-not-ready"),
    "probe not returned": (make_host(make_radeon(files={"mem_info_gtt_total": False})), "driver-not-ready"),
    "node not filled in": (make_host(make_radeon(properties={"drm_render_minor": 0})), "topology-changing"),
    "hive awaits its reset": (make_host(gpu("mi250", A, hive=7, nodes=0)), "partitions-incomplete"),
    "switch removed the nodes": (make_host(make_mi300x(nodes=0)), "partitions-incomplete"),
    "switch added some nodes": (make_host(make_mi300x(compute="CPX", nodes=5)), "partitions-incomplete"),
    "nodes ahead of the mode": (
        make_host(make_mi300x(compute="CPX", files={"current_compute_partition": "SPX\n"})),
        "partitions-incomplete",
    ),
    "first node ahead of the mode": (
        make_host(make_mi300x(compute="CPX", nodes=1, files={"current_compute_partition": "SPX\n"})),
        "partitions-incomplete",
    ),
}
PERMANENT = {
    "kernel without KFD": (make_host(make_mi300x(), kfd=False), "no-kfd"),
    "chip that KFD refuses": (make_host(make_radeon(nodes=0)), "no-kfd-node"),
    "malformed file": (make_host(make_radeon(files={"numa_node": "?"})), "bad-file"),
}


@pytest.mark.parametrize("state", [*TRANSIENT, *PERMANENT])
def test_problems_are_classified_as_transient_or_permanent(machine, state):
    description, code = (TRANSIENT | PERMANENT)[state]
    inventory = read_inventory(machine(description))
    assert code in get_problem_codes(inventory)
    assert inventory.settled == (state in PERMANENT)


@pytest.mark.parametrize("nodes", [0, 5])
def test_incomplete_switch_is_detected_with_kfd_denied(machine, nodes):
    subject = machine(make_host(make_mi300x(A), make_mi300x(B, compute="CPX", nodes=nodes)))
    with deny_kfd_nodes():
        assert not read_inventory(subject).settled


@pytest.mark.parametrize("name", ["unique_id", "current_compute_partition", "current_memory_partition"])
@pytest.mark.parametrize("number", [errno.EPERM, errno.EBUSY])
def test_reset_is_a_transient_state_of_that_gpu(machine, name, number):
    subject = machine(make_host(make_mi300x(A), make_mi300x(B)))
    with inject_errno(f"{B}/{name}", number):
        (problem,) = read_inventory(subject).problems
    assert (problem.code, problem.gpu, problem.passing) == ("gpu-busy", B, True)


@pytest.mark.parametrize("number", [errno.ENOENT, errno.ENODEV])
def test_node_that_vanishes_is_a_transient_state(machine, number):
    subject = machine(make_host(make_radeon()))
    with inject_errno("/nodes/2/properties", number):
        assert get_problem_codes(read_inventory(subject)) == ["topology-changing"]


def test_empty_listing_of_nodes_is_a_transient_state(machine):
    subject = machine(make_host(make_radeon()))
    with intercept_sysfs("/nodes$", lambda real: [], "list_directory"):
        assert not read_inventory(subject).settled


def change_on_first_read(pattern, change):
    calls = itertools.count()

    def handle_read(real):
        if next(calls) == 0:
            change()
        return real()

    return intercept_sysfs(pattern, handle_read)


@pytest.mark.parametrize(
    "trigger_path", ["/nodes/3/properties", "/mem_banks/", f"{B}/current_compute_partition"]
)
def test_switch_during_a_scan_gives_the_state_after_it(machine, trigger_path):
    subject = machine(make_host(make_mi300x(A, compute="DPX"), make_mi300x(B, compute="DPX")))
    with change_on_first_read(trigger_path, lambda: subject.repartition("QPX")):
        inventory = read_inventory(subject)
    assert inventory == read_inventory(subject)
    assert (get_partition_counts(inventory), inventory.problems) == ([4, 4], ())


def test_reload_that_reaches_the_same_generation_is_noticed(machine):
    subject = machine(make_host(make_mi300x(vram_mib=1024)))
    generation = subject.kfd_node(0).parents[1] / "generation_id"

    def reload():
        subject.gpus[0]["vram_mib"] = 2048
        subject.description["generation"] -= 1
        subject.sync()
        shutil.copy(generation, generation.with_name("new")).replace(generation)

    with change_on_first_read("current_compute_partition", reload):
        assert read_inventory(subject).gpus[0].partitions[0].vram_bytes == 2 << 30


def test_gpu_removed_during_a_scan_is_omitted_without_a_problem(machine):
    subject = machine(make_host(make_radeon(A), make_radeon(B)))
    with change_on_first_read(f"{B}/device", lambda: (subject.gpus.pop(), subject.sync())):
        inventory = read_inventory(subject)
    assert ([entry.address for entry in inventory.gpus], inventory.problems) == ([A], ())


def test_continuously_changing_topology_is_reported(machine, monkeypatch):
    monkeypatch.setattr("gpuinfo.discovery.retry.RETRY_DELAYS_SECONDS", (0, 0))
    subject, generations = machine(make_host(make_radeon())), itertools.count()
    with intercept_sysfs("generation_id", lambda real: f"{next(generations)}\n"):
        inventory = read_inventory(subject)
    assert (get_problem_codes(inventory), inventory.settled) == (["topology-changing"], False)


def test_gpu_that_is_being_probed_has_that_problem_alone(machine):
    bare = dict.fromkeys(["drm", "mem_info_gtt_total", "xgmi_hive_info", "current_compute_partition"], False)
    inventory = read_inventory(
        machine(make_host(make_mi300x(A, hive=7), make_mi300x(B, hive=7, nodes=0, files=bare)))
    )
    assert [(problem.code, problem.gpu) for problem in inventory.problems] == [("driver-not-ready", B)]


@pytest.mark.parametrize("board", ["rx7900xtx", "mi250", "mi300x"])
def test_stale_node_of_a_rebound_gpu_is_not_a_partition(tmp_path, board):
    add_stale_kfd_node(subject := Machine.of(tmp_path, board, 1))
    inventory = read_inventory(subject)
    assert ([part.render_minor for part in inventory.gpus[0].partitions], get_problem_codes(inventory)) == (
        [128],
        [],
    )


@pytest.mark.parametrize(("board", "driver"), [("rx7900xtx", "amdgpu"), ("mi300x", "vfio-pci")])
def test_possibly_stale_denied_node_is_not_a_fault(tmp_path, board, driver):
    subject = Machine.of(tmp_path, board, 2)
    subject.change(1, driver=driver)
    add_stale_kfd_node(subject)
    with deny_kfd_nodes():
        inventory = read_inventory(subject)
    assert (get_problem_codes(inventory), len(inventory.gpus[0].partitions)) == (["kfd-closed"], 1)


def test_surplus_denied_node_on_split_gpus_is_a_warning(tmp_path):
    add_stale_kfd_node(subject := Machine.of(tmp_path, "mi300x", 2))
    with deny_kfd_nodes():
        findings = gpuinfo.diagnose(subject.root).findings
    assert {(finding.code, finding.severity) for finding in findings} == {
        ("partitions-incomplete", "warning"),
        ("kfd-closed", "warning"),
    }
