"""Many labellers start at once, and then the API server restarts under them."""

import contextlib
import time
from collections import Counter

import psutil

from benchmarks.labellers import MARKER_LABEL
from benchmarks.report import print_table
from benchmarks.traffic import AuditLog, Relay
from benchmarks.workers import get_worker_name
from tools.cluster import NODES
from tools.waiting import wait_until

FLEET_SIZE = 5000
_MEMORY_FRACTION = 0.5


def run_benchmark(cluster, programs, machine, peak_bytes, size):
    rows = []
    for index, program in enumerate(programs):
        max_processes = int(psutil.virtual_memory().available * _MEMORY_FRACTION / peak_bytes[program.name])
        nodes = [get_worker_name(number) for number in range(10 + index, size, len(programs))][:max_processes]
        for event, verbs, received in _run_storm(cluster, program, machine, nodes):
            requests = len(verbs)
            by_verb = ", ".join(f"{count / len(nodes):.1f} {verb}" for verb, count in Counter(verbs).items())
            per_labeller = [by_verb, f"{received / len(nodes) / 1000:,.0f}"]
            scaled = [
                f"{round(requests / len(nodes) * FLEET_SIZE, -2):,.0f}",
                f"{received / len(nodes) * FLEET_SIZE / 1e9:.2f}",
            ]
            rows.append([program.name, len(nodes), event, *per_labeller, *scaled])
    header = [
        "labeller",
        "started",
        "event",
        "requests each",
        "kB each",
        f"requests of {FLEET_SIZE:,}",
        f"GB of {FLEET_SIZE:,}",
    ]
    print_table(f"All at once, among {size:,} Nodes", header, rows)


def _run_storm(cluster, program, machine, nodes):
    def list_labelled_nodes():
        assert all(run.process.poll() is None for run in runs), "a labeller exited"
        page = cluster.call("GET", f"{NODES}?resourceVersion=0&labelSelector={MARKER_LABEL}")
        return {item["metadata"]["name"] for item in page["items"]}

    def are_all_watching(audit):
        """Sample twice, because an accepted watch can still fail with an expired resourceVersion."""
        before = audit.watching_nodes
        time.sleep(2)
        return before & audit.watching_nodes >= set(nodes)

    with Relay(cluster.plane) as relay, contextlib.ExitStack() as stack:
        kubeconfigs = [cluster.write_pod_kubeconfig(node, program.account, relay.url) for node in nodes]
        audit = AuditLog(cluster.plane)
        pairs = zip(nodes, kubeconfigs, strict=True)
        runs = [stack.enter_context(program.run(*pair, machine)) for pair in pairs]
        wait_until(lambda: list_labelled_nodes() >= set(nodes), timeout=900, poll_interval=2)
        yield "start", audit.verbs, (received := relay.bytes_received)

        cluster.plane.kill_api_server()
        audit = AuditLog(cluster.plane)
        cluster.plane.start_api_server()
        wait_until(lambda: are_all_watching(audit), timeout=900)
        yield "server restart", audit.verbs, relay.bytes_received - received
