"""Unhealthy nodes, with the shipped role and policy."""

import json
import os
import re
import shlex
import time

import pytest

from labeller.kube.node import FIELD_MANAGER
from labeller.labels.definitions import INVENTORY_ANNOTATION, OWNED_ANNOTATION
from labeller.state.annotation import decode_state
from tests.cluster.proxy import Response
from tools.cluster import NODES, UPDATE_VERBS
from tools.manifests import CHART, REPOSITORY
from tools.samples import load_expected_labels

HEALTHY = ("true", None, "8")
READY = {"type": "Ready", "status": "True"}


def test_missing_gpu_is_reported_across_restart_until_expected_count_is_lowered(worker):
    node = worker()
    labeller = node.start().wait_for_ready()
    serial = decode_state(node.annotations[INVENTORY_ANNOTATION]).unpack_gpus()[3].record.serial_number
    node.machine.lose(3)
    node.wait_for_health("false", "gpu-missing", "8")
    labeller.stop()
    labeller = node.start().wait_for_ready()
    [line] = [line for line in labeller.log.splitlines() if " error " in line]
    assert ("0000:65:00.0" in line, serial in line) == (True, True)
    assert [labeller.get_metric(name) for name in ("healthy", "present_gpus", "expected_gpus")] == [0, 7, 8]
    node.set_labels({"amd.com/gpu.expected-count": "7"})
    node.wait_for_health("true", None, "7")


def test_unreachable_gpu_is_excluded_from_labels_until_it_recovers(worker):
    node = worker()
    node.start("--fault-delay=1").wait_for_ready()
    node.machine.make_unreachable(0)
    node.wait_for_health("false", "gpu-unreachable", "8")
    assert (node.labels["amd.com/gpu.count"], node.labels["beta.amd.com/gpu.vram.192G"]) == ("7", "7")
    node.machine.repair(0)
    node.wait_for_health(*HEALTHY)
    assert node.labels == load_expected_labels("mi300x")


def test_uncorrectable_errors_bypass_fault_delay(worker):
    node = worker()
    node.machine.add_errors(5)
    node.start("--fault-delay=3600").wait_for_ready()
    node.machine.add_errors(5, uncorrectable=5)
    node.wait_for_health("false", "uncorrectable-errors", "8")


def test_repartition_reset_and_driver_reload_keep_node_healthy(worker):
    node = worker()
    labeller = node.start("--fault-delay=3600").wait_for_ready()
    node.machine.change(2, compute="CPX", nodes=3)
    labeller.wait_for_log("holding labels")
    node.machine.repartition("CPX")
    node.machine.make_unreachable(1)
    labeller.wait_until(lambda: "gpu-unreachable" in node.annotations[INVENTORY_ANNOTATION])
    node.machine.repair(1)
    node.machine.unload_driver()
    labeller.wait_for_log("no driver is bound")
    node.machine.load_driver()
    labeller.wait_until(
        lambda: node.labels["amd.com/gpu.count"] == "64" and not labeller.get_metric("holding")
    )
    assert (node.health, "healthy: true ->" in labeller.log) == (HEALTHY, False)


def test_blocked_ras_read_delays_no_label_probe_or_shutdown(worker):
    node = worker()
    node.machine.add_errors(0)
    counts = node.machine.pci(0) / "ras/umc_err_count"
    counts.unlink()
    os.mkfifo(counts)
    labeller = node.start().wait_for_ready()
    assert (node.labels, node.health) == (load_expected_labels("mi300x"), HEALTHY)
    node.machine.lose(7)
    node.wait_for_health("false", "gpu-missing", "8")
    assert (labeller.get("/healthz")[0], labeller.stop()) == (200, 0)


