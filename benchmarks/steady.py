"""A labeller's resource usage after its Node is labelled."""

import contextlib
import time
from collections import Counter

from benchmarks.labellers import remove_gpu_metadata, watch_labels
from benchmarks.report import print_table
from benchmarks.traffic import AuditLog, Relay, get_event_node
from benchmarks.workers import get_worker_name

UPDATES = 1000
IDLE_SECONDS = 180
# In seconds, as configured in the DaemonSet and the PodMonitor.
_REQUEST_INTERVALS = {"/readyz": 10, "/healthz": 30, "/metrics": 30}


@contextlib.contextmanager
def _run_until_labelled(cluster, program, node, machine):
    remove_gpu_metadata(cluster, node)
    with Relay(cluster.plane) as relay, watch_labels(cluster, node) as wait_for_labels:
        kubeconfig = cluster.write_pod_kubeconfig(node, program.account, relay.url)
        with program.run(node, kubeconfig, machine) as running:
            wait_for_labels()
            time.sleep(3)
            yield running, relay


def measure_churn(cluster, programs, machine, size):
    rows = []
    for program in programs:
        with _run_until_labelled(cluster, program, get_worker_name(0), machine) as (running, relay):
            cpu, received, started = running.cpu_seconds, relay.bytes_received, time.monotonic()
            for number in range(UPDATES):
                cluster.set_labels(
                    get_worker_name(1 + number % (size - 1)), {"round": f"{program.name}{number}"}
                )
            time.sleep(1)
            cpu_used, elapsed = running.cpu_seconds - cpu, time.monotonic() - started
            rows.append(
                [
                    program.name,
                    f"{relay.bytes_received - received:,}",
                    f"{cpu_used * 1000:.0f}",
                    f"{elapsed:.0f}",
                ]
            )
    print_table(
        f"{UPDATES:,} updates to other Nodes", ["labeller", "bytes received", "CPU, ms", "over, s"], rows
    )


def measure_idle(cluster, programs, machine):
    cases = {program.name: program for program in programs} | {"ours, probed and scraped": programs[0]}
    with contextlib.ExitStack() as stack:
        runs = [
            stack.enter_context(_run_until_labelled(cluster, program, get_worker_name(number), machine))
            for number, program in enumerate(cases.values())
        ]
        audit, before = (
            AuditLog(cluster.plane),
            [(run.cpu_seconds, relay.bytes_received) for run, relay in runs],
        )
        for second in range(0, IDLE_SECONDS, 10):
            for path in (path for path, period in _REQUEST_INTERVALS.items() if second % period == 0):
                runs[-1][0].get(path)
            time.sleep(10)
        requests = Counter(
            (get_event_node(event), event["verb"]) for event in audit.read_events("RequestReceived")
        )
        rows = [
            [
                name,
                f"{100 * (run.cpu_seconds - cpu) / IDLE_SECONDS:.3f}",
                ", ".join(
                    f"{n} {verb}" for (node, verb), n in requests.items() if node == get_worker_name(number)
                )
                or "none",
                f"{relay.bytes_received - received:,}",
            ]
            for number, (name, (run, relay), (cpu, received)) in enumerate(
                zip(cases, runs, before, strict=True)
            )
        ]
    header = ["labeller", "CPU, % of a core", "requests", "bytes received"]
    print_table(f"Idle for {IDLE_SECONDS} s, on 63 partitions", header, rows)
