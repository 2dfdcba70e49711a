import json

import pytest

from tests.cluster.proxy import NO_RESPONSE, Response, make_watch_error
from tools.cluster import NODES
from tools.samples import load_expected_labels

EXPECTED_LABELS = load_expected_labels("mi300x")


def test_labeller_recovers_from_server_outage_at_startup_and_later(worker, isolated_cluster):
    isolated_cluster.install()
    node = worker(cluster=isolated_cluster)
    isolated_cluster.plane.kill_api_server()
    labeller = node.start(f"--kubeconfig={isolated_cluster.plane.write_kubeconfig(node.token)}")
    labeller.wait_until(lambda: "can't reach" in labeller.get("/readyz")[1])
    assert labeller.get("/healthz")[0] == 200
    isolated_cluster.plane.start_api_server()
    node.wait_for_labels(EXPECTED_LABELS)

    isolated_cluster.plane.kill_api_server()
    node.machine.load_sample("mi300x-cpx")
    labeller.wait_until(lambda: labeller.get_metric("out_of_step_seconds") > 2)
    isolated_cluster.plane.start_api_server()
    node.wait_for_labels(load_expected_labels("mi300x-cpx"))
    assert labeller.wait_for_ready().get_metric("out_of_step_seconds") == 0


@pytest.mark.parametrize(
    ("verb", "response"),
    [
        ("WATCH", make_watch_error(410)),
        ("WATCH", make_watch_error(500)),
        ("WATCH", Response(410)),
        ("WATCH", Response(503, b"<html>upstream down</html>")),
        ("WATCH", Response(200, b"\n<html>\n")),
        ("WATCH", Response(401)),
        ("WATCH", NO_RESPONSE),
        ("PATCH", Response(409)),
        ("PATCH", Response(500)),
        ("PATCH", Response(502, b"Bad Gateway")),
        ("PATCH", Response(200, b"[]")),
        ("PATCH", Response(401)),
        ("PATCH", NO_RESPONSE),
    ],
)
def test_transient_fault_is_retried(worker, verb, response):
    node = worker()
    node.proxy.inject_fault(verb, response, times=1 if response is NO_RESPONSE else 2)
    labeller = node.start().wait_for_ready()
    assert node.labels == EXPECTED_LABELS
    assert len(node.proxy.get_requests(verb)) > 1
    assert "Traceback" not in labeller.log


@pytest.mark.parametrize("verb", ["WATCH", "PATCH"])
def test_retry_after_is_obeyed(worker, verb):
    node = worker()
    node.proxy.inject_fault(verb, Response(429, headers=[("Retry-After", "2")]))
    node.start().wait_for_ready()
    rejected, retried, *_ = node.proxy.get_requests(verb)
    assert retried.timestamp - rejected.timestamp >= 2


def test_once_retries_transient_fault(worker):
    node = worker()
    node.proxy.inject_fault("WATCH", Response(503))
    node.proxy.inject_fault("PATCH", Response(500))
    assert node.run("--once").returncode == 0
    assert node.labels == EXPECTED_LABELS


def test_stalled_watch_is_reopened(worker):
    node = worker()
    labeller = node.start("--watch-timeout=3").wait_for_ready()
    node.proxy.freeze()
    node.set_labels({"amd.com/gpu.vram": None})
    node.wait_for_labels(EXPECTED_LABELS)
    assert "timed out after" in labeller.log


def test_write_detects_stalled_watch_before_its_timeout(worker):
    node = worker()
    node.start("--watch-timeout=3600").wait_for_ready()
    node.proxy.freeze()
    node.machine.load_sample("radeon")
    node.wait_for_labels(load_expected_labels("radeon"))
    node.set_labels({"amd.com/gpu.vram": None})
    node.wait_for_labels(load_expected_labels("radeon"))


def test_watch_renewal_causes_no_write_log_or_error(worker):
    node = worker()
    labeller = node.start("--watch-timeout=2").wait_for_ready()
    before = len(node.proxy.writes), labeller.log
    labeller.wait_until(lambda: len(node.proxy.get_requests("WATCH")) == 3)
    assert (len(node.proxy.writes), labeller.log, labeller.get_metric("errors_total")) == (*before, 0)


