"""expected-count through changes of options, and where the labeller doesn't write it."""

import pytest

from labeller.labels.render import LabelSelection
from tests.unit.labeller.controller.simulation import Simulation
from tests.unit.labeller.records import (
    UNREADABLE_BUS,
    build_bound_gpu,
    build_host,
    build_integrated_gpu,
    build_inventory,
    build_unbound_gpu,
)

DESKTOP = build_inventory("a", build_integrated_gpu("i"))


@pytest.mark.parametrize(
    "options",
    [
        {"observe": True},
        {"selection": LabelSelection(excluded=frozenset({"expected-count"}))},
        {"selection": LabelSelection(frozenset({"vram", "healthy", "fault"}))},
    ],
    ids=["observe", "exclude", "flags"],
)
def test_earlier_label_edit_does_not_accept_a_later_missing_gpu(options):
    node = Simulation(build_host("abc"), **options)
    node.step(build_host("ab"))
    node.edit_metadata({"expected-count": "2"})
    assert (node.stored_state.first_error, node.stored_state.label_count) == (None, None)
    node.step(build_host("abd"))
    node.step(build_host("ab"))
    node.restart(build_host("ab"), **options)
    assert (node.stored_state.first_error.code, node.stored_state.label_count) == ("gpu-missing", 2)


@pytest.mark.parametrize("first", [{}, {"expect_gpus": 4, "skip_integrated": True}])
def test_own_earlier_label_is_not_taken_for_an_edit_after_observing(first):
    node = Simulation(DESKTOP, **first)
    node.restart(DESKTOP, observe=True, skip_integrated=True)
    node.restart(DESKTOP, skip_integrated=True)
    assert (node.health, node.stored_state.label_count) == (("true", None, "1"), None)


def test_apu_identified_only_by_its_driver_is_not_missing():
    without_a_driver = build_inventory(
        build_unbound_gpu("a"), build_unbound_gpu("i", device_id="17f0", integrated=None)
    )
    with_it = build_inventory("a", build_bound_gpu("i", device_id="17f0", integrated=True))
    node = Simulation(without_a_driver, skip_integrated=True)
    assert node["expected-count"] == "2"
    node.step(with_it)
    assert node.health == ("true", None, "1")
    node.restart(without_a_driver, skip_integrated=True)
    assert (node.health, node["physical-count"]) == (("true", None, "1"), "1")


@pytest.mark.parametrize("fixed", [None, 2])
def test_no_longer_skipping_the_integrated_gpu_does_not_hide_a_lost_card(fixed):
    node = Simulation(
        build_inventory("ab", build_integrated_gpu("i")), skip_integrated=True, expect_gpus=fixed
    )
    node.step(DESKTOP)
    node.restart(DESKTOP)
    node.advance_clock(60)
    assert (node.health, node.stored_state.skipped) == (("false", "gpu-missing", "3"), ())


def test_disabled_skipped_gpu_is_not_missing():
    node = Simulation(DESKTOP, skip_integrated=True)
    node.restart(build_host("a"))
    assert node.health == ("true", None, "1")


def test_start_with_unreadable_bus_does_not_write_expected_count():
    node = Simulation(DESKTOP, skip_integrated=True)
    node.restart(DESKTOP, observe=True)
    node.restart(UNREADABLE_BUS, skip_integrated=True)
    assert (node["expected-count"], node.stored_state.observed) == ("1", None)
    node.step(DESKTOP)
    assert node.health == ("true", None, "1")


def test_observer_that_starts_without_the_bus_goes_on_observing():
    node = Simulation(build_host("ab"))
    node.restart(UNREADABLE_BUS, observe=True)
    node.step(build_host("ab"))
    node.step(build_host("a"))
    assert (
        node.stored_state.first_error.code,
        node.stored_state.observed.labels["amd.com/gpu."]["count"],
    ) == (
        "gpu-missing",
        "1",
    )


def test_serial_of_missing_gpu_survives_pci_renumbering():
    node = Simulation(build_host("abcd"))
    node.step(build_host("abc"))
    node.restart(build_host(unbound="efg"))
    assert [
        gpu.record.serial_number for gpu in node.stored_state.unpack_gpus() if gpu.state == "missing"
    ] == ["SN-d"]


def test_newly_skipped_gpu_is_not_reported_as_missing():
    node = Simulation(build_inventory(build_integrated_gpu("a"), "bc"))
    node.restart(build_inventory(build_integrated_gpu("a"), "b"), skip_integrated=True)
    assert node.gpu_states == {"b": "settled", "c": "missing"}
