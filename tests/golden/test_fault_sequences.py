"""A Node's labels and annotation through seeded sequences of faults, edits, restarts and reboots."""

import json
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
PROBLEM_STATES = ("gpu-busy", "driver-not-ready", "gpu-unreachable")
STATES = (
    *["healthy"] * 5,
    *PROBLEM_STATES,
    "cpx",
    "vfio",
    "no-driver",
    "errors",
    "suspended",
    "lost",
    "lost",
)
EVENTS = (*["change"] * 6, "restart", "restart", "reboot", "no-bus", "edit", "drop-annotation", "once")


def build_readings(states, first_address):
    gpus, problems, vitals = [], [], []
    for index, (board, state) in enumerate(states.items()):
        address, fields = chr(ord(first_address) + index), INTEGRATED if board == "I" else {}
        if state in ("no-driver", "vfio"):
            gpus.append(build_unbound_gpu(address, driver="vfio-pci" if state == "vfio" else None, **fields))
        elif state != "lost":
            identifiers = {"serial_number": f"SN-{board}", "unique_id": f"id-{board}"}
            gpus.append(build_bound_gpu(address, 8 if state == "cpx" else 1, **identifiers, **fields))
            problems += [build_problem(state, address)] if state in PROBLEM_STATES else []
            block = RasBlock(block="umc", uncorrectable=int(state == "errors"))
            if state != "suspended":  # a GPU with no vitals isn't checked
                vitals.append(GpuVitals(address=address, reachable=state != "gpu-unreachable", ras=[block]))
    return build_inventory(*gpus, problems=problems), Vitals(gpus=vitals, complete=True)


def choose_options(generator):
    return {
        "skip_integrated": generator.random() < 0.3,
        "observe": generator.random() < 0.2,
        "serials": generator.random() < 0.8,
        "expect_gpus": generator.choice([None, None, None, 3, 5]),
        "ignore": frozenset(generator.choice([(), (), (), ["no-driver"], ["gpu-missing"]])),
        "selection": LabelSelection(
            excluded=frozenset(generator.choice([(), (), ["expected-count"], ["arch"]]))
        ),
    }


def describe_node(node):
    """Return the labels and the annotation's keys. How findings are grouped doesn't matter."""
    annotation = json.loads(node.store.current.annotation or "{}")
    findings = (
        json.dumps(finding | {"gpus": address}, sort_keys=True)
        for finding in annotation.pop("findings", ())
        for address in finding.get("gpus", [None])
    )
    annotation["pending"] = sorted(annotation.get("pending", ()), key=str)
    values = {key: json.dumps(value, sort_keys=True) for key, value in annotation.items()}
    values["history"] = node.store.current.history
    return {**node.labels, **values, "findings": f"[{', '.join(sorted(findings))}]"}


def run_sequence(seed, step_count=14):
    """Yield a line for each event, and one for each value that has changed after it."""
    generator, states, first_address = random.Random(seed), dict.fromkeys("ABCI", "healthy"), "a"
    states["B"] = generator.choice(STATES)
    options, previous = choose_options(generator), {}
    reading, vitals = build_readings(states, first_address)
    node = Simulation(reading, vitals=vitals, **options)
    for _ in range(step_count):
        event = generator.choice(EVENTS)
        states[generator.choice("ABCI")] = generator.choice(STATES)
        if event == "reboot":
            node.reboot()
            first_address = generator.choice("aabg")
        reading, vitals = build_readings(states, first_address)
        if event == "edit":
            node.edit_metadata({"expected-count": generator.choice(["2", "3", "6", None])})
        elif event == "drop-annotation":
            node.edit_metadata_offline(annotation="")
        if event not in ("change", "edit"):
            options = choose_options(generator) if generator.random() < 0.5 else options
            mode = {"once": True, "fault_delay": 0} if event == "once" else {}
            node.restart(
                UNREADABLE_BUS if event == "no-bus" else reading,
                vitals,
                **options,
                **mode,
            )
        if event not in ("no-bus", "once"):
            node.step(reading, vitals)
        node.advance_clock(seconds := 1 if event == "once" else generator.choice([2, 12, 31, 61, 400]))
        current = describe_node(node)
        yield f"{event} {' '.join(states.values())}, after {seconds} s"
        for key in sorted({*previous, *current}):
            if previous.get(key) != current.get(key):
                yield f"  {key}: {current.get(key)}"
        previous = current
        if event == "once":
            node.restart(reading, vitals, **options)


@pytest.mark.parametrize("seed", range(12))
def test_fault_sequence(assert_golden, seed):
    assert_golden(f"sequence-{seed:02}", "".join(f"{line}\n" for line in run_sequence(seed)))
