"""Logs, endpoints and pruning."""

import contextlib
import json
import socket

from labeller.monitoring.endpoints import MAX_CONNECTIONS
from tools.process import omit_health_labels, run_labeller
from tools.samples import load_description, load_expected_labels

MANUAL_LABELS = {"amd.com/gpu.memory": "192GB", "amd.com/gpu.rack": "r7"}


def test_json_log_has_old_and_new_value_of_each_change(worker):
    node = worker(labels={"amd.com/gpu.vram": "64G"})
    record = json.loads(node.run("--once", "--log-format=json").stderr)
    assert record["level"] == "info"
    assert record["changes"]["amd.com/gpu.vram"] == {"old": "64G", "new": "192G"}
    assert omit_health_labels(record["changes"]).keys() == load_expected_labels("mi300x").keys()


def test_metrics_count_gpus_by_model_and_escape_names(worker):
    description = load_description("desktop")
    description["gpu"][1]["board_name"] = 'x"} 9\nfake{a="\\'
    labeller = worker(description).start().wait_for_ready()
    gpus = {
        sample.labels["model"]: sample.value for sample in labeller.get_samples() if "model" in sample.labels
    }
    assert gpus == {"RX7900XTX": 1, 'x"} 9\\nfake{a="\\': 1}
    counts = [labeller.get_metric(name) for name in ("writes_total", "repairs_total", "errors_total")]
    assert counts == [labeller.log.count(" updated "), 0, 0]
    assert labeller.get("/other")[0] == 404


def test_idle_and_malformed_connections_do_not_block_probes(worker):
    labeller = worker().start().wait_for_ready()
    logged = labeller.log
    with contextlib.ExitStack() as stack:
        for number in range(3 * MAX_CONNECTIONS):
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", labeller.port)))
            connection.sendall(b"\xff\x00 junk\r\n\r\n" if number % 8 == 0 else b"GET /hea")
        assert labeller.get("/healthz") == (200, "ok\n")
    assert labeller.log == logged


def test_prune_removes_owned_labels_and_keeps_manual_and_excluded_ones(worker):
    node = worker(labels=MANUAL_LABELS)
    node.run("--once")
    labelled = node.cluster.get_labels(node.name)

    listed = node.run("--prune", "--dry-run").stdout.splitlines()
    assert listed == [f"{key}={value}" for key, value in sorted(labelled.items()) if key not in MANUAL_LABELS]
    assert node.cluster.get_labels(node.name) == labelled

    node.run("--prune", "--exclude=arch")
    assert node.labels == MANUAL_LABELS | {"amd.com/gpu.arch": "gfx942", "amd.com/gpu.arch.gfx942": "8"}
    node.run("--prune")
    assert node.labels == MANUAL_LABELS
    assert "annotations" not in node.cluster.get_node(node.name)["metadata"]


def test_prune_all_nodes_follows_pagination(worker, isolated_cluster):
    isolated_cluster.install()
    for number in range(510):
        isolated_cluster.add_node(f"cpu-{number}")
    nodes = [worker(name, MANUAL_LABELS, cluster=isolated_cluster) for name in ("mi300x", "radeon")]
    for node in nodes:
        node.run("--once")

    denied_result = nodes[0].run("--prune", "--all-nodes")
    assert (denied_result.returncode, denied_result.stderr.count("\n")) == (1, 1)
    assert "admin" in denied_result.stderr

    result = run_labeller("--prune", "--all-nodes", KUBECONFIG=isolated_cluster.plane.admin_kubeconfig)
    assert (result.returncode, result.stderr.count("\n")) == (0, 2)
    assert [node.labels for node in nodes] == [MANUAL_LABELS, MANUAL_LABELS]


def test_pruning_trial_nodes_leaves_other_nodes_unchanged(worker, isolated_cluster):
    isolated_cluster.install()
    go_labels = {"amd.com/gpu.vram": "192G", "beta.amd.com/gpu.vram.192G": "8"}
    go_only, observed, first, second = (
        worker(labels=go_labels | {"pool": pool}, cluster=isolated_cluster) for pool in ("a", "a", "a", "b")
    )
    observed.run("--once", "--observe")
    assert (observed.labels, len(observed.annotations)) == (go_only.labels, 1)
    for node in (first, second):
        node.run("--once")

    def prune(*arguments):
        run_labeller("--prune", "--all-nodes", *arguments, KUBECONFIG=isolated_cluster.plane.admin_kubeconfig)

    prune("--selector", "pool=a")
    assert go_only.labels == observed.labels == go_labels | {"pool": "a"}
    assert (first.labels, observed.annotations, second.health[0]) == ({"pool": "a"}, {}, "true")
    for flags in (["--keep-classic", "-vram"], []):
        prune(*flags)
        assert isolated_cluster.get_labels(second.name) == go_labels | {
            "beta.amd.com/gpu.vram": "192G",
            "pool": "b",
        }
