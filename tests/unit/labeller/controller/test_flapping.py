"""Faults that come and go, with default settings."""

import itertools
import random

import pytest

from gpuinfo import GpuVitals, Vitals
from tests.unit.labeller.controller.scenarios import build_readings, run_phases, start_node
from tests.unit.labeller.controller.simulation import Simulation
from tests.unit.labeller.records import build_inventory

POLL_SECONDS = 5
HARDWARE_STATES = ("unreachable", "hung", "x4", "x8", "missing", "uncorrectable")
# What a job or an admin does to a healthy GPU: each is a sequence of states.
BENIGN_EVENTS = (
    ["reset"],
    ["reset", "reset, off the bus", "reset"],
    ["gpu-busy", "partitions-incomplete"],
    ["driver-not-ready", "no-driver", "driver-not-ready", "partitions-incomplete"],
)


def test_gpu_that_is_off_the_bus_for_22_seconds_of_28_is_reported_once(caplog):
    node = start_node()
    assert run_phases(node, [("unreachable", 22), ("healthy", 6)], 35) == ["true", "true", "false"]
    assert set(run_phases(node, [("healthy", 6), ("unreachable", 22)], 3600)) == {"false"}
    assert (node["count"], node.episodes) == ("1", [("SN-b", "gpu-unreachable", True)])
    assert caplog.text.count("unhealthy:") == 1


def test_flapping_gpu_must_be_quiet_for_ten_minutes():
    node = start_node()
    run_phases(node, [("unreachable", 22), ("healthy", 6)], 70)
    node.step(*build_readings("healthy"))
    node.advance_clock(599)
    assert node["healthy"] == "false"
    node.advance_clock(1)
    assert (node["healthy"], node["count"], node.stored_state.spans) == ("true", "2", ())


def test_time_adds_up_across_codes_but_not_across_gpus():
    node = start_node()
    values = run_phases(
        node, [("unreachable", 12), ("healthy", 60), ("hung", 12), ("healthy", 60), ("x4", 7)], 150
    )
    assert (values, node["fault"]) == (["true"] * 4 + ["false"], "link-narrow")
    node = start_node()
    for address in "ab":
        node.step(Vitals(gpus=[GpuVitals(address=other, reachable=other != address) for other in "ab"]))
        node.advance_clock(20)
    assert node["healthy"] == "true"


def test_errors_that_are_more_than_ten_minutes_apart_do_not_add_up():
    assert set(run_phases(start_node(), [("unreachable", 12), ("healthy", 320)], 7200)) == {"true"}


@pytest.mark.parametrize("states", BENIGN_EVENTS, ids=str)
def test_resets_switches_and_reloads_never_add_up(states):
    phases = [*((state, 28 / len(states)) for state in states), ("healthy", 2)]
    assert set(run_phases(start_node(), phases, 1200)) == {"true"}


def test_second_slow_driver_reload_clears_after_the_fault_delay():
    assert run_phases(start_node(), [("no-driver", 60), ("healthy", 31)], 180) == ["false", "true"] * 2


@pytest.mark.parametrize(
    "states", [["unreachable"], ["missing"], ["uncorrectable"], ["x4", "x8", "hung"], ["port down"]], ids=str
)
@pytest.mark.parametrize(("down", "up"), [(22, 6), (5, 130), (40, 40), (35, 570), (35, 610)])
def test_flapping_causes_at_most_30_writes_in_any_hour(states, down, up):
    node, write_times = start_node(), []
    node.store.admit = lambda _: write_times.append(node.now)
    run_phases(node, [phase for state in states for phase in ((state, down), ("healthy", up))], 4000)
    assert 0 < max(sum(start <= time < start + 3600 for time in write_times) for start in write_times) <= 30