def test_overstated_node_template_labels_are_corrected(worker):
    template = {
        "count": "8",
        "physical-count": "8",
        "expected-count": "8",
        "healthy": "true",
        "memory": "1000",
    }
    node = worker(labels={f"amd.com/gpu.{kind}": value for kind, value in template.items()})
    node.machine.lose(0)
    labeller = node.start().wait_for_ready()
    assert [node.labels[f"amd.com/gpu.{kind}"] for kind in ("count", "physical-count", "memory")] == [
        "7",
        "7",
        "1000",
    ]
    assert (node.health, labeller.get_metric("conflicts")) == (("false", "gpu-missing", "8"), 1)


def test_grace_period_expires_despite_restarts(worker):
    node = worker()
    node.run("--once")
    node.machine.change(0, driver="")
    counts = []
    while "7" not in counts and len(counts) < 20:
        labeller = node.start("--grace=5").wait_for_ready()
        counts.append(node.labels["amd.com/gpu.count"])
        time.sleep(1)
        labeller.stop()
    assert (counts[0], counts[-1]) == ("8", "7")


def test_label_ownership_survives_removal_of_both_annotations(worker):
    node = worker("mi300x-cpx")
    node.run("--once")
    node.annotate({OWNED_ANNOTATION: None, INVENTORY_ANNOTATION: None})
    node.machine.load_sample("mi300x")
    node.run("--once")
    assert node.labels == load_expected_labels("mi300x")


def test_labels_are_written_when_annotation_exceeds_size_limit(worker):
    node = worker()
    node.annotate({"padding": "x" * (262144 - 1000)})
    labeller = node.start()
    node.wait_for_labels(load_expected_labels("mi300x"))
    labeller.wait_until(lambda: "Too long" in labeller.get("/readyz")[1])


def test_labels_removed_by_gpu_operator_are_not_restored_before_shutdown(worker, cluster):
    node = worker(account=cluster.add_account(UPDATE_VERBS))
    labeller = node.start("-vram", "-family", "-device-id").wait_for_ready()
    node.set_labels(dict.fromkeys(node.labels), manager="manager")
    labeller.wait_until(lambda: labeller.get("/readyz")[0] == 503)
    assert (labeller.stop(), node.labels) == (0, {})


def set_condition(node, condition):
    path, kind = f"{NODES}/{node.name}/status?fieldManager=other", "application/strategic-merge-patch+json"
    node.cluster.call("PATCH", path, {"status": {"conditions": [condition]}}, content_type=kind)


def test_condition_follows_health_and_is_repaired_and_pruned(worker, condition_account):
    node = worker(account=condition_account)
    set_condition(node, READY)
    labeller = node.start("--condition").wait_for_ready()

    def wait_for_condition(status, reason):
        labeller.wait_until(lambda: node.conditions.get("AMDGPUHealthy", {}).get("reason") == reason)
        assert node.conditions["AMDGPUHealthy"]["status"] == status

    wait_for_condition("True", "Healthy")
    node.machine.lose(3)
    wait_for_condition("False", "gpu-missing")
    assert "0000:65:00.0" in node.conditions["AMDGPUHealthy"]["message"]
    for edit in ({"status": "True", "reason": "Edited"}, {"$patch": "delete"}):
        set_condition(node, {"type": "AMDGPUHealthy"} | edit)
        wait_for_condition("False", "gpu-missing")

    labeller.stop()
    version = node.cluster.get_resource_version(node.name)
    labeller = node.start("--condition").wait_for_ready()
    assert (labeller.stop(), node.cluster.get_resource_version(node.name)) == (0, version)
    assert node.run("--prune").returncode == 0
    assert (list(node.conditions), node.cluster.get_labels(node.name), node.annotations) == (
        ["Ready"],
        {},
        {},
    )


def test_condition_is_absent_without_gpus_and_removed_when_disabled(worker, condition_account):
    cpu_node, node = (worker(name, account=condition_account) for name in ("cpu-only", "radeon"))
    for entry in (cpu_node, node):
        assert entry.run("--once", "--condition").returncode == 0
    assert (cpu_node.conditions, list(node.conditions)) == ({}, ["AMDGPUHealthy"])
    node.run("--once")
    assert node.conditions == {}


