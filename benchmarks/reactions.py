"""Latency from an event to the label update."""

import time
from collections import defaultdict

from benchmarks.labellers import MARKER_LABEL, remove_gpu_metadata, watch_labels
from benchmarks.report import format_milliseconds, print_table
from benchmarks.workers import add_worker
from tools.cluster import UPDATE_VERBS
from tools.process import Labeller, get_hardware_flags
from tools.samples import Machine, gpu
from tools.waiting import wait_until

ROUNDS = 5
_CONFLICT_SECONDS = 60


def _make_count_predicate(count):
    return lambda labels: labels.get("amd.com/gpu.count") == str(count)


def run_benchmark(cluster):
    node, machine = add_worker(cluster, "reacting"), Machine(cluster.plane.directory / "reacting", "mi300x")
    seconds = defaultdict(list)

    def start_labeller(**account):
        kubeconfig = cluster.write_pod_kubeconfig(node, **account)
        return Labeller(
            *get_hardware_flags(machine), DS_NODE_NAME=node, KUBECONFIG=kubeconfig
        ).wait_for_ready()

    def time_event(event, trigger, *predicate):
        with watch_labels(cluster, node) as wait_for_labels:
            trigger()
            triggered_at = time.perf_counter()
            seconds[event].append(wait_for_labels(*predicate) - triggered_at)

    def repartition_sequentially():
        for index in range(8):
            time.sleep(0.3)
            machine.repartition("SPX", [index])

    def change_gpus(gpus):
        machine.description["gpu"] = gpus
        machine.sync()

    def recreate_node():
        cluster.delete_node(node)
        add_worker(cluster, node)

    with start_labeller(account=cluster.add_account(UPDATE_VERBS)):
        for _ in range(ROUNDS):
            time_event(
                "a label is removed; the role has update but no patch",
                lambda: remove_gpu_metadata(cluster, node),
            )
    for _ in range(ROUNDS):
        with start_labeller() as labeller:
            time_event("a label is removed", lambda: remove_gpu_metadata(cluster, node))
            time_event(
                "eight GPUs switch to CPX", lambda: machine.repartition("CPX"), _make_count_predicate(64)
            )
            time_event("eight GPUs switch back in turn", repartition_sequentially, _make_count_predicate(8))
            time_event(
                "a GPU is added",
                lambda: change_gpus([*machine.gpus, gpu("mi300x", "0001:05:00.0")]),
                _make_count_predicate(9),
            )
            time_event("a GPU is gone", lambda: change_gpus(machine.gpus[:8]), _make_count_predicate(8))
            time_event("the Node is made again", recreate_node)
            started = time.perf_counter()
            labeller.process.terminate()
            labeller.process.wait()
            seconds["SIGTERM, until exit"].append(time.perf_counter() - started)

    with start_labeller() as labeller:
        for mode, count in (("CPX", 64), ("SPX", 8), ("CPX", 64)):
            cluster.plane.kill_api_server()
            machine.repartition(mode)
            time.sleep(20)  # the retry backoff reaches its maximum
            cluster.plane.start_api_server()
            started = time.perf_counter()
            wait_until(lambda count=count: _make_count_predicate(count)(cluster.get_labels(node)))
            seconds["the server returns, after a change"].append(time.perf_counter() - started)
        repairs = [_count_repairs_under_conflict(cluster, node, labeller) for _ in range(2)]

    print_table(
        "Reactions",
        ["event", "ms after it"],
        [[event, format_milliseconds(runs)] for event, runs in seconds.items()],
    )
    print(
        "\nRepairs against a controller that strips at once: {} in the first minute, then {}.".format(
            *repairs
        )
    )


def _count_repairs_under_conflict(cluster, node, labeller):
    before, deadline = labeller.get_metric("repairs_total"), time.monotonic() + _CONFLICT_SECONDS
    while time.monotonic() < deadline:
        if MARKER_LABEL in cluster.get_labels(node):
            remove_gpu_metadata(cluster, node)
        time.sleep(0.02)
    return int(labeller.get_metric("repairs_total") - before)
