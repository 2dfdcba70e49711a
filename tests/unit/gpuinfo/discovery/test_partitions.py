"""Which partitions each GPU has."""

import errno
from contextlib import nullcontext

import pytest

from gpuinfo.testing import gpu
from gpuinfo.testing.amdgpu import MIB
from tests.unit.support import (
    GUEST,
    MI300A,
    A,
    B,
    C,
    deny_kfd_nodes,
    get_partition_counts,
    get_problem_codes,
    inject_errno,
    make_host,
    make_mi300x,
    make_radeon,
    read_inventory,
    read_short_labels,
    restrict_to_nspawn,
)
from tools.samples import load_description


@pytest.mark.parametrize(
    ("board", "mode", "count", "cus", "mib"),
    [
        ({}, "SPX", 1, 304, 196592),
        ({}, "DPX", 2, 152, 98296),
        ({}, "QPX", 4, 76, 49148),
        ({}, "CPX", 8, 38, 24574),
        (MI300A, "TPX", 3, 76, 21504),
        (MI300A, "CPX", 6, 38, 10752),
        ({"device": "74a2", "xccs": 4, "cus": 80}, "CPX", 4, 20, 49148),
    ],
)
def test_each_partition_has_its_own_memory_and_compute_units(machine, board, mode, count, cus, mib):
    inventory = read_inventory(machine(make_host(make_mi300x(**board, compute=mode))))
    actual = [(part.index, part.cu_count, part.vram_bytes) for part in inventory.gpus[0].partitions]
    assert actual == [(index, cus, mib * MIB) for index in range(count)]
    assert inventory.problems == ()


@pytest.mark.parametrize("mode", ["NPS1", "NPS2", "NPS3", "NPS4", "NPS6", "NPS8"])
def test_memory_mode(machine, mode):
    actual = read_short_labels(machine(make_host(make_mi300x(memory=mode))))
    assert actual["compute-memory-partition"] == f"spx_{mode.lower()}"


def test_unknown_mode_has_no_label_but_its_nodes_are_counted(machine):
    actual = read_short_labels(
        machine(make_host(make_mi300x(compute="QPX", files={"current_compute_partition": "UNKNOWN\n"})))
    )
    assert actual["count"] == "4"
    assert not any(key.startswith("compute-memory-partition") for key in actual)


def test_harvested_cores_make_no_partition(machine):
    spare = {"ip_discovery/die/0/11/4/harvest": "0x1\n", "ip_discovery/die/0/11/5/harvest": "0x1\n"}
    inventory = read_inventory(
        machine(make_host(make_mi300x(device="74a8", xccs=4, compute="CPX", files=spare)))
    )
    assert (get_partition_counts(inventory), inventory.problems) == ([4], ())


@pytest.mark.parametrize("spelling", ["amdgpu_xcp_", "amdgpu_xcp.", "renamed-again-"])
def test_partitions_are_found_however_their_platform_devices_are_spelled(machine, spelling):
    split = machine(
        make_host(make_mi300x(A, compute="CPX"), make_mi300x(B, compute="DPX"), xcp_prefix=spelling)
    )
    assert get_partition_counts(read_inventory(split)) == [8, 2]


def test_same_bus_in_two_domains_is_two_gpus(machine):
    entries = make_mi300x("0000:05:00.0", compute="DPX"), make_mi300x("0001:05:00.0", compute="QPX")
    inventory = read_inventory(machine(make_host(*entries, make_mi300x("10000:05:00.0"))))
    assert [[part.kfd_node for part in gpu.partitions] for gpu in inventory.gpus] == [
        [2, 3],
        [4, 5, 6, 7],
        [8],
    ]


def test_split_gpus_that_are_functions_of_one_slot_keep_their_own_nodes(machine):
    entries = [make_mi300x(f"0000:05:00.{function}", **GUEST, compute="QPX") for function in (0, 1, 2)]
    nodes = [
        [part.kfd_node for part in gpu.partitions]
        for gpu in read_inventory(machine(make_host(*entries))).gpus
    ]
    assert nodes == [[2, 3, 4, 5], [6, 7, 8, 9], [10, 11, 12, 13]]


def test_probe_order_need_not_be_address_order(machine):
    inventory = read_inventory(machine(make_host(make_mi300x(B, compute="DPX"), make_radeon(A))))
    assert [(gpu.address, gpu.partitions[0].cu_count) for gpu in inventory.gpus] == [(A, 96), (B, 152)]


@pytest.mark.parametrize("lack", [{"nodes": 0}, {"nodes": 0, "files": {"drm": False}}])
def test_gpu_without_its_entries_inherits_nothing_from_its_neighbour(machine, lack):
    bare = make_radeon(B, device="7480", vram_mib=8176, **lack)
    actual = read_inventory(machine(make_host(make_radeon(A), bare, make_radeon(C)))).gpus[1]
    (part,) = actual.partitions
    assert (actual.device_id, part.vram_bytes) == ("7480", 8176 * MIB)
    assert (part.kfd_node, part.cu_count, part.simd_count) == (None, None, None)


