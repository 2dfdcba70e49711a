"""From the latest release's image and manifests to the work tree's, and then through a reboot."""

import shutil

import pytest
import yaml

from tests.node.expected_labels import build_expected_labels
from tests.node.support import record_labels, set_compute_partition, wait_for_labels
from tools import release
from tools.driver_guest import Hardware
from tools.manifests import DEPLOY
from tools.virtual_node.images import RELEASED_IMAGE_TAG

pytestmark = [pytest.mark.node, pytest.mark.timeout(5400)]

HARDWARE = Hardware(gpu_count=2)


@pytest.fixture
def released_manifests(tmp_path):
    directory = shutil.copytree(
        release.prepare_release_tree(release.LATEST_VERSION) / "deploy", tmp_path / "deploy"
    )
    kustomization = yaml.safe_load((directory / "kustomization.yaml").read_text())
    kustomization["images"][0]["newTag"] = RELEASED_IMAGE_TAG
    (directory / "kustomization.yaml").write_text(yaml.safe_dump(kustomization))
    return directory


def test_rolling_upgrade_loses_no_label(node, released_manifests):
    node.guest.load_driver()
    set_compute_partition(node, "CPX")
    node.cluster.run("kubectl", "apply", "-k", released_manifests)
    assert node.wait_for_rollout().status["image"].endswith(RELEASED_IMAGE_TAG)
    released_labels = node.labels
    assert released_labels["amd.com/gpu.compute-memory-partition"] == "cpx_nps1"
    with record_labels(node) as history:
        node.cluster.run("kubectl", "apply", "-k", DEPLOY)
        assert not node.wait_for_rollout().status["image"].endswith(RELEASED_IMAGE_TAG)
        wait_for_labels(node, build_expected_labels(node, "cpx"))
    assert history
    assert all(released_labels.items() <= labels.items() for labels in history)


def test_reboot_changes_no_label(node):
    # The GPUs start in SPX.
    set_compute_partition(node, "SPX")
    expected = build_expected_labels(node)
    wait_for_labels(node, expected)
    container_id = node.wait_for_rollout().status["containerID"]
    with record_labels(node) as history:
        node.guest.reboot()
        node.guest.load_driver()
        node.wait_until(lambda: node.wait_for_rollout().status["containerID"] != container_id)
    assert len(history) > 1
    assert all(labels.items() >= expected.items() for labels in history)
    assert all(labels == history[0] for labels in history)


def test_gpu_removed_from_bus_is_reported_as_missing(node):
    assert node.labels["amd.com/gpu.healthy"] == "true"
    node.guest.write_file(f"/sys/bus/pci/devices/{node.guest.addresses[1]}/remove", "1")
    expected = {"healthy": "false", "fault": "gpu-missing", "expected-count": "2", "physical-count": "1"}
    node.wait_until(lambda: {kind: node.labels.get(f"amd.com/gpu.{kind}") for kind in expected} == expected)
