"""Each of the chart's variants, on two MI300X."""

import pytest

from labeller.labels.definitions import INVENTORY_ANNOTATION
from tests.node.expected_labels import build_expected_labels
from tests.node.support import (
    find_kernel_warnings,
    find_writable_mounts,
    follow_recipe,
    get_render_group,
    install_chart,
    read_process_status,
    send_patches,
    set_compute_partition,
    wait_for_labels,
)
from tools.driver_guest import Hardware
from tools.process import run_labeller
from tools.samples import parse_labels
from tools.virtual_node.node import NODE_NAME

pytestmark = [pytest.mark.node, pytest.mark.timeout(5400)]

HARDWARE = Hardware(gpu_count=2)
FEATURES_DIRECTORY = "/etc/kubernetes/node-feature-discovery/features.d"
# KFD refuses to show a GPU's properties unless the device cgroup allows its render node.
PRIVILEGED_ONLY_KEYS = {
    "spx": {
        "amd.com/gpu.cu-count",
        "amd.com/gpu.simd-count",
        "beta.amd.com/gpu.cu-count",
        "beta.amd.com/gpu.cu-count.304",
        "beta.amd.com/gpu.simd-count",
        "beta.amd.com/gpu.simd-count.1216",
    },
    "cpx": {
        "amd.com/gpu.cu-count",
        "amd.com/gpu.memory",
        "amd.com/gpu.memory-gib",
        "amd.com/gpu.simd-count",
        "beta.amd.com/gpu.cu-count",
        "beta.amd.com/gpu.cu-count.38",
        "beta.amd.com/gpu.simd-count",
        "beta.amd.com/gpu.simd-count.152",
    },
}
READ_KFD_PROPERTIES = "cat /sys/class/kfd/kfd/topology/nodes/1/properties 2>&1 || true"


