"""Start to label inside the built image, with the DaemonSet's own command and in-cluster credentials."""

import subprocess
import time

from benchmarks.labellers import remove_gpu_metadata, watch_labels
from benchmarks.report import format_milliseconds, print_table
from benchmarks.start import ROUNDS
from benchmarks.workers import add_worker
from tools.image import mount_image
from tools.manifests import DEPLOY, get_pod_spec


def run_benchmark(cluster, machine):
    node, pod, seconds = (
        add_worker(cluster, "in-image"),
        get_pod_spec((DEPLOY / "labeller-ds.yaml").read_text()),
        [],
    )
    run_options = {
        "node": node,
        "sysfs": machine.root,
        "plane": cluster.plane,
        "token": cluster.create_pod_token(node),
    }
    with mount_image() as image:
        for _ in range(ROUNDS):
            remove_gpu_metadata(cluster, node)
            time.sleep(0.2)
            with watch_labels(cluster, node) as wait_for_labels:
                started = time.perf_counter()
                with image.run(pod, stderr=subprocess.DEVNULL, **run_options):
                    seconds.append(wait_for_labels() - started)
    print_table(
        "In the image", ["", "ms"], [["the container's start to label", format_milliseconds(seconds)]]
    )
