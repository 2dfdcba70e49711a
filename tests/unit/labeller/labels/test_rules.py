"""The label contract, and each case in which it differs from the Go labeller's on purpose."""

import re

import pytest

from gpuinfo import Partition
from gpuinfo.testing.amdgpu import MIB
from labeller.labels import values
from labeller.labels.definitions import KEY_PATTERN, KINDS, get_kind
from labeller.labels.render import LabelSelection, find_zero_keys
from tests.unit.labeller import records
from tests.unit.support import (
    MI300A,
    A,
    B,
    C,
    make_host,
    make_mi300x,
    make_radeon,
    read_labels,
    read_short_labels,
)
from tools.samples import gpu, load_description

BEING_PROBED = dict.fromkeys(
    ["mem_info_gtt_total", "product_name", "available_compute_partition", "available_memory_partition"], False
)


def select_kind(kind):
    return {"kinds": frozenset([kind])}


def test_one_value_has_both_prefixes_and_a_beta_counter(machine):
    assert read_labels(machine(make_host(make_mi300x(A), make_mi300x(B))), **select_kind("vram")) == {
        "amd.com/gpu.vram": "192G",
        "beta.amd.com/gpu.vram": "192G",
        "beta.amd.com/gpu.vram.192G": "2",
    }


def test_mixed_cards_get_counters_and_no_single_label(machine):
    mixed = machine(
        make_host(
            make_radeon(A, vram_mib=16368), make_radeon(B, vram_mib=32752), make_radeon(C, vram_mib=32752)
        )
    )
    assert read_labels(mixed, **select_kind("vram")) == {
        f"{prefix}amd.com/gpu.vram.{size}": count
        for prefix in ("", "beta.")
        for size, count in (("16G", "1"), ("32G", "2"))
    }
    assert read_short_labels(mixed)["memory"] == "16368"


def test_split_gpu_counts_partitions_for_size_and_boards_for_identity(machine):
    found = read_labels(machine(make_host(make_mi300x(compute="CPX"))))
    counters = ["vram.24G", "cu-count.38", "simd-count.152", "device-id.74a1", "family.AI"]
    assert [found[f"beta.amd.com/gpu.{counter}"] for counter in counters] == ["8", "8", "8", "1", "1"]


def test_value_unknown_for_one_gpu_leaves_counters_and_no_single_label(machine):
    found = read_short_labels(
        machine(make_host(make_radeon(A), make_radeon(B, device="7fff", gc="13.0.0", target=0)))
    )
    assert {key: value for key, value in found.items() if key.startswith("family")} == {
        "family.GC_11_0_0": "1"
    }
    assert not {"arch", "product", "series"} & found.keys()


@pytest.mark.parametrize(
    ("size", "text"), [(196592 * MIB, "192G"), (1536 * MIB, "2G"), (1536 * MIB - 1, "1G"), (511 * MIB, "0G")]
)
def test_vram_is_whole_mib_rounded_half_up(size, text):
    assert values.format_vram(Partition(index=0, vram_bytes=size)) == text


def test_no_driver_gives_no_classic_label_and_no_gpu_none_at_all(machine):
    assert {get_kind(key).tracked for key in read_labels(machine("no-driver"))} == {True}
    assert read_labels(machine("cpu-only")) == {}


def test_in_tree_driver_has_no_version_label(machine):
    in_tree = machine(make_host(make_radeon(), module={"amdgpu": {"srcversion": "AB12"}}))
    assert {key: value for key, value in read_labels(in_tree).items() if "driver" in key} == {
        "amd.com/gpu.driver-src-version": "AB12"
    }


def test_driver_version_is_free_text(machine):
    patched = machine(make_host(make_radeon(), module={"amdgpu": {"version": "6.12.12+vendor~1 (rc)"}}))
    assert read_short_labels(patched)["driver-version"] == "6.12.12_vendor_1_rc"


def test_without_a_kfd_node_vram_is_the_total_shared_out_and_compute_units_are_not_guessed(machine):
    found = read_short_labels(machine(make_host(make_mi300x(compute="QPX"), kfd=False)))
    assert (found["vram"], found.get("count")) == ("48G", None)
    assert [key for key in found if key.startswith(("cu-count", "simd-count")) or key == "memory"] == []


def test_family_that_the_go_labeller_cannot_name_has_the_kernels_name(machine):
    assert (
        read_short_labels(machine(make_host(gpu("raphael", A, device="7fff", gc="11.7.0"))))["family"]
        == "GC_11_5_4"
    )