@pytest.fixture(scope="module", autouse=True)
def _prepare_node(node):
    node.guest.load_driver()
    namespace = {"name": "strict", "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
    node.cluster.call("POST", "/api/v1/namespaces", {"metadata": namespace})


@pytest.fixture(autouse=True)
def _uninstall_afterwards(node):
    yield
    remove_labeller(node)


@pytest.fixture(params=["spx", "cpx"])
def compute_mode(request, node):
    set_compute_partition(node, request.param.upper())
    yield request.param
    set_compute_partition(node, "SPX")


def remove_labeller(node):
    node.cluster.remove_installs()
    node.wait_until(lambda: not node.list_pods())
    run_labeller("--prune", "--all-nodes", KUBECONFIG=node.cluster.plane.admin_kubeconfig).check_returncode()


def test_restricted_variant_lacks_only_labels_that_need_device_cgroup(node, compute_mode):
    default_labels = build_expected_labels(node, compute_mode)
    pod = install_chart(node, "variant=default")
    wait_for_labels(node, default_labels)
    assert "simd_count" in pod.execute("sh", "-c", READ_KFD_PROPERTIES)
    remove_labeller(node)

    pod = install_chart(node, "variant=restricted", namespace="strict")
    assert "Operation not permitted" in pod.execute("sh", "-c", READ_KFD_PROPERTIES)
    lost_keys = PRIVILEGED_ONLY_KEYS[compute_mode]
    assert lost_keys < default_labels.keys()
    wait_for_labels(node, {key: value for key, value in default_labels.items() if key not in lost_keys})


def test_restricted_variant_is_confined(node):
    pod = install_chart(node, "variant=restricted", namespace="strict")
    status = read_process_status(node, pod)
    assert (status["Uid"][0], status["CapBnd"]) == ("65532", ["0" * 16])
    assert (status["Seccomp"], status["NoNewPrivs"]) == (["2"], ["1"])
    assert find_writable_mounts(pod) == ["/dev/mqueue", "/dev/shm"]


def test_uevent_triggers_rescan_in_pod(node):
    # Polling doesn't detect a change of permissions, so only the uevent can add the feature versions.
    node.guest.run("udevadm settle; chmod 600 /dev/dri/renderD*")
    install_chart(node, f"renderGroup={get_render_group(node)}")
    wait_for_labels(node, build_expected_labels(node))
    node.guest.run("chmod 660 /dev/dri/renderD*; sleep 10")
    assert node.labels == build_expected_labels(node)
    node.guest.write_file(f"/sys/bus/pci/devices/{node.guest.addresses[0]}/uevent", "change")
    # The timeout ends well before the periodic rescan, which comes every five minutes.
    wait_for_labels(node, build_expected_labels(node, has_feature_versions=True), timeout=120)


def test_two_step_install_recipe(node):
    follow_recipe(node, "While installing and uninstalling", "security.md")
    assert node.wait_for_rollout().manifest["metadata"]["labels"]["pod-template-generation"] == "2"
    wait_for_labels(node, build_expected_labels(node))


def test_trial_keeps_labels_of_another_labeller(node):
    foreign_labels = {"amd.com/gpu.vram": "64G", "beta.amd.com/gpu.vram.64G": "8"}
    node.cluster.set_labels(NODE_NAME, foreign_labels | {"amdgpu-labeller-trial": "true"})
    follow_recipe(node, "Try it on a few nodes")
    node.wait_for_rollout("amdgpu-labeller-trial")
    assert (node.labels, list(node.annotations)) == (foreign_labels, [INVENTORY_ANNOTATION])

    follow_recipe(node, "End a trial")
    assert (node.list_pods(), node.labels, node.annotations) == ([], foreign_labels, {})
    node.cluster.set_labels(NODE_NAME, dict.fromkeys(foreign_labels))


def test_feature_file_variant_writes_and_removes_its_file(node):
    pod = install_chart(node, "variant=feature-file")
    lines = node.guest.run(f"grep -v '^#' {FEATURES_DIRECTORY}/amdgpu").stdout
    assert parse_labels(lines) == build_expected_labels(node)
    assert pod.execute("sh", "-c", "ls /run/secrets 2>/dev/null; true") == ""
    assert find_writable_mounts(pod) == ["/dev", "/dev/mqueue", "/dev/shm", "/features.d"]

    follow_recipe(node, "Uninstall the feature-file variant")
    assert node.guest.run(f"ls -A {FEATURES_DIRECTORY}").stdout == ""
    assert (node.list_pods(), node.labels) == ([], {})


def test_no_variant_caused_kernel_warning_or_reset(node):
    assert find_kernel_warnings(node) == []


# Last, because the driver keeps the error count until it is unloaded.
def test_node_condition_reports_uncorrectable_error_until_uninstall(node):
    pod = install_chart(node, "nodeCondition.enabled=true")
    wait_for_labels(node, build_expected_labels(node))
    node.wait_until(lambda: node.get_condition("AMDGPUHealthy") == "True")

    def build_condition_patch(condition_type):
        return f"{NODE_NAME}/status", {
            "status": {"conditions": [{"type": condition_type, "status": "False"}]}
        }

    capacity_patch = f"{NODE_NAME}/status", {"status": {"capacity": {"amd.com/gpu": "8"}}}
    patches = (build_condition_patch("AMDGPUHealthy"), build_condition_patch("Ready"), capacity_patch)
    assert send_patches(pod, *patches) == [200, 422, 422]

    node.guest.gpus[1].add_uncorrectable_error()
    node.wait_until(lambda: node.get_condition("AMDGPUHealthy") == "False")
    node.wait_until(lambda: node.labels.get("amd.com/gpu.fault") == "uncorrectable-errors")
    assert node.get_condition("Ready") == "True"

    follow_recipe(node, "Uninstall with Helm")
    assert (node.list_pods(), node.labels, node.annotations) == ([], {}, {})
    assert node.get_condition("AMDGPUHealthy") is None
