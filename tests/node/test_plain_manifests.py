"""`kubectl apply -k deploy` on eight MI300X."""

import pytest

from tests.node.expected_labels import build_expected_labels
from tests.node.support import (
    find_kernel_warnings,
    find_writable_mounts,
    follow_recipe,
    read_process_status,
    send_patches,
    set_compute_partition,
    wait_for_labels,
)
from tools.cache import log_progress
from tools.driver_guest import Hardware
from tools.manifests import DEPLOY
from tools.virtual_node.node import NODE_NAME

pytestmark = [pytest.mark.node, pytest.mark.timeout(5400)]

HARDWARE = Hardware(gpu_count=8)
DEAD_GPU_INDEX = 3


@pytest.fixture(scope="module")
def pod(node):
    node.guest.load_driver()
    take_gpu_job_counts(node)
    node.cluster.run("kubectl", "apply", "-k", DEPLOY)
    return node.wait_for_rollout()


def take_gpu_job_counts(node):
    """Return the number of jobs and resets of each GPU since the previous call."""
    access_counts = [gpu.take_access_counts() for gpu in node.guest.gpus]
    return [counts.copy_jobs + counts.compute_jobs + counts.resets for counts in access_counts]


def wait_for_dead_gpu_labels(node):
    health = {"healthy": "false", "fault": "gpu-unreachable", "expected-count": "8"}
    health_labels = {f"amd.com/gpu.{kind}": value for kind, value in health.items()}
    wait_for_labels(node, build_expected_labels(node, gpu_count=7) | health_labels)


def test_node_is_labelled(node, pod):
    wait_for_labels(node, build_expected_labels(node))


def test_pod_queues_no_gpu_work(node, pod):
    assert take_gpu_job_counts(node) == [0] * HARDWARE.gpu_count
    # The counts do detect the work that opening a render node queues.
    node.guest.run(f": < /dev/dri/by-path/pci-{node.guest.addresses[0]}-render")
    assert take_gpu_job_counts(node)[0] > 0


def test_projected_token_is_confined(node, pod):
    other_node, own_label = node.cluster.add_node(), {"metadata": {"labels": {"amd.com/gpu.vram": "1G"}}}
    statuses = send_patches(
        pod,
        (NODE_NAME, own_label),
        (other_node, own_label),
        (NODE_NAME, {"metadata": {"labels": {"zone": "b"}}}),
        (NODE_NAME, {"spec": {"unschedulable": True}}),
        (f"{NODE_NAME}/status", own_label),
    )
    node.cluster.delete_node(other_node)
    assert statuses == [200, 422, 422, 422, 403]


def test_process_has_no_capability_and_no_seccomp_filter(node, pod):
    status = read_process_status(node, pod)
    assert set(status["Uid"] + status["Gid"]) == {"65532"}
    assert status["CapEff"] == status["CapPrm"] == ["0" * 16]
    assert status["Seccomp"] == ["0"]


def test_pod_has_no_host_mount_and_cannot_write_to_host(node, pod):
    assert "/host/" not in pod.execute("cat", "/proc/self/mountinfo")
    assert find_writable_mounts(pod) == ["/dev/mqueue", "/dev/shm"]
    node.guest.run("touch /dev/shm/host-file /dev/mqueue/host-file")
    assert pod.execute("find", "/dev/shm", "/dev/mqueue", "-mindepth", "1") == ""
    assert pod.execute("sh", "-c", "find /sys -type f -writable 2>/dev/null; true") == ""


def test_labels_follow_switch_to_cpx(node, pod):
    set_compute_partition(node, "CPX")
    wait_for_labels(node, build_expected_labels(node, "cpx"))


def test_memory_stays_within_limit_with_64_partitions(node, pod):
    metrics = node.guest.run(
        f"busybox wget -qO- http://{pod.manifest['status']['podIP']}:8080/metrics"
    ).stdout
    assert "amdgpu_labeller_gpu_info" in metrics

    def read_memory_file(name):
        return node.guest.run(f"cat /sys/fs/cgroup$(cut -d: -f3 /proc/{pod.pid}/cgroup)/memory.{name}").stdout

    peak, limit = int(read_memory_file("peak")), int(read_memory_file("max"))
    log_progress(f"Memory peaked at {peak >> 20} of {limit >> 20} MiB, with the page cache of a cold start.")
    assert peak < 0.9 * limit
    assert "oom_kill 0" in read_memory_file("events")


def test_labels_follow_switch_back_to_spx(node, pod):
    set_compute_partition(node, "SPX")
    wait_for_labels(node, build_expected_labels(node))


def test_dead_gpu_makes_node_unhealthy(node, pod):
    take_gpu_job_counts(node)
    node.guest.gpus[DEAD_GPU_INDEX].disconnect_from_bus()
    wait_for_dead_gpu_labels(node)
    assert node.wait_for_rollout().status["restartCount"] == 0


def test_uninstall_recipe_removes_pod_labels_and_annotations(node, pod):
    assert node.annotations
    follow_recipe(node, "Uninstall with kubectl")
    assert (node.list_pods(), node.labels, node.annotations) == ([], {}, {})


def test_pod_started_after_gpu_died_makes_node_unhealthy(node):
    assert (node.labels, node.annotations) == ({}, {})
    node.cluster.run("kubectl", "apply", "-k", DEPLOY)
    wait_for_dead_gpu_labels(node)
    assert node.wait_for_rollout().status["restartCount"] == 0


def test_pods_caused_no_gpu_work_kernel_warning_or_reset(node):
    assert take_gpu_job_counts(node) == [0] * HARDWARE.gpu_count
    assert find_kernel_warnings(node) == []
