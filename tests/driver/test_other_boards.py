"""Boards and memory modes other than a bare-metal MI300X in NPS1. Each test boots its own guest."""

import pytest

from tests.driver.support import (
    MARKS,
    POD_USER,
    assert_undisturbed,
    get_pci_directory,
    select_labels,
    wait_for_ring_tests,
)
from tools.driver_guest import Hardware, boot_guest
from tools.gpu_model import MI300X_VF, MI355X

pytestmark = MARKS


def read_labels(guest, expected):
    text = guest.run("k8s-node-labeller --dry-run", user=POD_USER).stdout
    return dict(zip(expected, select_labels(text, *expected), strict=True))


def test_virtual_function_is_labelled_and_healthy(kernel):
    expected = {"device-id": "74b5", "product": "MI300X", "count": "1", "cu-count": "304", "healthy": "true"}
    with boot_guest(kernel, Hardware(MI300X_VF, gpu_count=1)) as guest:
        guest.load_driver()
        wait_for_ring_tests(guest)
        with assert_undisturbed(guest):
            assert read_labels(guest, expected) == expected


def test_mi355x_is_labelled_and_healthy(kernel):
    if kernel == "stable":
        pytest.skip("its driver doesn't support the MI355X")
    expected = {"product": "MI355X", "arch": "gfx950", "vram": "288G", "cu-count": "256", "healthy": "true"}
    with boot_guest(kernel, Hardware(MI355X)) as guest:
        guest.load_driver()
        assert read_labels(guest, expected) == expected


def test_memory_partition_switch_shows_after_a_driver_reload(kernel):
    if kernel == "stable":
        pytest.skip("its driver can't switch the memory partition")
    before = {"compute-memory-partition": "spx_nps1", "count": "2", "healthy": "true"}
    after = {"compute-memory-partition": "cpx_nps4", "count": "16", "healthy": "true"}
    with boot_guest(kernel, Hardware()) as guest:
        guest.load_driver()
        guest.run(f"echo NPS4 > {get_pci_directory(guest, 0)}/current_memory_partition")
        assert read_labels(guest, before) == before
        guest.unload_driver()
        guest.load_driver()
        guest.wait_until(lambda: read_labels(guest, after) == after, lambda: str(read_labels(guest, after)))
