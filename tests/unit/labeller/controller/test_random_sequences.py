"""Random runs of faults, restarts, reboots and changes of options, on three cards and an integrated GPU."""

import random

import pytest

from gpuinfo import GpuVitals, RasBlock, Vitals
from labeller.labels.render import LabelSelection
from tests.unit.labeller.controller.simulation import Simulation
from tests.unit.labeller.records import (
    UNREADABLE_BUS,
    build_bound_gpu,
    build_inventory,
    build_problem,
    build_unbound_gpu,
)

INTEGRATED = {"device_id": "164e", "product": None, "gfx_target": "gfx1036", "integrated": True}
ALL_HEALTHY = dict.fromkeys("ABCI", "healthy")
# But for "healthy" and "vfio", each is the code of its error.
STATES = ["healthy"] * 6 + ["vfio", "no-driver", "gpu-busy", "driver-not-ready", "gpu-unreachable"]
STATES += ["uncorrectable-errors", "gpu-missing", "gpu-missing"]


def build_readings(states, first_address):
    gpus, problems, vitals = [], [], []
    for number, (board, state) in enumerate(states.items()):
        address, kind = chr(ord(first_address) + number), INTEGRATED if board == "I" else {}
        if state in ("no-driver", "vfio"):
            gpus.append(build_unbound_gpu(address, driver="vfio-pci" if state == "vfio" else None, **kind))
        elif state != "gpu-missing":
            gpus.append(
                build_bound_gpu(address, serial_number=f"SN-{board}", unique_id=f"id-{board}", **kind)
            )
            problems += [build_problem(state, address)] if state in ("gpu-busy", "driver-not-ready") else []
            block = RasBlock(block="umc", uncorrectable=int(state == "uncorrectable-errors"))
            vitals.append(GpuVitals(address=address, reachable=state != "gpu-unreachable", ras=[block]))
    return build_inventory(*gpus, problems=problems), Vitals(gpus=vitals, complete=True)


def choose_options(rng):
    skip_integrated = rng.random() < 0.5
    return {
        "skip_integrated": skip_integrated,
        "observe": rng.random() < 0.3,
        "expect_gpus": 4 - skip_integrated if rng.random() < 0.3 else None,
        "ignore": frozenset(["recurring-fault", *rng.choice([(), (), ["no-driver"], ["gpu-missing"]])]),
        "selection": LabelSelection(excluded=frozenset(rng.choice([(), (), ["expected-count"], ["arch"]]))),
    }


@pytest.mark.parametrize("seed", range(40))
def test_health_is_correct_and_stable_across_restarts(seed):
    rng, states, first_address = random.Random(seed), dict(ALL_HEALTHY), "a"
    options = choose_options(rng)
    found, vitals = build_readings(states, first_address)
    node = Simulation(found, vitals=vitals, **options)
    for _ in range(12):
        board, state = rng.choice("ABCI"), rng.choice(STATES)
        # What an integrated GPU can lose without a fault depends on the order of events.
        states[board] = "healthy" if board == "I" and state in ("gpu-missing", "no-driver", "vfio") else state
        event = rng.choice(["change", "change", "change", "restart", "restart", "reboot", "no bus"])
        if event == "reboot":
            node.reboot()
            first_address = rng.choice("aabcg")
        found, vitals = build_readings(states, first_address)
        if event != "change":
            options = choose_options(rng)
            node.restart(UNREADABLE_BUS if event == "no bus" else found, vitals, **options)
        node.step(found, vitals)
        node.advance_clock(seconds := rng.choice([1, 10, 31, 61, 700]))

        assert node.stored_state.expected_count == 4 - options["skip_integrated"]
        judged = {states[board] for board in ("ABC" if options["skip_integrated"] else "ABCI")}
        is_healthy = judged <= {"healthy", "vfio", *options["ignore"]}
        if seconds > 60 and not is_healthy:
            assert node.stored_state.healthy is False
        # A flapping GPU must be quiet for ten minutes. A dead one isn't seen to recover without amdgpu.
        elif seconds > 600 and judged.isdisjoint({"no-driver", "vfio"}):
            assert node.stored_state.healthy
        writes = len(node.store.patches)
        node.restart(found, vitals, **options)
        assert len(node.store.patches) == writes

    node.restart(*build_readings(ALL_HEALTHY, first_address), ignore=frozenset(["recurring-fault"]))
    node.advance_clock(601)
    assert (node.health, node["count"]) == (("true", None, "4"), "4")
    node.advance_clock(31 * 24 * 3600)
    assert (node.deadline, node.store.current.history) == (None, "")
