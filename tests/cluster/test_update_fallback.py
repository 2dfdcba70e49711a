"""Under the GPU Operator's role, which has update but no patch."""

import json
import threading

import pytest

from tests.cluster.proxy import Response
from tools.cluster import NODES, UPDATE_VERBS
from tools.samples import load_expected_labels

EXPECTED_LABELS = load_expected_labels("mi300x")


@pytest.fixture
def node(worker, cluster):
    return worker(account=cluster.add_account(UPDATE_VERBS))


def test_labelling_repair_and_prune_work_with_update(node, cluster):
    spec = cluster.patch_node(node.name, {"spec": {"taints": [{"key": "k", "effect": "NoSchedule"}]}})["spec"]
    labeller = node.start().wait_for_ready()
    node.set_labels({"amd.com/gpu.vram": "1G", "zone": "a"})
    node.wait_for_labels(EXPECTED_LABELS | {"zone": "a"})
    first_verb, *updates = [request.verb for request in node.proxy.writes]
    assert (first_verb, set(updates)) == ("PATCH", {"PUT"})
    assert " error " not in labeller.log

    labeller.stop()
    assert node.run("--prune").returncode == 0
    assert node.labels == {"zone": "a"}
    assert cluster.get_node(node.name)["spec"] == spec


def test_update_preserves_unknown_fields(node):
    node.proxy.rewrite = lambda node_object: (
        node_object | {"spec": node_object["spec"] | {"fromTheFuture": {"a": [1]}}}
    )
    assert node.run("--once").returncode == 0
    assert json.loads(node.proxy.get_requests("PUT")[0].body)["spec"]["fromTheFuture"] == {"a": [1]}


def test_conflict_retry_preserves_concurrent_changes(node):
    for number in range(3):
        node.proxy.inject_fault("PUT", lambda key=f"other-{number}": node.set_labels({key: "kept"}))
    assert node.run("--once").returncode == 0
    assert node.labels == EXPECTED_LABELS | {"other-0": "kept", "other-1": "kept", "other-2": "kept"}


def test_update_succeeds_during_frequent_status_updates(node, cluster):
    done, heartbeats = threading.Event(), []

    def report_status():
        while not done.wait(0.02):
            heartbeats.append(str(len(heartbeats)))
            cluster.call(
                "PATCH", f"{NODES}/{node.name}/status", {"status": {"capacity": {"pods": heartbeats[-1]}}}
            )

    kubelet = threading.Thread(target=report_status)
    kubelet.start()
    try:
        node.start()
        node.wait_for_labels(EXPECTED_LABELS)
    finally:
        done.set()
        kubelet.join()
    assert cluster.get_node(node.name)["status"]["capacity"] == {"pods": heartbeats[-1]}


def test_patch_is_retried_after_denied_update(worker):
    node = worker()
    node.proxy.inject_fault("PATCH", Response(403))
    node.start().wait_for_ready()
    assert [request.verb for request in node.proxy.requests][1:4] == ["PATCH", "GET", "PATCH"]


def test_denied_update_reports_server_message(node):
    node.proxy.inject_fault("PUT", Response(403, b'{"message": "the site forbids it"}'))
    assert "the site forbids it" in node.run("--once").stderr
