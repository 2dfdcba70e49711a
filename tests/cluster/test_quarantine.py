"""`kubectl amdgpu quarantine`, and the account of the chart's Deployment."""

import json
import subprocess

import pytest
import urllib3

from labeller.kube.client import ApiClient
from labeller.kube.taints import set_taint_code
from tools.cluster import NODES, Cluster
from tools.control_plane import ControlPlane, find_free_port
from tools.manifests import find_objects, get_pod_spec, render_chart
from tools.process import get_hardware_flags, run_labeller
from tools.sample_fleet import build_admin_environment, build_machine, run_kubectl
from tools.waiting import wait_until

INVENTORY = "amd.com/gpu-labeller.inventory"
TAINT = {"key": "amd.com/gpu-unhealthy", "value": "gpu-missing", "effect": "NoSchedule"}
OTHER_TAINT = {"key": "example.com/reserved", "effect": "PreferNoSchedule"}
STATUS = {"capacity": {"cpu": "8", "pods": "10"}, "conditions": [{"type": "Ready", "status": "True"}]}
PODS = "/api/v1/namespaces/default/pods"


class Site:
    """A cluster with the chart's quarantine account, and the metadata that a labeller wrote in each state."""

    def __init__(self, plane):
        self.cluster = cluster = Cluster(plane)
        self.account = f"{cluster.install_chart('quarantine.enabled=true')}-quarantine"
        cluster.wait_for_policy(self.account)
        self.token = cluster.create_unbound_token(self.account)
        self.kubeconfig = plane.write_kubeconfig(self.token)
        machine, self._metadata = build_machine(plane.directory / "machine", "mi300x"), {}
        options = ("--node-name=template", f"--kubeconfig={plane.admin_kubeconfig}", "--grace=0")
        cluster.add_node("template")
        changes = {"healthy": machine.sync, "no-driver": machine.unload_driver}
        changes["gpu-missing"] = lambda: (machine.load_driver(), machine.lose(3))
        for state, change_machine in changes.items():
            change_machine()
            run_labeller("--once", *options, *get_hardware_flags(machine)).check_returncode()
            self._metadata[state] = cluster.get_node("template")["metadata"]

    def set_state(self, name, state):
        metadata = self._metadata[state]
        annotations = {INVENTORY: metadata["annotations"][INVENTORY].replace("template", name)}
        labels = {"amd.com/gpu.fault": None} | metadata["labels"]
        self.cluster.patch_node(name, {"metadata": {"labels": labels, "annotations": annotations}})

    def add_node(self, state, *taints):
        name = self.cluster.add_node(spec={"taints": taints, "providerID": "test://node"}, status=STATUS)
        self.set_state(name, state)
        return name

    def get_taints(self, name):
        return self.cluster.get_node(name)["spec"].get("taints", [])

    def list_tainted(self):
        nodes = self.cluster.call("GET", NODES)["items"]
        return {node["metadata"]["name"] for node in nodes if TAINT in node["spec"].get("taints", ())}

    def run(self, *arguments):
        return run_kubectl("amdgpu", "quarantine", *arguments, KUBECONFIG=self.kubeconfig)


@pytest.fixture(scope="module")
def _shared_site():
    with ControlPlane() as plane:
        yield Site(plane)


@pytest.fixture
def site(_shared_site):
    _shared_site.cluster.call("DELETE", NODES)
    return _shared_site


def test_pod_without_selector_avoids_the_node_until_it_is_healthy(site):
    cluster, name = site.cluster, site.add_node("gpu-missing", OTHER_TAINT)
    assert "(dry run)" in site.run("--dry-run").stdout
    assert site.get_taints(name) == [OTHER_TAINT]
    result = site.run()
    assert (result.returncode, site.get_taints(name)) == (0, [OTHER_TAINT, TAINT]), result.stderr
    assert site.run().stdout == ""
    events = cluster.run("kubectl", "describe", "node", name).stdout.partition("\nEvents:")[2]
    assert "GPUQuarantined" in events
    assert "the bus has 7 of 8 expected GPUs" in events

    cluster.plane.start_scheduler()
    cluster.call("POST", "/api/v1/namespaces/default/serviceaccounts", {"metadata": {"name": "default"}})
    cluster.call(
        "POST", PODS, {"metadata": {"name": "job"}, "spec": {"containers": [{"name": "c", "image": "i"}]}}
    )
    wait_until(lambda: "untolerated taint" in str(cluster.call("GET", f"{PODS}/job")["status"]))
    site.set_state(name, "healthy")
    assert (site.run().returncode, site.get_taints(name)) == (0, [OTHER_TAINT])
    wait_until(lambda: cluster.call("GET", f"{PODS}/job")["spec"].get("nodeName") == name)


