"""Latency from a fault to its label, with default settings."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.labellers import watch_labels
from benchmarks.report import format_range, print_table
from benchmarks.workers import add_worker
from tools.process import Labeller, get_hardware_flags
from tools.samples import Machine

ROUNDS = 7
# The maximum poll interval. Each fault is injected at a random offset within it.
_POLL_SECONDS = 5
_FAULTS = {
    "a GPU is gone from the bus": ("gpu-missing", lambda machine: machine.lose(3)),
    "uncorrectable errors, announced by `event_state`": (
        "uncorrectable-errors",
        lambda machine: machine.add_errors(3, uncorrectable=1),
    ),
    "a GPU stops answering": ("gpu-unreachable", lambda machine: machine.make_unreachable(3)),
    "a reset has failed": ("gpu-hung", lambda machine: machine.fail_reset(3)),
    "the firmware is silent": ("gpu-hung", lambda machine: machine.hang_firmware(3)),
}


def run_benchmark(cluster):
    rows = []
    for index, (event, (code, inject_fault)) in enumerate(_FAULTS.items()):
        with ThreadPoolExecutor(ROUNDS) as pool:
            runs = [
                pool.submit(_measure_latency, cluster, f"fault-{index}-{n}", code, inject_fault)
                for n in range(ROUNDS)
            ]
        rows.append([event, format_range([run.result() for run in runs], digits=1)])
    print_table("Faults", ["fault", "s until `amd.com/gpu.fault`"], rows)


def _measure_latency(cluster, node, code, inject_fault):
    add_worker(cluster, node)
    machine = Machine(cluster.plane.directory / node, "mi300x")
    with Labeller(
        *get_hardware_flags(machine), DS_NODE_NAME=node, KUBECONFIG=cluster.write_pod_kubeconfig(node)
    ).wait_for_ready():
        time.sleep(_POLL_SECONDS + random.uniform(0, _POLL_SECONDS))
        with watch_labels(cluster, node) as wait_for_labels:
            inject_fault(machine)
            started = time.perf_counter()
            return wait_for_labels(lambda labels: labels.get("amd.com/gpu.fault") == code) - started