def add_ten_managers(node):
    """Make the server merge the oldest managedFields entries, including the labeller's."""
    time.sleep(1.1)  # managedFields timestamps have a resolution of one second
    for number in range(10):
        node.set_labels({f"other-{number}": "x"}, f"manager-{number}")


def clear_managed_fields(node):
    node.cluster.patch_node(node.name, {"metadata": {"managedFields": [{}]}})


@pytest.mark.parametrize("remove_manager_entry", [add_ten_managers, clear_managed_fields])
@pytest.mark.parametrize("edit", [{"$patch": "delete"}, {"status": "False", "reason": "Other"}])
def test_condition_is_repaired_without_managed_fields_entry(
    worker, condition_account, remove_manager_entry, edit
):
    node = worker(account=condition_account)
    labeller = node.start("--condition").wait_for_ready()
    remove_manager_entry(node)
    time.sleep(0.5)  # let the labeller process that event first
    set_condition(node, {"type": "AMDGPUHealthy"} | edit)
    labeller.wait_until(lambda: node.conditions.get("AMDGPUHealthy", {}).get("reason") == "Healthy")


def test_upgrade_that_disables_condition_keeps_permission_to_remove_it(worker, cluster):
    account = cluster.install_chart("nodeCondition.enabled=true")
    node = worker(account=account)
    assert node.run("--once", "--condition").returncode == 0
    add_ten_managers(node)

    def upgrade():
        cluster.run(
            "helm", "upgrade", account, CHART, "-n", "kube-system", "--set=nodeCondition.enabled=false"
        )
        role = cluster.call("GET", f"/apis/rbac.authorization.k8s.io/v1/clusterroles/{account}")
        return [rule["resources"] for rule in role["rules"]]

    assert upgrade() == [["nodes"], ["nodes/status"]]
    assert (node.run("--once").returncode, node.conditions) == (0, {})
    assert upgrade() == [["nodes"]]


def test_documented_command_removes_only_the_condition(worker, condition_account, cluster):
    node = worker(account=condition_account)
    set_condition(node, READY)
    assert node.run("--once", "--condition").returncode == 0
    [command] = re.findall(r"^kubectl patch .*\n.*", (REPOSITORY / "docs/install.md").read_text(), re.M)
    cluster.run(*shlex.split(command.replace("\\\n", "").replace("$NODE", node.name)))
    assert (list(node.conditions), node.health) == (["Ready"], HEALTHY)


def test_missing_status_permission_does_not_block_labels(worker):
    node = worker()
    labeller = node.start("--condition")
    labeller.wait_until(lambda: "nodeCondition" in labeller.get("/readyz")[1])
    assert (node.labels, node.health) == (load_expected_labels("mi300x"), HEALTHY)


def test_unremovable_condition_is_logged_once(worker, cluster):
    node = worker()
    body = {"status": {"conditions": [{"type": "AMDGPUHealthy", "status": "False"}]}}
    cluster.call("PATCH", f"{NODES}/{node.name}/status?fieldManager={FIELD_MANAGER}", body)
    labeller = node.start().wait_for_ready()
    node.set_labels({"amd.com/gpu.vram": None})
    node.wait_for_labels(load_expected_labels("mi300x"))
    assert labeller.log.count("the condition AMDGPUHealthy is stale") == 1


def test_rejected_annotation_is_omitted_from_next_patch(worker):
    node = worker()
    node.proxy.inject_fault("PATCH", Response(422, b'{"message": "an older policy"}'))
    result = node.run("--once")
    assert (result.returncode, "an older policy" in result.stderr) == (1, True)
    assert INVENTORY_ANNOTATION not in json.loads(node.proxy.writes[-1].body)["metadata"]["annotations"]
    assert node.labels == load_expected_labels("mi300x")
