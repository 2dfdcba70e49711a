"""`kubectl amdgpu capacity`, on Nodes that a real labeller labelled."""

import json

import pytest

from tools.cluster import Cluster
from tools.control_plane import ControlPlane
from tools.process import get_hardware_flags, run_labeller
from tools.sample_fleet import build_machine, run_kubectl

PODS = "/api/v1/namespaces/default/pods"
FIELDS = ("nodes", "devices", "allocatable", "requested", "free", "idle_nodes")


def build_container(name, count, resource="gpu", **fields):
    return {"name": name, "image": "i", "resources": {"limits": {f"amd.com/{resource}": count}}} | fields


@pytest.fixture(scope="module")
def site():
    with ControlPlane() as plane:
        cluster = Cluster(plane)
        cluster.call("POST", "/api/v1/namespaces/default/serviceaccounts", {"metadata": {"name": "default"}})
        machine = build_machine(plane.directory / "machine", "mi300x")

        def label_node(name):
            options = (f"--node-name={name}", f"--kubeconfig={plane.admin_kubeconfig}")
            run_labeller("--once", *options, *get_hardware_flags(machine)).check_returncode()

        def add_node(name, resources=None, ready="True", **fields):
            capacity = {f"amd.com/{key}": value for key, value in (resources or {"gpu": 8}).items()}
            status = {"capacity": capacity, "conditions": [{"type": "Ready", "status": ready}]}
            label_node(cluster.add_node(name, {"name": name}, status=status, **fields))

        def add_pod(node, *containers, phase="Running", **spec):
            pod = {
                "metadata": {"generateName": "job-"},
                "spec": {"nodeName": node, "containers": containers} | spec,
            }
            name = cluster.call("POST", PODS, pod)["metadata"]["name"]
            cluster.call("PATCH", f"{PODS}/{name}/status", {"status": {"phase": phase}})

        for name in ("idle", "busy", "lost"):
            add_node(name)
        add_node("cordoned", spec={"unschedulable": True})
        add_node("down", ready="Unknown")
        machine.repartition("CPX", [0, 1])
        add_node("mixed", {"spx_nps1": 6, "cpx_nps1": 16})
        machine.repartition("SPX")
        machine.lose(3)
        label_node("lost")

        sidecar = build_container("sidecar", 1, restartPolicy="Always")
        add_pod("busy", build_container("a", 1), initContainers=[sidecar, build_container("init", 3)])
        add_pod("busy", build_container("a", 1), build_container("b", 1), phase="Pending")
        for phase in ("Succeeded", "Failed"):
            add_pod("idle", build_container("a", 8), phase=phase)
        add_pod("", build_container("a", 8), phase="Pending")
        claims = [{"name": "gpu", "resourceClaimName": "gpu"}]
        add_pod("mixed", build_container("a", 5, "cpx_nps1"), resourceClaims=claims)
        yield cluster


def run_capacity(site, *arguments, kubeconfig=None):
    return run_kubectl("amdgpu", "capacity", *arguments, KUBECONFIG=kubeconfig or site.plane.admin_kubeconfig)


def get_groups(result):
    return {group["mode"]: [group[name] for name in FIELDS] for group in json.loads(result.stdout)["groups"]}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("idle", {"spx_nps1": [1, 8, 8, 0, 8, 1]}),
        ("busy", {"spx_nps1": [1, 8, 8, 6, 2, 0]}),
        ("lost", {"spx_nps1": [1, 7, 8, 0, 0, 0]}),
        ("cordoned", {"spx_nps1": [1, 8, 8, 0, 0, 0]}),
        ("down", {"spx_nps1": [1, 8, 8, 0, 0, 0]}),
        ("mixed", {"spx_nps1": [1, 6, 6, 0, 6, 0], "cpx_nps1": [1, 16, 16, 5, 11, 0]}),
    ],
)
def test_capacity_of_each_node(site, name, expected):
    assert get_groups(run_capacity(site, f"-lname={name}", "-ojson")) == expected


def test_table_counts_each_node_once_and_warns(site):
    result = run_capacity(site)
    assert result.stdout.splitlines()[-1].split() == ["total", "6", "61", "62", "11", "27", "1"]
    assert "differs from the device count on lost (8 of 7)" in result.stderr
    assert "pods on mixed have DRA claims, which aren't counted" in result.stderr


def test_user_who_cannot_list_pods_gets_the_rest_of_the_report(site):
    kubeconfig = site.plane.write_kubeconfig(site.create_unbound_token(site.add_account(["list"])))
    result = run_capacity(site, "-lname=busy", "-ojson", kubeconfig=kubeconfig)
    assert get_groups(result) == {"spx_nps1": [1, 8, 8, None, None, None]}
    assert result.stderr == "Warning: you may not list pods in all namespaces, so requests are unknown.\n"
