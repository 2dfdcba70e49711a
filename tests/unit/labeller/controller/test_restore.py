"""Reboots, replaced machines and first starts."""

import pytest

from gpuinfo import Vitals
from tests.unit.labeller.controller.simulation import HEALTHY_VITALS, Simulation, build_vitals
from tests.unit.labeller.records import (
    build_bound_gpu,
    build_host,
    build_integrated_gpu,
    build_inventory,
    build_unbound_gpu,
)

UNREACHABLE = build_vitals("b", reachable=False)
RADEON = {"device_id": "744c", "product": "RX7900XTX", "gfx_target": "gfx1100"}


def build_new_gpu(address):
    return build_bound_gpu(address, serial_number=f"new-{address}", unique_id=f"new-id-{address}")


@pytest.mark.parametrize(("outcome", "healthy"), [(UNREACHABLE, "false"), (HEALTHY_VITALS, "true")])
def test_healthy_is_withdrawn_after_a_reboot_while_an_error_is_pending(outcome, healthy):
    node = Simulation(build_host("ab"))
    node.reboot()
    for _ in range(2):
        node.restart(build_host("ab"), UNREACHABLE)
        assert (node["healthy"], node.stored_state.healthy) == (None, None)
        node.advance_clock(10)
    node.step(outcome)
    node.advance_clock(10)
    assert node["healthy"] == healthy


def test_healthy_stays_after_a_restart_while_an_error_is_pending():
    node = Simulation(build_host("ab"))
    node.now += 1000
    node.restart(build_host("ab"), UNREACHABLE)
    assert node["healthy"] == "true"


def test_reboot_of_a_healthy_node_changes_no_label_even_if_the_checks_are_slow():
    node = Simulation(build_host("ab"))
    node.reboot()
    node.restart(build_host("ab"), Vitals())
    node.advance_clock(2)
    node.step(HEALTHY_VITALS)
    assert (
        [patch.labels for patch in node.store.patches[1:] if patch.labels],
        node.stored_state.healthy,
    ) == ([], True)


def test_warning_after_a_reboot_waits_for_the_fault_delay():
    node = Simulation(build_host("ab"))
    node.reboot()
    node.restart(build_inventory("a", build_bound_gpu("b", 8)))
    assert (node["healthy"], node.stored_state.findings) == ("true", ())


@pytest.mark.parametrize("is_restarted", [False, True])
@pytest.mark.parametrize(
    "readings",
    [
        [build_host("ab", **RADEON)],
        [
            build_inventory(*(build_unbound_gpu(address, **RADEON) for address in "ab")),
            build_host("ab", **RADEON),
        ],
        [build_host(), build_host("ab", **RADEON)],
        [
            build_host(unbound="ab"),
            build_inventory(build_new_gpu("a"), build_unbound_gpu("b")),
            build_inventory(build_new_gpu("a"), build_new_gpu("b")),
        ],
    ],
    ids=["other model", "other model, late driver", "empty in between", "same model, late driver"],
)
def test_state_starts_afresh_on_a_replaced_machine(readings, is_restarted):
    node = Simulation(build_host("cdefgh"), vitals=build_vitals("c", uncorrectable=1))
    if is_restarted:
        node.reboot()
        node.restart(readings[0])
    for reading in readings:
        node.step(reading, HEALTHY_VITALS)
        node.advance_clock(5)
    assert (node.health, node.episodes, "SN-c" in node.store.current.annotation) == (
        ("true", None, "2"),
        [],
        False,
    )


def test_replaced_gpu_that_is_probed_first_does_not_hide_a_missing_one():
    node = Simulation(build_host("abc"))
    node.reboot()
    node.restart(build_inventory(build_new_gpu("a"), build_unbound_gpu("b")))
    node.step(build_inventory(build_new_gpu("a"), "b"))
    assert node.health == ("false", "gpu-missing", "3")


@pytest.mark.parametrize(
    "remaining", [build_unbound_gpu("a", driver="vfio-pci"), build_bound_gpu("a", unique_id="x")]
)
def test_gpu_that_may_be_a_stored_one_keeps_the_state(remaining):
    node = Simulation(build_host("ab"))
    node.restart(build_inventory(remaining))
    assert node.health == ("false", "gpu-missing", "2")


def label_as_first_release(node):
    """Release 0.1.0 wrote physical-count, but no inventory and no health labels."""
    node.edit_metadata_offline(dict.fromkeys(["healthy", "expected-count"]), annotation="")


@pytest.mark.parametrize(
    ("reading", "health"),
    [
        (build_host("ab"), ("false", "gpu-missing", "3")),
        (build_host(), ("false", "gpu-missing", "3")),
        (build_host("abcd"), ("true", None, "4")),
        (build_host("ab", **RADEON), ("true", None, "2")),
    ],
)
def test_first_start_expects_the_owned_physical_count(reading, health):
    node = Simulation(build_host("abc"))
    label_as_first_release(node)
    node.restart(reading)
    assert node.health == health


def test_first_start_ignores_a_physical_count_of_another_manager():
    assert Simulation(build_host("ab"), {"amd.com/gpu.physical-count": "3"}).health == ("true", None, "2")


def test_first_start_takes_a_skipped_gpu_off_the_physical_count():
    node = Simulation(desktop := build_inventory("a", build_integrated_gpu("i")))
    label_as_first_release(node)
    node.restart(desktop, skip_integrated=True)
    assert node.health == ("true", None, "1")


def test_state_without_a_baseline_takes_it_from_the_cache():
    node = Simulation(build_host("ab", hive_id="7"))
    annotation = node.stored_state.model_dump_json(exclude={"baseline", "boot_id"})
    node.edit_metadata_offline(annotation=annotation)
    node.restart(build_host("ab"))
    node.advance_clock(30)
    assert node["fault"] == "outside-hive"
