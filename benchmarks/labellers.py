"""Starts the Python and Go labellers the same way, and measures their resource usage."""

import contextlib
import json
import re
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

import psutil
import urllib3

from tools.cluster import ACCOUNT, NODES, UPDATE_VERBS
from tools.control_plane import find_free_port
from tools.process import CLEAN_ENVIRONMENT, LABELLER

# The GPU Operator's flags. The Python labeller gets none, and so writes every kind, including health.
GO_FLAGS = ["-vram", "-cu-count", "-simd-count", "-device-id", "-family", "-product-name", "-driver-version"]
MARKER_LABEL = "amd.com/gpu.vram"


class LabellerProgram(NamedTuple):
    name: str
    program: Path
    account: str
    # The Go labeller needs bwrap to read a simulated sysfs, so a comparison runs both under bwrap.
    in_bwrap: bool

    @property
    def is_go(self):
        return self.name == "Go"

    @contextlib.contextmanager
    def run(self, node, kubeconfig, machine):
        port, root = find_free_port(), "/sys" if self.in_bwrap else machine.root
        command = [
            self.program,
            *(GO_FLAGS if self.is_go else [f"--listen=127.0.0.1:{port}", f"--sysfs-root={root}"]),
        ]
        if self.in_bwrap:
            mounts = ["--dev-bind", "/", "/", "--dev", "/dev", "--bind", machine.root, "/sys"]
            command = ["bwrap", "--die-with-parent", *mounts, *command]
        environment = CLEAN_ENVIRONMENT | {"DS_NODE_NAME": node, "KUBECONFIG": str(kubeconfig)}
        with subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL) as process:
            try:
                yield RunningLabeller(process, self.in_bwrap, port)
            finally:
                process.kill()


class RunningLabeller(NamedTuple):
    process: subprocess.Popen
    in_bwrap: bool
    port: int

    @property
    def pid(self):
        return psutil.Process(self.process.pid).children()[0].pid if self.in_bwrap else self.process.pid

    def get(self, path):
        urllib3.request("GET", f"http://127.0.0.1:{self.port}{path}")

    @property
    def peak_bytes(self):
        return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{self.pid}/status").read_text())[1]) * 1024

    @property
    def cpu_seconds(self):
        # The process's CPU clock, as clock_getcpuclockid(3) makes it. /proc counts only in 10 ms ticks.
        return time.clock_gettime(~self.pid << 3 | 2)


def list_labellers(cluster, go_labeller):
    python_labeller = LabellerProgram("ours", LABELLER, ACCOUNT, bool(go_labeller))
    return (
        [python_labeller, LabellerProgram("Go", go_labeller, cluster.add_account(UPDATE_VERBS), True)]
        if go_labeller
        else [python_labeller]
    )


def remove_gpu_metadata(cluster, node):
    """Remove all GPU labels and annotations from `node`."""
    metadata = cluster.get_node(node)["metadata"]
    changes = {
        section: {key: None for key in metadata.get(section, ()) if "amd.com/gpu" in key}
        for section in ("labels", "annotations")
    }
    cluster.patch_node(node, {"metadata": changes})


@contextlib.contextmanager
def watch_labels(cluster, node):
    """Yield a function that waits until the labels of `node` satisfy a predicate, and returns the time."""
    url = f"{cluster.plane.url}{NODES}?watch=true&resourceVersion=0&fieldSelector=metadata.name={node}"
    headers = {"Authorization": f"Bearer {cluster.plane.admin_token}"}
    response = cluster.plane.http.request("GET", url, headers=headers, preload_content=False)
    events = iter(response)
    next(events)

    def wait_for_labels(predicate=lambda labels: MARKER_LABEL in labels):
        for event in map(json.loads, events):
            if event["type"] != "DELETED" and predicate(event["object"]["metadata"].get("labels", {})):
                return time.perf_counter()
        raise RuntimeError("the watch ended")

    with contextlib.closing(response):
        yield wait_for_labels