def test_different_partition_modes_get_counters(machine):
    assert read_labels(machine("mi300x-mixed-modes"), **select_kind("compute-memory-partition")) == {
        "amd.com/gpu.compute-memory-partition.spx_nps1": "2",
        "amd.com/gpu.compute-memory-partition.qpx_nps1": "1",
    }


def test_partitioning_is_supported_only_where_every_gpu_has_the_file(machine):
    old_driver = machine(make_host(make_mi300x(files={"available_memory_partition": False})))
    keys = "compute-partitioning-supported", "memory-partitioning-supported"
    assert [read_short_labels(old_driver)[key] for key in keys] == ["true", "false"]
    assert [read_short_labels(machine(make_host(make_mi300x(A), make_radeon(B))))[key] for key in keys] == [
        "false",
        "false",
    ]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("AMD Instinct MI250X / MI250", "AMD_Instinct_MI250X___MI250"),
        ("AMD INSTINCT MI250 (MCM) OAM", "AMD_INSTINCT_MI250_MCM_OAM"),
        ("[Radeon\u2122 Pro+]", "Radeon__Pro"),
        ("  MI300X\udcff\udcff", "MI300X"),
    ],
)
def test_name_is_cleaned_in_the_value_and_in_the_counter(machine, name, value):
    assert read_labels(machine(make_host(make_mi300x(board_name=name))), **select_kind("product-name")) == {
        "amd.com/gpu.product-name": value,
        "beta.amd.com/gpu.product-name": value,
        f"beta.amd.com/gpu.product-name.{value}": "1",
    }


@pytest.mark.parametrize(
    ("length", "value", "counter"),
    [
        (46, "N" * 46, "N" * 46),
        (63, "N" * 63, "N" * 35 + "-8ef47a4d90"),
        (64, "N" * 52 + "-502ef12603", "N" * 35 + "-502ef12603"),
    ],
)
def test_only_what_is_too_long_is_shortened_and_always_the_same_way(machine, length, value, counter):
    found = read_labels(machine(make_host(make_mi300x(board_name="N" * length))))
    assert (found["amd.com/gpu.product-name"], found[f"beta.amd.com/gpu.product-name.{counter}"]) == (
        value,
        "1",
    )


def test_name_with_nothing_usable_costs_no_other_label(machine):
    found = read_short_labels(machine(make_host(make_mi300x(board_name="((/))"))))
    assert found == read_short_labels(machine(make_host(make_mi300x(board_name=""))))


@pytest.mark.parametrize(
    ("name", "device", "count"), [("pf-passthrough", "744c", "1"), ("vf-passthrough", "74b5", "2")]
)
def test_passthrough_ids_are_bare_count_gpus_only_and_bring_the_mode(machine, name, device, count):
    assert read_labels(machine(name), **select_kind("device-id")) == {
        "amd.com/gpu.device-id": device,
        "beta.amd.com/gpu.device-id": device,
        f"beta.amd.com/gpu.device-id.{device}": count,
        "amd.com/gpu.mode": name,
        "beta.amd.com/gpu.mode": name,
    }


def test_virtual_functions_are_offered_whatever_their_driver_but_only_in_an_iommu_group(machine):
    description = load_description("vf-passthrough")
    description["gpu"][1]["driver"] = ""
    assert read_short_labels(machine(description))["count"] == "2"
    description["gpu"][2]["files"] = {"iommu_group": False}
    assert read_short_labels(machine(description))["count"] == "1"


@pytest.mark.parametrize(
    ("asked", "mode", "device"),
    [(None, "container", "744c"), ("vf-passthrough",) * 2 + ("74b5",), ("pf-passthrough",) * 2 + ("7448",)],
)
def test_amdgpu_goes_first_unless_a_mode_is_asked_for(machine, asked, mode, device):
    description = load_description("vf-passthrough")
    description["module"]["amdgpu"] = {}
    description["gpu"] += [make_radeon(B), make_radeon(C, device="7448", driver="vfio-pci")]
    found = read_short_labels(machine(description), mode=asked)
    assert (found["mode"], found["device-id"], found["physical-count"]) == (mode, device, "3")


def test_excluded_kind_is_not_written_even_where_it_is_forced(machine):
    assert read_labels(machine("pf-passthrough"), kinds=frozenset(), excluded=frozenset(["mode"])) == {}