def test_minor_limit_is_a_permanent_problem(machine):
    inventory = read_inventory(machine("mi300x-cpx"))
    assert get_partition_counts(inventory) == [8] * 7 + [7]
    assert (get_problem_codes(inventory), inventory.settled) == (["minor-limit"], True)


def test_kernel_without_the_limit_has_every_partition_so_a_shortfall_is_transient(machine):
    newer = machine(load_description("mi300x-cpx") | {"minor_limit": False})
    assert (get_partition_counts(read_inventory(newer)), read_inventory(newer).problems) == ([8] * 8, ())
    newer.gpus[-1]["nodes"] = 7
    newer.sync()
    assert get_problem_codes(read_inventory(newer)) == ["partitions-incomplete"]


def test_virtual_function_may_have_fewer_cores_than_its_chip(machine):
    inventory = read_inventory(machine(make_host(make_mi300x(**GUEST, compute="CPX", nodes=1))))
    assert (get_partition_counts(inventory), inventory.problems) == ([1], ())


def test_guest_driver_without_a_mode_file_is_counted_from_kfd(machine):
    entry = make_mi300x(**GUEST, compute="QPX", files={"current_compute_partition": False})
    inventory = read_inventory(machine(make_host(entry)))
    assert (get_partition_counts(inventory), inventory.problems) == ([4], ())


def count_usable(inventory):
    return [sum(part.usable for part in gpu.partitions) for gpu in inventory.gpus]


@pytest.mark.parametrize("is_denied", [False, True], ids=["allowed", "denied"])
def test_partitions_of_a_gpu_that_needs_kfd_nodes_and_has_none_are_not_usable(machine, is_denied):
    subject = machine(load_description("mi300x-cpx") | {"minor_limit": False})
    subject.change(7, nodes=0)
    with deny_kfd_nodes() if is_denied else nullcontext():
        inventory = read_inventory(subject)
    assert (get_partition_counts(inventory), count_usable(inventory)) == ([8] * 8, [8] * 7 + [0])


@pytest.mark.parametrize(
    ("description", "expected"),
    [
        (make_host(gpu("raphael", A), kfd=False), [0]),
        (make_host(make_mi300x(compute="DPX"), kfd=False), [0]),
        (make_host(gpu("mi250", A, hive=7), gpu("mi250", B, hive=7, nodes=0)), [1, 0]),
        (make_host(make_radeon(A), make_radeon(B, nodes=0, files={"drm": False})), [1, 0]),
        (make_host(make_radeon(nodes=0)), [1]),
    ],
    ids=["no KFD", "no KFD, split", "hive member", "being probed", "chip that KFD refuses"],
)
def test_usable_partitions(machine, description, expected):
    assert count_usable(read_inventory(machine(description))) == expected


def test_kfd_that_is_closed_or_not_mounted_leaves_partitions_usable(machine):
    subject = machine(make_host(make_mi300x(compute="DPX")))
    with inject_errno("/nodes$", errno.EACCES, "list_directory"):
        assert count_usable(read_inventory(subject)) == [2]
    assert count_usable(read_inventory(restrict_to_nspawn(subject, without=["class/kfd"]))) == [2]


GFX1250 = {"device": "7fff", "gc": "12.1.0", "target": 120500, "board_name": "", "memory": None}


@pytest.mark.parametrize("files", [{}, {"current_compute_partition": False}], ids=["mode file", "none"])
@pytest.mark.parametrize("is_denied", [False, True], ids=["allowed", "denied"])
def test_gfx1250_is_split_though_it_has_no_memory_mode(machine, files, is_denied):
    subject = machine(make_host(make_mi300x(**GFX1250, compute="QPX", files=files)))
    with deny_kfd_nodes() if is_denied else nullcontext():
        inventory = read_inventory(subject)
    assert (count_usable(inventory), inventory.settled, inventory.gpus[0].series) == ([4], True, "Instinct")


def test_gfx1250_must_have_kfd_nodes(machine):
    entry = make_mi300x(**GFX1250, nodes=0, files={"current_compute_partition": False})
    assert get_problem_codes(read_inventory(machine(make_host(entry)))) == ["partitions-incomplete"]


def test_mi350p_in_cpx_has_four_partitions_even_if_nothing_else_says_so(machine):
    subject = machine(make_host(make_mi300x(device="75a8", gc="", xccs=4, compute="CPX"), kfd=False))
    assert get_partition_counts(read_inventory(subject)) == [4]