@pytest.mark.parametrize(
    "phases",
    [
        [("missing", 40), ("unreachable", 40)],
        [("gpu-busy", 35), ("healthy", 35)],
        [("missing", 10), ("no-driver", 35), ("healthy", 40)],
        [("unreachable", 22), ("driver-not-ready", 35), ("healthy", 40)],
    ],
    ids=str,
)
def test_alternating_errors_cause_at_most_30_writes_in_an_hour(phases):
    node = start_node()
    run_phases(node, phases, 3600)
    assert (node["healthy"], len(node.store.patches) <= 30) == ("false", True)


def test_time_in_which_the_labeller_was_down_does_not_add_up():
    node = start_node()
    run_phases(node, [("unreachable", 2)], 1)
    node.now += 60
    node.restart(*build_readings("healthy"))
    assert run_phases(node, [("healthy", 300), ("unreachable", 5)], 301) == ["true", "true"]


def test_gpu_that_keeps_leaving_the_bus_beside_a_missing_one_stops_changing_the_labels():
    node = Simulation(build_inventory("abc"))
    for addresses in ["a", "ab"] * 30:
        node.step(build_inventory(addresses))
        node.advance_clock(20)
    assert (node["count"], len(node.store.patches) < 20) == ("1", True)
    node.advance_clock(600)
    assert (node["count"], node.stored_state.first_error.gpus) == ("2", ("c",))


def test_restart_does_not_clear_a_flapping_gpu_whose_timers_are_left_out():
    node = start_node()
    run_phases(node, [("unreachable", 22), ("healthy", 6)], 280)
    assert node.stored_state.spans == ()
    node.restart(*build_readings("healthy"))
    node.advance_clock(599)
    assert node["healthy"] == "false"


def test_quiet_node_causes_no_write_and_no_wakeup():
    node = start_node()
    run_phases(node, [("healthy", POLL_SECONDS)], 600)
    assert (len(node.store.patches), node.deadline) == (1, None)


def test_timers_are_stored_again_an_hour_after_the_flapping():
    node = start_node()
    run_phases(node, [("gpu-busy", 5), ("healthy", 5)], 205)
    assert (node.stored_state.pending, node.gpu_states["b"], node.status.repairs) == ((), "settled", 0)
    run_phases(node, [("healthy", 3600), ("gpu-busy", 5)], 3601)
    assert (len(node.stored_state.pending), node.gpu_states["b"]) == (1, "held")


def generate_states(rng, is_faulty):
    """Yield the state of GPU b at each poll."""
    while True:
        if is_faulty and rng.random() < 0.8:
            yield from [rng.choice([*HARDWARE_STATES[:4] * 4, *HARDWARE_STATES])] * rng.randint(1, 5)
        elif rng.random() < 0.5:
            states = rng.choice(BENIGN_EVENTS)
            yield from (state for state in states for _ in range(rng.randint(1, 5 // len(states))))
        yield from ["healthy"] * rng.choice([1, 1, 1, 2, 6])


@pytest.mark.parametrize("is_faulty", [False, True])
@pytest.mark.parametrize("seed", range(8))
def test_random_walk_reports_a_gpu_that_has_mostly_failed_and_never_a_healthy_one(seed, is_faulty):
    rng, node, failed, checked_count = random.Random(seed), start_node(), [], 0
    for state in itertools.islice(generate_states(rng, is_faulty), 400):
        event = rng.choices(["poll", "restart", "reboot"], [92, 6, 2])[0]
        if event == "reboot":
            node.reboot()
            failed.clear()
        if event != "poll":
            node.restart(*build_readings(state))
        node.step(*build_readings(state))
        node.advance_clock(POLL_SECONDS)
        failed = [*failed, state in HARDWARE_STATES][-120 // POLL_SECONDS :]
        if not is_faulty:
            assert (node["healthy"] != "false", node.episodes) == (True, [])
            checked_count += node["healthy"] == "true"
        elif len(failed) * POLL_SECONDS == 120 and sum(failed) * 2 > len(failed):
            assert node["healthy"] == "false"
            checked_count += 1
    assert checked_count > 20
