"""An unresponsive admission webhook, which the API server ignores after its timeout."""

import base64
import socket

import pytest

from tools.samples import load_expected_labels
from tools.waiting import wait_until

WEBHOOKS = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"


@pytest.fixture
def node(worker, cluster):
    node = worker(labels={"hooked": "yes"})
    # Bypass the proxy, which would hide the labeller's disconnect from the server.
    node.kubeconfig = cluster.plane.write_kubeconfig(node.token)
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["nodes"]}
    with socket.create_server(("127.0.0.1", 0)) as unresponsive_server:
        webhook = {
            "name": "silent.example.com",
            "failurePolicy": "Ignore",
            "timeoutSeconds": 8,
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
            "objectSelector": {"matchLabels": {"hooked": "yes"}},
            "rules": [rule],
            "clientConfig": {
                "url": f"https://127.0.0.1:{unresponsive_server.getsockname()[1]}/",
                "caBundle": base64.b64encode(cluster.plane.ca_file.read_bytes()).decode(),
            },
        }
        cluster.call("POST", WEBHOOKS, {"metadata": {"name": node.name}, "webhooks": [webhook]})
        wait_until(lambda: is_slow(cluster, node))
        yield node
        cluster.call("DELETE", f"{WEBHOOKS}/{node.name}")


def is_slow(cluster, node):
    arguments = ("label", "node", node.name, "a=b", "--dry-run=server", "--request-timeout=1s")
    return cluster.run("kubectl", *arguments, check=False).returncode != 0


def test_daemon_increases_write_timeout_on_retry(node):
    # The condition patch is denied immediately, which must not count as a fast write.
    labeller = node.start("--condition")
    node.wait_for_labels(load_expected_labels("mi300x") | {"hooked": "yes"})
    assert "timed out after" in labeller.log
    assert "can't reach" not in labeller.log


def test_once_waits_for_webhook_timeout(node):
    assert node.run("--once").returncode == 0
    assert node.labels == load_expected_labels("mi300x") | {"hooked": "yes"}
