"""`make demo`: label a mixed fleet, schedule pods by label, and avoid a node with a missing GPU."""

import signal
import sys

from tools import programs
from tools.cluster import Cluster
from tools.control_plane import ControlPlane
from tools.sample_fleet import Fleet, run_kubectl
from tools.waiting import wait_until

_PODS = ("get", "pods", "-o", "custom-columns=POD:.metadata.name,NODE:.spec.nodeName")


def print_heading(text):
    print(f"\n== {text}", flush=True)


def run_demo(cluster, fleet):
    def run(*arguments, status=0):
        result = run_kubectl(
            *arguments, KUBECONFIG=cluster.plane.admin_kubeconfig, HOME=cluster.plane.directory
        )
        print(f"$ kubectl {' '.join(arguments)}\n{result.stdout}{result.stderr}", end="", flush=True)
        if result.returncode != status:
            sys.exit(f"kubectl exited with status {result.returncode}")

    def get_nodes(*kinds):
        run("get", "nodes", "-L", ",".join(f"amd.com/gpu.{kind}" for kind in kinds))

    print_heading("Applying the manifests in deploy/")
    cluster.install()
    print_heading(
        "Starting labellers on machines from gpuinfo.testing; mi300x-4 has only the Go labeller's labels"
    )
    fleet.start()
    get_nodes("product", "arch", "count", "vram", "compute-memory-partition", "healthy")

    print_heading("Submitting pods from docs/examples/ to kube-scheduler")
    examples = ("by-target", "classic-selector", "large-memory", "mixed-node", "radeon", "small-partition")
    pods = [fleet.submit_pod(example) for example in examples]
    wait_until(lambda: all(map(fleet.get_scheduling_result, pods)))
    run(*_PODS)

    print_heading(
        "Splitting mi355x-1's GPUs (SPX to CPX), which small-partition is waiting for, and joining them again"
    )
    fleet.machines["mi355x-1"].repartition("CPX")
    wait_until(lambda: fleet.get_scheduling_result("small-partition") == "mi355x-1")
    run(*_PODS, "small-partition")
    fleet.machines["mi355x-1"].repartition("SPX")
    wait_until(lambda: cluster.get_labels("mi355x-1").get("amd.com/gpu.count") == "8")

    print_heading("One of mi355x-1's GPUs falls off the bus")
    fleet.lose_gpu("mi355x-1", 3)
    run("amdgpu", "summary")
    run("amdgpu", "check", status=1)
    get_nodes("product", "physical-count", "expected-count", "healthy", "fault")

    print_heading("A pod that needs eight healthy MI355X goes to the healthy node")
    pod = fleet.submit_pod("whole-node")
    wait_until(lambda: fleet.get_scheduling_result(pod))
    run(*_PODS, pod)

    print_heading("Tainting the unhealthy node, so that pods without a health selector avoid it too")
    run("amdgpu", "quarantine")
    print_heading("Counting the free devices")
    fleet.advertise_devices()
    run("amdgpu", "capacity")


def main():
    def handle_signal(*_):
        for number in stop_signals:  # a second Ctrl-C must not abort the cleanup
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    stop_signals = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    for number in stop_signals:
        signal.signal(number, handle_signal)
    try:
        programs.prepare_bin_directory()
        print_heading("Starting etcd and kube-apiserver on loopback")
        with ControlPlane() as plane, Fleet(cluster := Cluster(plane)) as fleet:
            run_demo(cluster, fleet)
    except KeyboardInterrupt:
        print_heading("Interrupted, and cleaned up")
        sys.exit(130)
    print_heading("Cleaned up")


if __name__ == "__main__":
    main()
