"""Hives, links and NUMA affinity, in the records and in `gpuinfo topology`."""

import errno

from gpuinfo import Link
from tests.unit.support import (
    A,
    B,
    C,
    deny_kfd_nodes,
    get_problem_codes,
    inject_errno,
    make_host,
    make_mi300x,
    make_radeon,
    read_inventory,
    read_short_labels,
    run_gpuinfo,
)
from tools.samples import load_description


def make_hive_and_radeon():
    entries = make_mi300x(A, hive=2**64 - 1, compute="DPX"), make_mi300x(B, hive=2**64 - 1, numa_node=1)
    return make_host(*entries, make_radeon(C, numa_node=-1), links=True)


def read_matrix(subject):
    return [line.split() for line in run_gpuinfo("topology", root=subject.root).stdout.splitlines()]


def test_links_name_the_partition_or_cpu_at_their_far_end(machine):
    first = read_inventory(machine(make_hive_and_radeon()), links=True).gpus[0].partitions[0]
    speed = {"max_bandwidth_mb_per_s": 64000}
    assert first.links == (
        Link(kind="pcie", direct=True, to_cpu=0, weight=20, **speed),
        Link(kind="xgmi", direct=True, to_gpu=A, to_partition=1, weight=13, **speed),
        Link(kind="xgmi", direct=True, to_gpu=B, to_partition=0, weight=15, **speed),
        Link(kind="pcie", direct=False, to_cpu=1, weight=52, **speed),
        Link(kind="pcie", direct=False, to_gpu=C, to_partition=0, weight=40, **speed),
    )


def test_links_are_read_only_on_request(machine):
    subject = machine(make_hive_and_radeon())
    with inject_errno("_links", errno.EIO, "list_directory"):
        assert (read_inventory(subject).gpus[0].partitions[0].links, read_inventory(subject).problems) == (
            None,
            (),
        )
        assert set(get_problem_codes(read_inventory(subject, links=True))) == {"bad-file"}


def test_hives_and_numa_affinity(machine):
    actual = [(gpu.hive_id, gpu.numa_node) for gpu in read_inventory(machine(make_hive_and_radeon())).gpus]
    assert actual == [("18446744073709551615", 0), ("18446744073709551615", 1), (None, None)]


def test_synthetic_hive_id_of_a_split_gpu_is_ignored(machine):
    entries = [make_mi300x(address, compute="DPX", properties={"hive_id": 1280}) for address in (A, B)]
    assert read_short_labels(machine(make_host(*entries)))["xgmi"] == "false"


def test_unreadable_hive_gives_no_xgmi_label(machine):
    subject = machine(make_host(make_mi300x(A, hive=7), make_mi300x(B, hive=7)))
    assert read_short_labels(subject)["xgmi"] == "true"
    with inject_errno(f"{B}/xgmi_hive_info", errno.EIO):
        assert "xgmi" not in read_short_labels(subject)


def test_matrix(machine):
    assert read_matrix(machine(make_hive_and_radeon()))[:4] == [
        ["GPU", "ADDRESS", "MODE", "PARTS", "NUMA", "HIVE", "A", "B", "C"],
        ["A", A, "DPX/NPS1", "2", "0", "0", "self", "xgmi", "pcie"],
        ["B", B, "SPX/NPS1", "1", "1", "0", "xgmi", "self", "pcie"],
        ["C", C, "-", "1", "-", "-", "pcie", "pcie", "self"],
    ]


def test_matrix_distinguishes_unreadable_links_from_absent_ones(machine):
    subject = machine(make_host(make_radeon("0000:05:00.0"), make_radeon("0001:05:00.0"), links=True))
    assert read_matrix(subject)[1][-2:] == ["self", "-"]
    with deny_kfd_nodes():
        assert read_matrix(subject)[1][-2:] == ["self", "?"]


def test_matrix_of_64_partitions_fits_a_terminal(machine):
    subject = machine(load_description("mi300x-cpx") | {"minor_limit": False})
    lines = run_gpuinfo("topology", root=subject.root).stdout.splitlines()
    assert [line.split()[3] for line in lines[1:9]] == ["8"] * 8
    assert len(lines) < 24
    assert max(map(len, lines)) <= 100


def test_matrix_of_a_host_without_amdgpu(machine):
    assert (
        run_gpuinfo("topology", root=machine("pf-passthrough").root).stdout == "No GPU is bound to amdgpu.\n"
    )


def test_gpus_past_the_alphabet_get_two_letters(machine):
    subject = machine(make_host(*(make_radeon(f"0000:{bus:02x}:00.0") for bus in range(1, 29))))
    assert read_matrix(subject)[0][-3:] == ["Z", "AA", "AB"]


def test_nearest_nics_follow_the_matrix_if_there_are_any(machine):
    lines = read_matrix(
        machine(make_host(make_mi300x(A, nic="mlx5_0"), make_mi300x(B, nic="mlx5_1"), make_radeon(C)))
    )
    assert lines[-6:-2] == [
        ["GPU", "DISTANCE", "NEAREST", "NICS"],
        ["A", "PIX", "mlx5_0"],
        ["B", "PIX", "mlx5_1"],
        ["C", "PHB", "mlx5_0", "mlx5_1"],
    ]
    assert "NICS" not in run_gpuinfo("topology", root=machine("radeon").root).stdout
