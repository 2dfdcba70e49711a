"""`kubectl amdgpu`, run by the real kubectl on Nodes that real labellers labelled."""

import json
import os
import pty
import subprocess

import pytest

from tests.cluster.proxy import Proxy, Response
from tools.cluster import Cluster
from tools.control_plane import ControlPlane, find_free_port
from tools.process import get_hardware_flags, run_labeller
from tools.programs import find_program
from tools.sample_fleet import build_admin_environment, build_machine, run_kubectl, simulate_go_labeller

INVENTORY = "amd.com/gpu-labeller.inventory"
REPORTS = ("summary", "nodes", "gpus", "check", "capacity", "history", "diff")


@pytest.fixture(scope="module")
def fleet():
    with ControlPlane() as plane:
        cluster = Cluster(plane)

        def label_node(name, machine):
            access_flags = [f"--node-name={name}", f"--kubeconfig={plane.admin_kubeconfig}"]
            assert run_labeller("--once", *access_flags, *get_hardware_flags(machine)).returncode == 0

        outliers = {"odd-driver": {"driver": "6.10.5"}, "odd-vbios": {"vbios": "113-OLD"}}
        for name in ("working", "lost", *outliers):
            machine = build_machine(plane.directory / name, "mi300x", **outliers.get(name, {}))
            label_node(cluster.add_node(name, {"pool": "main"}), machine)
            if name == "lost":
                cluster.missing_serial = (machine.pci(3) / "serial_number").read_text().strip()
                machine.lose(3)
                label_node(name, machine)
        simulate_go_labeller(cluster, cluster.add_node("go-only", {"pool": "main"}), machine)
        cluster.add_node("cpu", {"pool": "cpu"})
        yield cluster


def run_plugin(cluster, *arguments, **environment):
    return run_kubectl("amdgpu", *arguments, **{"KUBECONFIG": cluster.plane.admin_kubeconfig} | environment)


def get_json_report(cluster, *arguments):
    return json.loads(run_plugin(cluster, *arguments, "-o", "json").stdout)


def test_check_reports_outlier_nodes_and_missing_serial(fleet):
    result = run_plugin(fleet, "check", "-l", "pool=main")
    rows = [line.split(None, 3) for line in result.stdout.partition("\n\n")[0].splitlines()[1:]]
    assert (result.returncode, result.stderr) == (1, "")
    assert [row[:3] for row in rows if row[1] != "hive-incomplete"] == [
        ["error", "gpu-missing", "lost"],
        ["warning", "odd-driver", "odd-driver"],
        ["warning", "odd-vbios", "odd-vbios"],
        ["warning", "labels-only", "go-only"],
    ]
    assert fleet.missing_serial in rows[0][3]
    assert run_plugin(fleet, "check", "-l=pool=main", "--ignore", "gpu-missing").returncode == 0
    assert run_plugin(fleet, "check", "-l=pool=main", "--ignore=gpu-missing", "--strict").returncode == 1


def test_reports_are_consistent(fleet):
    summary, nodes, gpus = (get_json_report(fleet, report, "-lpool=main") for report in REPORTS[:3])
    assert [summary[key] for key in ("nodes", "gpus", "unhealthy", "unknown")] == [5, 39, 1, 1]
    assert [(row["node"], row["gpus"]) for row in nodes[:3]] == [
        ("lost", 7),
        ("go-only", 8),
        ("odd-driver", 8),
    ]
    assert (len(gpus), gpus[0]["serial_number"], gpus[0]["state"]) == (40, fleet.missing_serial, "missing")
    assert {row["product"] for row in gpus} == {"MI300X"}


def test_plugin_only_lists_metadata_and_retries_after_429(fleet):
    with Proxy(fleet.plane) as proxy:
        kubeconfig = fleet.plane.write_kubeconfig(
            fleet.create_unbound_token(fleet.add_account(["list"])), proxy.url
        )
        proxy.inject_fault("GET", Response(429))
        assert "MI300X" in run_plugin(fleet, "summary", KUBECONFIG=kubeconfig).stdout
    _, request = proxy.requests
    assert request.path.startswith("/api/v1/nodes?labelSelector=&includeObject=Metadata&limit=500")
    assert "as=Table" in request.headers["Accept"]