@pytest.mark.parametrize(
    ("key", "kind"),
    [
        ("beta.amd.com/gpu.vram.64G", "vram"),
        ("beta.amd.com/gpu.firmware.MEC.fw.177", "firmware"),
        ("amd.com/gpu.product", "product"),
        ("amd.com/gpu.product-name.A.B", "product-name"),
        ("amd.com/gpu.arch.gfx942", "arch"),
        ("beta.amd.com/gpu.arch.gfx942", None),
        ("amd.com/gpu", None),
        ("amd.com/gpu-node", None),
        ("amd.com/gpu.rack", None),
        ("amd.com/gpu.vram-class", None),
        ("amd.com/gpu.memory.192GB", None),
        ("beta.amd.com/gpu.memory", None),
        ("example.com/gpu.vram", None),
    ],
)
def test_only_keys_in_the_label_table_have_a_kind(key, kind):
    assert get_kind(key) == KINDS.get(kind)
    assert bool(re.search(KEY_PATTERN, key)) == bool(kind)


def test_gpu_being_probed_adds_no_values(machine):
    found = read_short_labels(
        machine(make_host(make_mi300x(A, hive=7), make_mi300x(B, hive=0, files=BEING_PROBED)))
    )
    assert not [key for key in found if key == "xgmi" or key.endswith("-supported")]
    assert not {"product-name", "vram", "memory", "compute-memory-partition"} & found.keys()
    assert (found["count"], found["physical-count"], found["product"], found["vram.192G"]) == (
        "1",
        "2",
        "MI300X",
        "1",
    )


def test_what_another_gpu_rules_out_is_false_even_while_one_is_being_probed(machine):
    found = read_short_labels(machine(make_host(make_radeon(A), make_mi300x(B, files=BEING_PROBED))))
    assert found["compute-partitioning-supported"] == "false"


def test_count_leaves_out_the_partitions_of_a_gpu_that_lacks_its_kfd_nodes(machine):
    description = load_description("mi300x-cpx") | {"minor_limit": False}
    description["gpu"][3]["nodes"] = 0
    found = read_labels(machine(description))
    keys = ("amd.com/gpu.count", "beta.amd.com/gpu.vram.24G", "amd.com/gpu.cu-count", "amd.com/gpu.memory")
    assert [found[key] for key in keys] == ["56", "56", "38", "24574"]


def test_apu_on_a_kernel_without_kfd_has_no_count(machine):
    assert "count" not in read_short_labels(machine(make_host(gpu("raphael", A), kfd=False)))


@pytest.mark.parametrize(
    ("gpus", "xgmi"),
    [
        ([make_mi300x(A, hive=7), make_mi300x(B, hive=7), gpu("raphael", C)], "true"),
        ([make_mi300x(A, hive=7), make_mi300x(B, hive=8)], "false"),
        ([make_mi300x(A, hive=7), make_mi300x(B, hive=7, files={"xgmi_hive_info/xgmi_hive_id": "x"})], None),
        ([make_mi300x(A, hive=7, **MI300A), make_mi300x(B, hive=7, **MI300A)], "true"),
        ([make_radeon(A), gpu("raphael", C)], "false"),
        ([make_radeon(A)], None),
    ],
)
def test_xgmi_ignores_integrated_gpu_beside_several_cards(machine, gpus, xgmi):
    assert read_short_labels(machine(make_host(*gpus))).get("xgmi") == xgmi


def test_gpu_with_no_mode_leaves_the_single_label_and_brings_counters(machine):
    assert read_labels(
        machine(make_host(make_mi300x(A), make_radeon(B))), **select_kind("compute-memory-partition")
    ) == {
        "amd.com/gpu.compute-memory-partition": "spx_nps1",
        "amd.com/gpu.compute-memory-partition.spx_nps1": "1",
    }


@pytest.mark.parametrize(
    ("name", "count"), [("mi300x-cpx", "8"), ("vf-passthrough", "1"), ("no-driver", "2")]
)
def test_counters_of_a_product_count_physical_gpus(machine, name, count):
    assert read_labels(machine(name), **select_kind("product"))["amd.com/gpu.product.MI300X"] == count


@pytest.mark.parametrize(
    ("reading", "zero"),
    [
        (records.build_host(), "count memory memory-gib physical-count"),
        (records.build_host("", "a"), "count memory memory-gib"),
        (records.build_host("a"), ""),
        (records.build_host("a", parts=0), ""),
        (records.build_inventory(problems=[records.build_problem("unidentified-device", "x", False)]), ""),
    ],
)
def test_capacity_is_zero_only_where_that_is_known(reading, zero):
    assert find_zero_keys(reading, LabelSelection()) == {f"amd.com/gpu.{kind}" for kind in zero.split()}
    assert find_zero_keys(reading, LabelSelection(frozenset(["count"]), frozenset(["count"]))) == set()
