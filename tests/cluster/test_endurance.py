"""Long-running and randomized tests."""

import random
import time

import psutil
import pytest

from labeller.labels.definitions import get_kind
from tests.cluster.proxy import Response, make_watch_error
from tools.cluster import NODES
from tools.samples import load_expected_labels

MACHINES = ["mi300x", "mi300x-cpx", "mi250", "desktop", "cpu-only", "vf-passthrough", "mi300x-mixed-modes"]
CLASSIC_KEYS = ["amd.com/gpu.vram", "beta.amd.com/gpu.vram.7G", "beta.amd.com/gpu.family.AI"]
FOREIGN_KEYS = ["amd.com/gpu", "amd.com/gpu.rack", "amd.com/gpu.vramx", "amd.com/gpu.count.8", "zone"]
FAULTS = [
    Response(409),
    Response(500),
    Response(401),
    Response(403),
    Response(429, headers=[("Retry-After", "1")]),
]


def get_foreign_fields(node):
    metadata = node["metadata"]
    labels = {key: value for key, value in metadata.get("labels", {}).items() if not get_kind(key)}
    annotations = {
        key: value for key, value in metadata.get("annotations", {}).items() if "gpu-labeller" not in key
    }
    return labels, annotations, node["spec"], node["status"]


@pytest.mark.parametrize("seed", [1, 2, 3, 4])
def test_labels_converge_and_nothing_else_changes(worker, cluster, seed):
    # No policy applies, so that only the labeller is tested. Odd seeds lack the patch verb.
    verbs = ["get", "watch", "update"] if seed % 2 else ["watch", "patch"]
    node, rng, hardware = worker(account=cluster.add_account(verbs)), random.Random(seed), "mi300x"
    node.start()
    foreign_fields = get_foreign_fields(cluster.get_node(node.name))
    for step in range(1, 41):
        assert get_foreign_fields(cluster.get_node(node.name)) == foreign_fields
        value = rng.choice([None, str(step)])
        match rng.choice(
            ["hardware", "owned", "foreign", "foreign", "fault", "fault", "disconnect", "recreate"]
        ):
            case "hardware":
                node.machine.load_sample(hardware := rng.choice(MACHINES))
            case "owned" if step % 20 < 10:  # more edits would trigger the repair rate limit
                node.set_labels({rng.choice(CLASSIC_KEYS): value})
            case "foreign":
                metadata = {"labels": {rng.choice(FOREIGN_KEYS): value}, "annotations": {"note": value}}
                change = {"metadata": metadata, "spec": {"unschedulable": rng.random() < 0.5}}
                foreign_fields = get_foreign_fields(cluster.patch_node(node.name, change))
            case "fault":
                node.proxy.inject_fault(rng.choice(["WATCH", "PATCH", "PUT", "GET"]), rng.choice(FAULTS))
            case "disconnect":
                node.proxy.inject_fault("WATCH", make_watch_error(410))
                node.proxy.close_connections()
            case "recreate":
                cluster.delete_node(node.name)
                foreign_fields = get_foreign_fields(cluster.get_node(cluster.add_node(node.name)))
        time.sleep(rng.choice([0, 0, 0.05, 0.3, 0.9]))
        if step % 20 == 0:
            node.proxy.clear_faults()
            node.wait_for_labels(foreign_fields[0] | load_expected_labels(hardware))
    assert get_foreign_fields(cluster.get_node(node.name)) == foreign_fields


def test_ten_thousand_events_leak_no_memory_threads_or_descriptors(worker, cluster):
    node = worker("radeon")
    # As in the image. With one malloc arena per thread, RSS grows for a while without a leak.
    labeller = node.start(MALLOC_ARENA_MAX="1").wait_for_ready()
    process = psutil.Process(labeller.process.pid)

    def measure_usage_after(event_count, hardware):
        for number in range(event_count):
            if number % 100 == 0:
                cluster.delete_node(node.name)
                cluster.add_node(node.name)
                labeller.get_samples()
            elif number % 50 == 0:
                node.set_labels({"amd.com/gpu.vram": "1G"})
            else:
                cluster.call(
                    "PATCH", f"{NODES}/{node.name}", {"metadata": {"annotations": {"n": str(number)}}}
                )
            if number % 500 == 499:
                node.machine.load_sample(MACHINES[number // 500 % len(MACHINES)])
            if number % 2000 == 999:
                node.proxy.close_connections()
        node.machine.load_sample(hardware)
        cluster.delete_node(node.name)
        cluster.add_node(node.name)
        node.wait_for_labels(load_expected_labels(hardware))
        labeller.wait_for_ready()
        time.sleep(0.5)  # let the HTTP handler thread exit
        return process.memory_info().rss, process.num_threads(), process.num_fds()

    # Warm up: the heap grows until each thread has read each machine and the watch has reconnected.
    memory, threads, descriptors = measure_usage_after(5000, "mi300x-cpx")
    final_usage = measure_usage_after(10_000, "mi300x-cpx")
    print("memory, threads and descriptors:", (memory, threads, descriptors), "then", final_usage)
    assert final_usage[0] < memory + (2 << 20)
    assert final_usage[1] <= threads
    assert final_usage[2] <= descriptors + 1