def test_kubectl_flags_are_accepted_in_any_position(fleet, tmp_path):
    other_kubeconfig = fleet.plane.write_kubeconfig("t", f"https://127.0.0.1:{find_free_port()}")
    other_kubeconfig.write_text(other_kubeconfig.read_text().replace('"test"', '"other"'))
    kubeconfig_list = f"{other_kubeconfig}:{fleet.plane.admin_kubeconfig}"
    assert run_plugin(
        fleet, "--context", "test", "nodes", "-o=csv", KUBECONFIG=kubeconfig_list
    ).stdout.startswith("node,")
    assert run_plugin(
        fleet, "nodes", f"--kubeconfig={fleet.plane.admin_kubeconfig}", KUBECONFIG=other_kubeconfig
    ).stdout
    (tmp_path / ".kube").mkdir()
    (tmp_path / ".kube/config").symlink_to(fleet.plane.admin_kubeconfig)
    assert run_plugin(fleet, "nodes", KUBECONFIG="", HOME=tmp_path).stdout


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ([""], [*REPORTS, "acknowledge", "quarantine", ":4"]),
        (["check", "-o", "j"], ["json", ":4"]),
        (["nodes", "--con"], ["--context", ":4"]),
        (["nodes", "--context", ""], ["test", ":4"]),
        (["nodes", "--kubeconfig", ""], [":0"]),
    ],
)
def test_completion(fleet, words, expected):
    result = run_kubectl("__complete", "amdgpu", *words, KUBECONFIG=fleet.plane.admin_kubeconfig)
    assert result.stdout.split() == expected


def test_each_failure_prints_one_line(fleet):
    def get_error_line(status, *arguments, **environment):
        result = run_plugin(fleet, "check", *arguments, **environment)
        assert (result.returncode, result.stdout, result.stderr.count("\n")) == (status, "", 1), result.stderr
        return result.stderr

    plane = fleet.plane
    unauthorized_kubeconfig = plane.write_kubeconfig(fleet.create_unbound_token(fleet.add_account([])))
    assert "ask for the right to list nodes" in get_error_line(1, KUBECONFIG=unauthorized_kubeconfig)
    assert "can't reach" in get_error_line(
        1, KUBECONFIG=plane.write_kubeconfig("t", f"https://127.0.0.1:{find_free_port()}")
    )
    assert "pass --kubeconfig" in get_error_line(1, KUBECONFIG="")
    assert "no context named 'prod'" in get_error_line(1, "--context=prod")
    assert "check the selector" in get_error_line(1, "-l", "a b")
    assert "No GPU nodes" in get_error_line(1, "-l", "pool=cpu")
    assert get_json_report(fleet, "gpus", "-l", "pool=cpu") == []


@pytest.mark.parametrize(
    ("text", "cause"),
    [("\x1b[2J{", "damaged"), ('{"version": 2}', "from a newer labeller"), ("[" * 200_000, "longer than")],
    ids=["damaged", "newer", "huge"],
)
def test_invalid_annotation_affects_only_its_node(fleet, text, cause):
    labels = fleet.get_labels("working") | {"pool": "bad"}
    name = fleet.add_node(labels=labels, metadata={"annotations": {INVENTORY: text}})
    try:
        result = run_plugin(fleet, "nodes", "-o", "json")
        check_result = run_plugin(fleet, "check")
    finally:
        fleet.delete_node(name)
    rows = {row["node"]: (row["health"], row["gpus"]) for row in json.loads(result.stdout)}
    assert (rows[name], rows["working"]) == (("unknown", 8), ("healthy", 8))
    [warning] = result.stderr.splitlines()
    assert warning.startswith(f"Warning: {name}: the inventory annotation is {cause}")
    assert (check_result.stdout + check_result.stderr).count(cause) == 1


def test_large_list_is_paginated_with_progress_and_ignores_broken_pipe(fleet):
    annotation = fleet.get_node("working")["metadata"]["annotations"][INVENTORY]
    labels = fleet.get_labels("working") | {"pool": "many"}
    for name in (f"many-{number}" for number in range(501)):
        fleet.add_node(
            name, labels, metadata={"annotations": {INVENTORY: annotation.replace("working", name)}}
        )
    command = [find_program("kubectl"), "amdgpu", "gpus", "-l", "pool=many"]
    environment = build_admin_environment(KUBECONFIG=fleet.plane.admin_kubeconfig)
    master_fd, slave_fd = pty.openpty()
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=slave_fd) as process:
        assert process.stdout.readline().startswith(b"NODE")
        process.stdout.close()
    os.close(slave_fd)
    assert os.read(master_fd, 4096) == b"\r\x1b[KRead 500 nodes\r\x1b[K"
    os.close(master_fd)
    result = run_plugin(fleet, "summary", "-l", "pool=many", "-ojson")
    assert (json.loads(result.stdout)["gpus"], result.stderr) == (501 * 8, "")
