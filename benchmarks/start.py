"""Time to label and peak memory, as the cluster grows."""

import subprocess
import sys
import time
from collections import defaultdict
from statistics import median

from benchmarks.labellers import remove_gpu_metadata, watch_labels
from benchmarks.report import format_milliseconds, format_range, print_table
from benchmarks.traffic import AuditLog
from benchmarks.workers import add_workers, get_worker_name
from tools.process import CLEAN_ENVIRONMENT

ROUNDS = 21
# Long enough for the modules imported after the first patch to count towards peak memory.
_SETTLE_SECONDS = 1.0
_IMPORT_SCRIPT = "import gc, os; gc.disable(); import click, kubernetes; os._exit(0)"


def _time_imports():
    """Return the seconds that importing the libraries takes. This also shows drift in the host's speed."""
    started = time.perf_counter()
    environment = CLEAN_ENVIRONMENT | {"PYDANTIC_DISABLE_PLUGINS": "__all__"}
    subprocess.run([sys.executable, "-c", _IMPORT_SCRIPT], env=environment, check=True)
    return time.perf_counter() - started


def run_benchmark(cluster, programs, machine, sizes):
    """Grow `cluster` to each of `sizes`. Return each run's seconds and peak bytes, by program and size."""
    node, seconds, peaks, verbs = get_worker_name(0), defaultdict(list), defaultdict(list), {}
    import_seconds = defaultdict(list)
    for current_count, size in zip([0, *sizes], sizes, strict=False):
        add_workers(cluster, current_count, size)
        kubeconfigs = [cluster.write_pod_kubeconfig(node, program.account) for program in programs]
        for _ in range(ROUNDS + 1):
            time.sleep(0.2)
            import_seconds[size].append(_time_imports())
            for program, kubeconfig in zip(programs, kubeconfigs, strict=True):
                remove_gpu_metadata(cluster, node)
                time.sleep(0.2)
                audit, key = AuditLog(cluster.plane), (program.name, size)
                with watch_labels(cluster, node) as wait_for_labels:
                    started = time.perf_counter()
                    with program.run(node, kubeconfig, machine) as running:
                        seconds[key].append(wait_for_labels() - started)
                        time.sleep(_SETTLE_SECONDS)
                        if not program.is_go:
                            running.get("/metrics")
                        peaks[key].append(running.peak_bytes)
                verbs[key] = ", ".join(audit.verbs)
    for runs in (*seconds.values(), *peaks.values(), *import_seconds.values()):
        del runs[0]  # discard the warm-up run

    def format_ratio(results, key):
        return f"{median(results[key]) / median(results['ours', key[1]]):.2f}"

    rows = [
        [
            *key,
            format_milliseconds(runs),
            format_ratio(seconds, key),
            format_range(peaks[key], 1e-6, 1),
            format_ratio(peaks, key),
            verbs[key],
        ]
        for key, runs in seconds.items()
    ]
    rows += [
        [
            "imports alone",
            size,
            format_milliseconds(runs),
            f"{median(runs) / median(seconds['ours', size]):.2f}",
            "",
            "",
            "",
        ]
        for size, runs in import_seconds.items()
    ]
    size = len(cluster.request("GET", f"/api/v1/nodes/{node}").data)
    header = ["labeller", "nodes", "start to label, ms", "÷ ours", "peak RSS, MB", "÷ ours", "requests"]
    print_table(f"Start, with Nodes of {size / 1000:.0f} kB", header, rows)
    return seconds, peaks
