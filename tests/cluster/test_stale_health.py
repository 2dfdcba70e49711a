"""`kubectl amdgpu` calls no node healthy that nothing is watching."""

import json

import pytest

from tools.cluster import NODES
from tools.process import Labeller
from tools.sample_fleet import run_kubectl

INVENTORY = "amd.com/gpu-labeller.inventory"
PODS = "/api/v1/namespaces/kube-system/pods"


def run_report(node, *arguments, kubeconfig=None):
    node.set_labels({"report": node.name})
    kubeconfig = kubeconfig or node.cluster.plane.admin_kubeconfig
    return run_kubectl("amdgpu", *arguments, f"-lreport={node.name}", "-ojson", KUBECONFIG=kubeconfig)


def get_health_and_codes(node):
    [row] = json.loads(run_report(node, "nodes").stdout)
    findings = json.loads(run_report(node, "check").stdout)["findings"]
    return row["health"], [finding["code"] for finding in findings if finding["code"] != "hive-incomplete"]


def delete_pods(node):
    node.cluster.call("DELETE", f"{PODS}?fieldSelector=spec.nodeName={node.name}&gracePeriodSeconds=0")


def test_node_is_unknown_unless_a_labeller_pod_runs_there(worker, cluster):
    node = worker("radeon")
    assert node.run("--once").returncode == 0
    delete_pods(node)
    cluster.add_labeller_pod(cluster.add_node())
    assert get_health_and_codes(node) == ("unknown", ["labeller-gone"])
    assert [row["health"] for row in json.loads(run_report(node, "gpus").stdout)] == ["unknown"]
    assert [run_report(node, "check", *options).returncode for options in ([], ["--strict"])] == [0, 1]

    pod = cluster.add_labeller_pod(node.name)
    assert get_health_and_codes(node) == ("healthy", [])
    assert run_report(node, "check", "--strict").returncode == 0
    for state in ({"running": {}}, {"waiting": {"reason": "CrashLoopBackOff"}}):
        cluster.set_container_state(pod, state)
        assert get_health_and_codes(node) == ("unknown", ["labeller-gone"])


def test_node_that_is_not_ready_is_unknown(worker, cluster):
    node = worker("radeon")
    assert node.run("--once").returncode == 0
    for status, expected in {"Unknown": ("unknown", ["node-not-ready"]), "True": ("healthy", [])}.items():
        conditions = [{"type": "Ready", "status": status}]
        cluster.call("PATCH", f"{NODES}/{node.name}/status", {"status": {"conditions": conditions}})
        assert get_health_and_codes(node) == expected


def test_user_who_cannot_list_pods_gets_one_warning_and_the_report(worker, cluster):
    node = worker("radeon")
    assert node.run("--once").returncode == 0
    kubeconfig = cluster.plane.write_kubeconfig(cluster.create_unbound_token(cluster.add_account(["list"])))
    result = run_report(node, "summary", kubeconfig=kubeconfig)
    assert (result.returncode, json.loads(result.stdout)["gpus"]) == (0, 1)
    [warning] = result.stderr.splitlines()
    assert warning.startswith("Warning: you may not list pods in kube-system")
    assert run_report(node, "check", "--strict", kubeconfig=kubeconfig).returncode == 1


def test_annotation_of_another_node_is_treated_as_absent(worker, cluster):
    node, copy = worker(), worker()
    assert node.run("--once").returncode == 0
    copy.annotate(node.annotations)
    copy.set_labels(cluster.get_labels(node.name))
    assert get_health_and_codes(copy) == ("unknown", ["labels-only"])
    assert {row["serial_number"] for row in json.loads(run_report(copy, "gpus").stdout)} == {None}


@pytest.mark.parametrize(
    ("before", "after", "stale"),
    [([], ["--observe"], "amd.com/gpu.healthy=true"), (["--condition"], [], "AMDGPUHealthy=True")],
    ids=["labels", "condition"],
)
def test_output_that_is_no_longer_maintained_is_reported_as_stale(
    worker, cluster, condition_account, before, after, stale
):
    node = worker()
    kubeconfig = cluster.write_pod_kubeconfig(node.name, condition_account)
    assert node.run("--once", f"--kubeconfig={kubeconfig}", *before).returncode == 0
    assert node.run("--once", *after).returncode == 0
    assert get_health_and_codes(node) == ("healthy", [])
    node.machine.lose(3)
    assert node.run("--once", *after).returncode == 0
    assert get_health_and_codes(node) == ("unhealthy", ["gpu-missing", "stale-labels"])
    assert stale in run_report(node, "check").stdout


def test_observer_takes_over_from_a_labeller_that_is_removed(worker):
    node = worker()
    with Labeller(*node.arguments) as labelling:
        labelling.wait_for_ready()
        observing = node.start("--observe").wait_for_ready()
        labelling.wait_until(lambda: labelling.get_metric("repairs_total") == 1)
    node.machine.lose(3)
    observing.wait_until(lambda: "observed" in json.loads(node.annotations[INVENTORY]))
    assert get_health_and_codes(node) == ("unhealthy", ["gpu-missing", "stale-labels"])
