"""A node with the GPUs a and b, of which b goes through named states."""

import itertools

from gpuinfo import GpuVitals, RasBlock, Vitals
from gpuinfo.health.vitals import PcieLink
from gpuinfo.kernel.infiniband import RdmaPort
from tests.unit.labeller.controller.simulation import Simulation
from tests.unit.labeller.records import build_bound_gpu, build_inventory, build_problem, build_unbound_gpu

# The vitals of GPU b in each state.
VITALS = {
    "unreachable": {"reachable": False},
    "hung": {"hang": "firmware"},
    "x4": {"link": PcieLink(port="p", width=4, best_width=16)},
    "x8": {"link": PcieLink(port="p", width=8, best_width=16)},
    "uncorrectable": {"ras": [RasBlock(block="umc", uncorrectable=1)]},
    "reset": {"is_resetting": True},
    "reset, off the bus": {"is_resetting": True, "reachable": False},
}
PROBLEM_CODES = ("gpu-busy", "driver-not-ready", "partitions-incomplete")


def build_readings(state):
    """Return the inventory and the vitals of GPUs a and b, of which b is in `state`."""
    gpus = [build_bound_gpu(address, board_type="oam") for address in "ab"]
    gpus[1:] = {"missing": [], "no-driver": [build_unbound_gpu("b")]}.get(state, gpus[1:])
    problems = [build_problem(state, "b")] if state in PROBLEM_CODES else []
    vitals = [GpuVitals(address="a"), GpuVitals(address="b", **{"reachable": True} | VITALS.get(state, {}))]
    ports = [RdmaPort("n", 1, state != "port down")]
    return build_inventory(*gpus, problems=problems), Vitals(gpus=vitals, rdma_ports=ports, complete=True)


def start_node():
    inventory, vitals = build_readings("healthy")
    return Simulation(inventory, vitals=vitals)


def run_phases(node, phases, seconds):
    """Cycle through `phases`, which are states and their durations. Return `healthy` after each phase."""
    end, values = node.now + seconds, []
    for state, duration in itertools.takewhile(lambda _: node.now < end, itertools.cycle(phases)):
        node.step(*build_readings(state))
        node.advance_clock(duration)
        values.append(node["healthy"])
    return values
