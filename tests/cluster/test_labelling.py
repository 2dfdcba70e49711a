"""Node labelling, with the shipped role and policy."""

import pytest

from labeller.labels.definitions import OWNED_ANNOTATION
from tools.process import run_labeller
from tools.samples import NAMES, load_expected_labels, parse_labels

FOREIGN_LABELS = {"amd.com/gpu": "true", "amd.com/gpu-node": "yes", "amd.com/gpu.rack": "r7", "zone": "a"}


@pytest.mark.parametrize("name", NAMES)
def test_once_labels_a_sample_machine(worker, name):
    node = worker(name, FOREIGN_LABELS)
    assert node.run("--once").returncode == 0
    assert node.labels == FOREIGN_LABELS | load_expected_labels(name)


@pytest.mark.parametrize("name", ["mi300x-spx", "mi300x-cpx"])
def test_reference_machine_gets_the_go_labellers_labels(worker, reference_machine, reference_directory, name):
    node = worker("cpu-only", FOREIGN_LABELS | {"beta.amd.com/gpu.vram.64G": "8"})
    table = reference_directory / "amdgpu.ids"
    node.start(f"--sysfs-root={reference_machine(name)}", f"--amdgpu-ids={table}").wait_for_ready()
    expected = parse_labels((reference_directory / f"{name}.labels").read_text())
    assert node.labels.items() >= (FOREIGN_LABELS | expected).items()
    assert "beta.amd.com/gpu.vram.64G" not in node.labels
    assert any(key.startswith("beta.amd.com/gpu.firmware.MEC.fw.") for key in node.labels)


def test_startup_sends_one_metadata_watch_and_one_merge_patch(worker):
    node = worker()
    node.start().wait_for_ready()
    watch, patch, *health_patches = [
        request for request in node.proxy.requests if "dryRun" not in request.path
    ]
    assert f"fieldSelector=metadata.name%3D{node.name}" in watch.path
    assert "as=PartialObjectMetadata" in watch.headers["Accept"]
    assert patch.headers["Content-Type"] == "application/merge-patch+json"
    assert patch.headers["authorization"] == f"Bearer {node.token}"
    assert node.label_writes == [load_expected_labels("mi300x")]
    # If the health checks are slow, the health labels follow in a separate patch.
    assert [request.verb for request in health_patches] in ([], ["PATCH"])
    assert node.health == ("true", None, "8")


def test_generated_client_models_are_not_imported(worker):
    node = worker()
    imports = run_labeller(*node.arguments, "--once", PYTHONPROFILEIMPORTTIME="1").stderr
    assert "kubernetes.client.rest" in imports
    assert "v1_node" not in imports


def test_takeover_removes_stale_counters_and_keeps_manual_labels(worker):
    stale = {
        "beta.amd.com/gpu.vram.64G": "8",
        "amd.com/gpu.device-id.740f": "2",
        "beta.amd.com/gpu.firmware.MEC.fw.9": "8",
        "amd.com/gpu.driver-version": "",
    }
    manual_labels = {"amd.com/gpu.memory": "192GB"}
    node = worker(labels=FOREIGN_LABELS | stale | manual_labels | {"amd.com/gpu.product": "MI300X"})
    result = node.run("--once")
    assert node.labels == FOREIGN_LABELS | load_expected_labels("mi300x") | manual_labels
    assert result.stderr.count("leaving amd.com/gpu.memory=192GB") == 1
    owned = node.cluster.get_node(node.name)["metadata"]["annotations"][OWNED_ANNOTATION].split(",")
    assert "amd.com/gpu.product" in owned
    assert "amd.com/gpu.memory" not in owned


def test_flags_select_kinds_and_excluded_kind_is_unchanged(worker):
    node = worker(labels={"amd.com/gpu.family": "manual", "amd.com/gpu.cu-count": "1"})
    node.run("--once", "-vram", "-family", "--exclude=family")
    vram = {key: value for key, value in load_expected_labels("mi300x").items() if ".vram" in key}
    assert node.labels == vram | {"amd.com/gpu.family": "manual"}


def test_edited_or_removed_label_is_restored(worker):
    node, expected = worker(), load_expected_labels("mi300x")
    labeller = node.start().wait_for_ready()
    edits = [
        {"amd.com/gpu.vram": "1G"},
        {"amd.com/gpu.family": None},
        {"amd.com/gpu.memory": "5"},
        {"beta.amd.com/gpu.device-id.beef": "1"},
    ]
    for edit in edits:
        node.set_labels(edit)
        node.wait_for_labels(expected)
    labeller.wait_until(lambda: labeller.get_metric("repairs_total") == len(edits))
    assert "amd.com/gpu.vram: 1G -> 192G" in labeller.log


def test_manual_label_set_just_before_first_patch_is_kept(worker):
    node = worker()
    node.proxy.inject_fault("PATCH", lambda: node.set_labels({"amd.com/gpu.memory": "192GB"}))
    assert node.run("--once").returncode == 0
    assert node.labels == load_expected_labels("mi300x") | {"amd.com/gpu.memory": "192GB"}


def test_other_fields_other_nodes_and_a_restart_cause_no_write(worker, cluster):
    node, other = worker(), cluster.add_node()
    labeller = node.start().wait_for_ready()
    writes = len(node.proxy.writes)
    for number in range(20):
        cluster.set_labels(other, {"amd.com/gpu.vram": f"{number}G"})
        cluster.patch_node(node.name, {"spec": {"unschedulable": number % 2 == 0}})
    # The repair proves that all earlier events have been processed.
    node.set_labels({"amd.com/gpu.vram": None})
    labeller.wait_until(lambda: labeller.log.count("\n") == writes + 1)
    assert labeller.stop() == 0
    assert node.labels == load_expected_labels("mi300x")

    assert node.start().wait_for_ready().log == ""
    assert len(node.proxy.writes) == writes + 1


def test_conflicting_controller_is_logged_once_and_repairs_are_rate_limited(worker):
    node = worker()
    labeller = node.start().wait_for_ready()

    def strip_until_warned():
        if node.labels["amd.com/gpu.vram"] == "192G":
            node.set_labels({"amd.com/gpu.vram": "0G"}, manager="other-operator")
        return labeller.log.count("-> 192G") > 9

    labeller.wait_until(strip_until_warned)
    [warning] = [line for line in labeller.log.splitlines() if " warning " in line]
    assert "other-operator" in warning
    last, before = node.proxy.writes[-1].timestamp, node.proxy.writes[-2].timestamp
    assert last - before > 2
