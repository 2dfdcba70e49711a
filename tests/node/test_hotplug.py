"""One MI300X and its driver appear and disappear under a running pod, which has `renderGroup` set."""

import pytest

from tests.node.expected_labels import build_expected_labels
from tests.node.support import find_writable_mounts, get_render_group, install_chart, wait_for_labels
from tools.driver_guest import Hardware
from tools.virtual_node.node import CONSOLE_CHIP_ADDRESS

pytestmark = [pytest.mark.node, pytest.mark.timeout(5400)]

HARDWARE = Hardware(gpu_count=1, has_iommu=True)


@pytest.fixture(scope="module")
def gpu_directory(node):
    return f"/sys/bus/pci/devices/{node.guest.addresses[0]}"


@pytest.fixture(scope="module")
def pod(node, gpu_directory):
    node.guest.write_file(f"{gpu_directory}/remove", "1")
    return install_chart(node, f"renderGroup={get_render_group(node)}")


def test_node_with_only_console_chip_gets_no_label(node, pod):
    directory = f"/sys/bus/pci/devices/{CONSOLE_CHIP_ADDRESS}"
    assert pod.execute("cat", f"{directory}/vendor", f"{directory}/device").split() == ["0x1002", "0x5046"]
    assert (node.labels, node.annotations) == ({}, {})


def test_hot_added_gpu_is_labelled_without_driver(node, pod):
    node.guest.write_file("/sys/bus/pci/rescan", "1")
    node.wait_until(lambda: node.labels.get("amd.com/gpu.product") == "MI300X")
    assert "amd.com/gpu.count" not in node.labels


def test_feature_versions_appear_when_driver_loads_after_pod_started(node, pod):
    assert node.guest.run("test -e /dev/dri", check=False).returncode == 1
    node.guest.load_driver()
    wait_for_labels(node, build_expected_labels(node, has_feature_versions=True))


def test_host_dev_mount_is_read_only_and_hides_shared_memory(node, pod):
    node.guest.run("touch /dev/shm/host-file /dev/mqueue/host-file")
    directories = ("/dev/shm", "/dev/mqueue", "/host/dev/shm", "/host/dev/mqueue")
    assert pod.execute("find", *directories, "-mindepth", "1") == ""
    assert find_writable_mounts(pod) == ["/dev/mqueue", "/dev/shm"]


def test_render_node_reaches_pod_after_driver_reload(node, pod):
    node.guest.unload_driver()
    assert node.guest.run("udevadm settle; test -e /dev/dri", check=False).returncode == 1
    node.guest.load_driver()
    node.guest.run("udevadm settle")
    pod.execute("sh", "-c", ": <> /host/dev/dri/renderD128")
    wait_for_labels(node, build_expected_labels(node, has_feature_versions=True))


def test_gpu_bound_to_vfio_is_labelled_as_passthrough(node, pod, gpu_directory):
    node.guest.unload_driver()
    node.guest.run("modprobe vfio-pci")
    node.guest.write_file(f"{gpu_directory}/driver_override", "vfio-pci")
    node.guest.write_file("/sys/bus/pci/drivers_probe", node.guest.addresses[0])
    node.wait_until(lambda: node.labels.get("amd.com/gpu.mode") == "pf-passthrough")


def test_removed_gpu_is_reported_as_missing(node, pod, gpu_directory):
    node.guest.write_file(f"{gpu_directory}/remove", "1")
    expected = {"healthy": "false", "fault": "gpu-missing", "expected-count": "1"}
    wait_for_labels(node, {f"amd.com/gpu.{kind}": value for kind, value in expected.items()})
    assert node.wait_for_rollout().status["containerID"] == pod.status["containerID"]