def test_at_most_a_tenth_of_the_gpu_nodes_is_tainted(site):
    for number in range(100):
        site.add_node("gpu-missing" if number < 60 else "healthy")
        site.cluster.add_node()
    result, tainted = site.run(), site.list_tainted()
    assert (result.returncode, len(tainted)) == (1, 10)
    assert "--max-nodes allows 10" in result.stderr
    site.set_state(repaired := tainted.pop(), "healthy")
    site.run()
    assert (len(site.list_tainted() - tainted), repaired in site.list_tainted()) == (1, False)
    assert (site.run("--max-nodes=59").returncode, len(site.list_tainted())) == (0, 59)


def test_missing_driver_has_no_taint_and_unknown_health_keeps_one(site):
    site.add_node("no-driver")
    site.add_node("no-driver", TAINT)
    unknown = site.add_node("healthy", TAINT)
    conditions = [{"type": "Ready", "status": "Unknown"}]
    site.cluster.call("PATCH", f"{NODES}/{unknown}/status", {"status": {"conditions": conditions}})
    assert (site.run("--max-nodes=100%").returncode, site.list_tainted()) == (0, {unknown})


def test_taint_that_another_client_adds_after_the_read_is_kept(site):
    outdated_node = site.cluster.get_node(name := site.add_node("gpu-missing"))
    site.cluster.patch_node(name, {"spec": {"taints": [OTHER_TAINT]}})
    set_taint_code(ApiClient(str(site.kubeconfig)), outdated_node, "gpu-missing", "a test")
    assert site.get_taints(name) == [OTHER_TAINT, TAINT]


@pytest.mark.parametrize(
    "body",
    [
        {"spec": {"taints": [TAINT]}},
        {"spec": {"taints": [OTHER_TAINT, TAINT | {"effect": "NoExecute"}]}},
        {"spec": {"taints": [OTHER_TAINT, TAINT | {"key": "example.com/other"}]}},
        {"spec": {"unschedulable": True}},
        {"metadata": {"labels": {"amd.com/gpu.healthy": "false"}}},
        {"metadata": {"annotations": {INVENTORY: None}}},
        {"metadata": {"finalizers": ["example.com/hold"]}},
        {"metadata": {"managedFields": [{}]}},
    ],
    ids=json.dumps,
)
def test_token_can_change_nothing_but_its_taint(site, body):
    path = f"{NODES}/{site.add_node('healthy', OTHER_TAINT)}"
    assert site.cluster.request("PATCH", path, body, token=site.token).status == 422
    assert site.cluster.request("PATCH", f"{path}/status", body, token=site.token).status == 403


def test_prune_removes_the_taint_even_without_an_annotation(site):
    names = site.add_node("gpu-missing", TAINT, OTHER_TAINT), site.cluster.add_node(spec={"taints": [TAINT]})
    run_labeller("--prune", "--all-nodes", KUBECONFIG=site.cluster.plane.admin_kubeconfig).check_returncode()
    assert list(map(site.get_taints, names)) == [[OTHER_TAINT], []]


def test_deployments_command_follows_the_fleet_and_serves_metrics(site):
    values = f"quarantine.enabled=true,quarantine.intervalSeconds=1,port={(port := find_free_port())}"
    [deployment] = find_objects("Deployment", render_chart("--set", values))
    [container] = deployment["spec"]["template"]["spec"]["containers"]
    names = [site.add_node("healthy") for _ in range(2)]
    environment = build_admin_environment(KUBECONFIG=site.kubeconfig)
    with subprocess.Popen(container["command"] + container["args"], env=environment) as process:
        try:
            for name in names:
                site.set_state(name, "gpu-missing")
            wait_until(lambda: len(site.list_tainted()) == 1)
            url = f"http://127.0.0.1:{port}/metrics"
            wait_until(lambda: b"amdgpu_quarantine_excess_nodes 1.0" in urllib3.request("GET", url).data)
            for name in names:
                site.set_state(name, "healthy")
            wait_until(lambda: not site.list_tainted())
        finally:
            process.terminate()


def test_labeller_tolerates_the_taint_whatever_its_other_tolerations():
    pod = get_pod_spec(render_chart("--set=quarantine.enabled=true,tolerations[0].key=example.com/gpu"))
    assert [toleration["key"] for toleration in pod["tolerations"]] == ["example.com/gpu", TAINT["key"]]


@pytest.mark.parametrize("arguments", [["--max-nodes=101%"], ["--max-nodes=-1"], ["--metrics-port=8080"]])
def test_invalid_option_is_refused(site, arguments):
    assert site.run(*arguments).returncode == 2
