"""Partition records from KFD's nodes and a GPU's totals, with no file read."""

from types import SimpleNamespace

import pytest

from gpuinfo import Gpu, Link, Partition
from gpuinfo.discovery.partition_count import BoundGpu, PartitionCount
from gpuinfo.discovery.partitions import PartitionBuilder
from gpuinfo.kernel.kfd import KfdLink, KfdNode
from tests.unit.support import A

SYSFS = SimpleNamespace(list_directory={"class/drm/renderD129/device/drm": ["card9"]}.__getitem__)


def build_partitions(*nodes, number=1, expected=None, usable=True, integrated=False, **fields):
    gpu = Gpu(**{"address": A, "render_minor": 128, "card_minor": 1} | fields)
    bound = BoundGpu(gpu, nodes, True, True, expected, None, None, True)
    builder = PartitionBuilder(SYSFS, [bound], [0])
    return list(builder.build_partitions(bound, PartitionCount(number, usable), integrated=integrated))


PROPERTIES = {
    "simd_count": 9,
    "simd_per_cu": 4,
    "num_xcc": 2,
    "unique_id": 0xAB,
    "wave_front_size": 64,
    "lds_size_in_kb": 3,
    "max_engine_clk_fcompute": 2100,
}


@pytest.mark.parametrize(("render_minor", "card_minor"), [(128, 1), (129, 9)])
def test_each_value_of_a_node(render_minor, card_minor):
    node = KfdNode(5, PROPERTIES | {"drm_render_minor": render_minor}, gpu_id=77, vram_bytes=60)
    assert build_partitions(node, vram_bytes=100) == [
        Partition(
            index=0,
            kfd_node=5,
            render_minor=render_minor,
            card_minor=card_minor,
            vram_bytes=60,
            simd_count=9,
            cu_count=2,
            xcc_count=2,
            uuid="GPU-00000000000000ab",
            kfd_gpu_id=77,
            wavefront_size=64,
            lds_bytes=3072,
            max_clock_mhz=2100,
        )
    ]


@pytest.mark.parametrize(
    "properties",
    [
        {},
        {"simd_per_cu": 4, "max_engine_clk_fcompute": 100},
        {key: 0 for key in PROPERTIES if key != "simd_count"},
    ],
)
def test_value_that_is_missing_zero_or_a_placeholder_is_unknown(properties):
    assert build_partitions(KfdNode(5, properties, gpu_id=0)) == [Partition(index=0, kfd_node=5)]


@pytest.mark.parametrize(
    ("options", "share"),
    [
        ({}, 101),
        ({"number": 2}, 50),
        ({"number": 3, "expected": 4}, 25),
        ({"integrated": True}, None),
        ({"integrated": None}, None),
    ],
)
def test_vram_is_divided_equally_when_kfd_reports_none(options, share):
    partitions = build_partitions(KfdNode(5, {}), vram_bytes=101, **options)
    assert {(part.vram_bytes, part.vram_estimated) for part in partitions} == {(share, share is not None)}


def test_partitions_without_a_node_get_the_free_indices():
    assert build_partitions(KfdNode(5, {"location_id": 0x501}), number=3, usable=False) == [
        Partition(index=0, render_minor=128, card_minor=1, usable=False),
        Partition(index=1, kfd_node=5),
        Partition(index=2, usable=False),
    ]
    assert [part.index for part in build_partitions(KfdNode(5, {"location_id": 7}), number=2)] == [0, 7]
    assert build_partitions(KfdNode(5, {}), number=None) == []


@pytest.mark.parametrize(
    ("address", "locations", "order"),
    [(A, [1, 0], [6, 5]), (A, [1, 1], [5, 6]), ("0000:05:00.1", [3, 1], [5, 6])],
)
def test_location_gives_the_index_unless_the_function_is_mixed_in(address, locations, order):
    nodes = [KfdNode(number, {"location_id": location_id}) for number, location_id in enumerate(locations, 5)]
    partitions = build_partitions(*nodes, number=2, address=address)
    assert [(part.index, part.kfd_node) for part in partitions] == list(enumerate(order))


def test_link_names_its_far_end():
    links = [
        KfdLink(True, {"node_to": 0, "type": 2, "weight": 20, "max_bandwidth": 64}),
        KfdLink(False, {"node_to": 6, "type": 11, "weight": 0, "max_bandwidth": 0}),
        KfdLink(True, {"node_to": 9, "type": 1}),
    ]
    assert build_partitions(KfdNode(5, {}, links=links), KfdNode(6, {}), number=2)[0].links == (
        Link(kind="pcie", direct=True, to_cpu=0, weight=20, max_bandwidth_mb_per_s=64),
        Link(kind="xgmi", direct=False, to_gpu=A, to_partition=1),
        Link(kind="other", direct=True),
    )
