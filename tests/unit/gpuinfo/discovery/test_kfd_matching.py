"""Which GPU a KFD node belongs to, from records alone."""

import pytest

from gpuinfo import Gpu
from gpuinfo.discovery.kfd_matching import assign_nodes, get_kfd_location
from gpuinfo.kernel.kfd import KfdNode


def match_owners(minors, *nodes):
    """Each node's GPU, by its index in `minors`; "unmatched", or None for another driver's."""
    gpus = [Gpu(address=address, render_minor=minor) for address, minor in minors.items()]
    assigned, unmatched = assign_nodes(gpus, [KfdNode(number, values) for number, values in enumerate(nodes)])
    owners = {node.number: index for index, gpu_nodes in enumerate(assigned.values()) for node in gpu_nodes}
    owners |= {node.number: "unmatched" for node in unmatched}
    return [owners.get(number) for number in range(len(nodes))]


def make_location(location_id, domain=0):
    return {"domain": domain, "location_id": location_id}


def test_location_is_the_kernels():
    assert get_kfd_location("001a:c5:1f.3") == (0x1A, 0xC5FB)


def test_minor_finds_a_gpu_and_the_location_finds_its_other_partitions():
    gpus = {"0000:05:00.0": 128, "0001:05:00.0": 1, "0000:05:01.0": None}
    nodes = (
        {"drm_render_minor": 128, **make_location(0x508)},
        make_location(0x507),
        make_location(0x501, 1),
        make_location(0x509),
        make_location(0x600),
    )
    assert match_owners(gpus, *nodes) == [0, 0, 1, 2, None]


def test_node_of_another_driver_hides_no_later_one():
    assert match_owners({"0000:05:00.0": 128}, make_location(0x600), make_location(0x501)) == [None, 0]


@pytest.mark.parametrize("properties", [{}, {"domain": 0}, {"location_id": 0x500}])
def test_node_without_minor_or_location_is_unmatched(properties):
    assert match_owners({"0000:05:00.0": 1, "0000:06:00.0": None}, properties) == ["unmatched"]


def test_functions_of_one_slot_get_consecutive_nodes():
    gpus = {"0000:05:00.0": 128, "0000:05:00.1": 136}
    first, second = {"drm_render_minor": 128}, {"drm_render_minor": 136}
    assert match_owners(
        gpus,
        first,
        make_location(0x501),
        second,
        make_location(0x501),
        make_location(0x502),
        make_location(0x503),
    ) == [0, 0, 1, 1, 0, 0]
    assert match_owners(gpus, make_location(0x501), make_location(0x503)) == ["unmatched", "unmatched"]


def test_function_with_no_render_node_gets_the_node_at_its_own_address():
    gpus = {"0000:05:00.0": None, "0000:05:00.1": None}
    assert match_owners(gpus, make_location(0x501), make_location(0x500)) == [1, 0]


def test_node_that_fits_no_function_of_its_slot_is_unmatched():
    assert match_owners({"0000:05:00.1": 128}, {"drm_render_minor": 128}, make_location(0x502)) == [
        0,
        "unmatched",
    ]