def test_rotated_token_is_reloaded(worker, cluster):
    node = worker()
    token_file = node.kubeconfig.with_suffix(".token")
    token_file.write_text(node.token + "\n")
    settings = json.loads(node.kubeconfig.read_text())
    settings["users"][0]["user"] = {"tokenFile": str(token_file)}
    node.kubeconfig.write_text(json.dumps(settings))
    labeller = node.start().wait_for_ready()

    cluster.call(
        "DELETE",
        f"/api/v1/namespaces/kube-system/pods?fieldSelector=spec.nodeName={node.name}&gracePeriodSeconds=0",
    )
    labeller.wait_until(lambda: cluster.request("GET", NODES, token=node.token).status == 401)
    token_file.write_text(cluster.create_pod_token(node.name))
    node.set_labels({"amd.com/gpu.vram": None})
    node.wait_for_labels(EXPECTED_LABELS)


def test_denied_requests_are_reported_until_permissions_are_granted(worker, cluster):
    account = cluster.add_account([])
    node = worker(account=account)
    labeller = node.start()
    labeller.wait_for_log("error the API server refused the watch (403)")
    cluster.grant(account, ["watch"])
    labeller.wait_for_log("error the API server refused the patch (403)")
    labeller.wait_until(lambda: "refused the patch (403)" in labeller.get("/readyz")[1])
    assert [labeller.get(path)[0] for path in ("/healthz", "/readyz")] == [200, 503]
    assert labeller.get_metric("errors_total") >= 2
    cluster.grant(account, ["patch"])
    labeller.wait_for_ready()
    assert node.labels == EXPECTED_LABELS


def test_node_is_labelled_after_late_creation_and_recreation(worker, cluster):
    node = worker(registered=False)
    labeller = node.start()
    labeller.wait_until(lambda: "doesn't exist" in labeller.get("/readyz")[1])
    for _ in range(2):
        cluster.add_node(node.name)
        node.wait_for_labels(EXPECTED_LABELS)
        cluster.delete_node(node.name)
    assert labeller.get_metric("repairs_total") == 0


@pytest.mark.parametrize("response", [make_watch_error(410), Response(200, b"\n")])
def test_watch_without_events_is_reported(worker, response):
    node = worker()
    labeller = node.start().wait_for_ready()
    node.proxy.inject_fault("WATCH", response, times=1000)
    node.proxy.close_connections()
    labeller.wait_until(lambda: "the watch" in labeller.get("/readyz")[1])
    result = node.run("--once")
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)


def test_write_without_effect_is_a_failure(worker, cluster):
    node = worker()
    node.proxy.inject_fault("PATCH", Response(200, json.dumps(cluster.get_node(node.name)).encode()), times=2)
    result = node.run("--once")
    assert (result.returncode, result.stderr.count("mutating webhook")) == (1, 1)
    node.start().wait_for_ready()
    assert node.labels == EXPECTED_LABELS


@pytest.mark.parametrize("version", [None, "99999999999"], ids=["the cache lags", "etcd was restored"])
def test_older_resource_version_causes_no_spurious_repair(worker, cluster, version):
    node = worker()
    old = cluster.get_node(node.name)
    node.run("--once")
    new = cluster.get_node(node.name)
    new["metadata"]["resourceVersion"] = version or new["metadata"]["resourceVersion"]
    for event in [new] if version else [new, old]:
        node.proxy.inject_fault(
            "WATCH", Response(200, json.dumps({"type": "ADDED", "object": event}).encode() + b"\n")
        )
    labeller = node.start()
    labeller.wait_until(lambda: any("dryRun" in request.path for request in node.proxy.requests))
    node.set_labels({"amd.com/gpu.vram": None})
    node.wait_for_labels(EXPECTED_LABELS)
    assert len(node.proxy.writes) == 2
