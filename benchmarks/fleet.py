"""`kubectl amdgpu` against `kubectl get nodes`, on workers that each have eight GPUs and a labeller pod."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from benchmarks.report import format_range, print_table
from benchmarks.workers import JOBS_PER_WORKER, add_job_pods, add_workers, get_worker_name
from labeller.kube.node import FIELD_MANAGER
from labeller.labels.definitions import INVENTORY_ANNOTATION
from tools.process import get_hardware_flags, run_labeller
from tools.programs import find_program
from tools.sample_fleet import build_admin_environment, build_machine

ROUNDS = 3
_TEMPLATE_NAME = "template-node"
_KINDS = ("product", "count", "driver-version", "compute-memory-partition", "healthy")
_JSON, _COLUMNS = "get nodes -o json", "get nodes -L " + ",".join(f"amd.com/gpu.{kind}" for kind in _KINDS)
_WITH_PODS = "get nodes,pods -A -o json"
_REPORTS = ("summary", "check", "nodes", "gpus", "gpus -o json", "diff")
# A process inherits its parent's peak RSS, so the parent must be small.
_TIMER_SCRIPT = """
import resource, subprocess, sys, time
started = time.perf_counter()
status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
print(status, time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def run_benchmark(cluster, sizes):
    """Grow `cluster`, which must have no workers, to each of `sizes`, and time the reports."""
    templates, rows, capacity_rows, current_count = _record_templates(cluster), [], [], 0
    cluster.call("POST", "/api/v1/namespaces/default/serviceaccounts", {"metadata": {"name": "default"}})
    for size in sizes:
        _add_labelled_workers(cluster, templates, current_count, size)
        add_job_pods(cluster, current_count, size)
        current_count = size
        commands = (_JSON, _COLUMNS, *(f"amdgpu {report}" for report in _REPORTS))
        rounds = [{command: _time_command(cluster, command) for command in commands} for _ in range(ROUNDS)]
        seconds = {command: [results[command][0] for results in rounds] for command in commands}
        peaks = {command: median(results[command][1] for results in rounds) for command in commands}
        for command in commands:
            speedups = (
                f"{median(seconds[other]) / median(seconds[command]):.1f}" for other in (_JSON, _COLUMNS)
            )
            name = f"`kubectl {'get nodes -L ...' if command == _COLUMNS else command}`"
            memory = f"{peaks[command] / 2**20:.0f}", f"1/{peaks[_JSON] / peaks[command]:.1f}"
            rows.append((f"{size:,}", name, format_range(seconds[command], digits=2), *speedups, *memory))
        capacity_rows.append(_measure_capacity(cluster, size))
    header = [
        "GPU nodes",
        "command",
        "s",
        "times sooner than `-o json`",
        "than `-L`",
        "peak MiB",
        "of `-o json`",
    ]
    print_table("Reporting on the fleet", header, rows)
    header = [
        "GPU nodes",
        "pods",
        "`capacity`, s",
        f"`{_WITH_PODS}`, s",
        "times sooner",
        "peak MiB",
        "of kubectl's",
    ]
    print_table("Counting free GPUs", header, capacity_rows)


def _measure_capacity(cluster, size):
    """Return the table's row. kubectl takes over a minute, so it runs once, between the plugin's runs."""
    commands = ["amdgpu capacity", _WITH_PODS, "amdgpu capacity"]
    first, (kubectl_seconds, kubectl_peak), second = (_time_command(cluster, command) for command in commands)
    seconds, peak = [first[0], second[0]], max(first[1], second[1])
    times = (
        format_range(seconds, digits=2),
        f"{kubectl_seconds:.2f}",
        f"{kubectl_seconds / median(seconds):.1f}",
    )
    return (
        f"{size:,}",
        f"{size * (JOBS_PER_WORKER + 1):,}",
        *times,
        f"{peak / 2**20:.0f}",
        f"1/{kubectl_peak / peak:.1f}",
    )


def _record_templates(cluster):
    """Return the labels and annotations that the labeller writes for each type of node."""
    templates = {}
    for name, overrides in {
        "default": {},
        "outlier": {"vbios": "113-OLD"},
        "unhealthy": {},
        "observed": {},
    }.items():
        machine = build_machine(cluster.plane.directory / f"fleet-{name}", "mi300x", **overrides)
        node = cluster.add_node(_TEMPLATE_NAME)
        arguments = ["--once", f"--node-name={node}", f"--kubeconfig={cluster.write_pod_kubeconfig(node)}"]
        arguments += get_hardware_flags(machine)
        run_labeller(*arguments).check_returncode()
        if name == "unhealthy":
            machine.lose(3)
        run_labeller(*arguments, *["--observe"] * (name == "observed")).check_returncode()
        metadata = cluster.get_node(node)["metadata"]
        templates[name] = {section: metadata[section] for section in ("labels", "annotations")}
        cluster.delete_node(node)
    return templates


def _add_labelled_workers(cluster, templates, current_count, target_count):
    def label_worker(number):
        special_case = {1: "unhealthy", 2: "outlier", 3: "outlier"}.get(number % 100)
        metadata = templates[special_case or ("observed" if number % 10 == 0 else "default")]
        # Give each node unique serial numbers and a unique hive id.
        text = metadata["annotations"][INVENTORY_ANNOTATION]
        text = text.replace("SN", f"SN{number}").replace('"7001"', json.dumps(str(number)))
        name, annotations = get_worker_name(number), metadata["annotations"] | {INVENTORY_ANNOTATION: text}
        annotations = {key: value.replace(_TEMPLATE_NAME, name) for key, value in annotations.items()}
        cluster.patch_node(name, {"metadata": metadata | {"annotations": annotations}}, FIELD_MANAGER)
        cluster.add_labeller_pod(name)

    add_workers(cluster, current_count, target_count)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(label_worker, range(current_count, target_count)))


def _time_command(cluster, command):
    """Return the seconds and peak bytes of `command`. kubectl execs a plugin, so there is one process."""
    environment = build_admin_environment(
        KUBECONFIG=cluster.plane.admin_kubeconfig, HOME=cluster.plane.directory
    )
    timed = [sys.executable, "-S", "-c", _TIMER_SCRIPT, find_program("kubectl"), *command.split()]
    status, seconds, kibibytes = subprocess.check_output(timed, env=environment, text=True).split()
    if int(status) != (command == "amdgpu check"):
        raise RuntimeError(f"kubectl {command} exited with status {status}")
    return float(seconds), int(kibibytes) * 1024
