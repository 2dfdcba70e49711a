"""Reboots, the history and acknowledgements, with the shipped role and policy."""

import json

from labeller.labels.definitions import ACKNOWLEDGED_ANNOTATION, HISTORY_ANNOTATION, INVENTORY_ANNOTATION
from tools.cluster import NODES
from tools.process import get_hardware_flags, run_labeller
from tools.sample_fleet import run_kubectl
from tools.samples import parse_labels

HEALTHY = ("true", None, "8")
ADDRESS = "0000:65:00.0"


def run_plugin(node, *arguments):
    return run_kubectl("amdgpu", *arguments, KUBECONFIG=node.cluster.plane.admin_kubeconfig)


def list_episodes(node):
    rows = json.loads(run_plugin(node, "history", "-o", "json").stdout)
    return [(row["address"], row["serial_number"], row["code"]) for row in rows if row["node"] == node.name]


def fail_three_times(machine, label_once):
    for _ in range(3):
        machine.add_errors(3, uncorrectable=1)
        label_once()
        machine.reboot()
        label_once()


def test_recurring_fault_is_listed_acknowledged_and_pruned(worker):
    node = worker()
    serial = (node.machine.pci(3) / "serial_number").read_text().strip()
    fail_three_times(node.machine, lambda: node.run("--once"))
    labeller = node.start().wait_for_ready()
    assert node.health == ("false", "recurring-fault", "8")
    assert list_episodes(node) == [(ADDRESS, serial, "uncorrectable-errors")] * 3
    samples = {sample.name.removeprefix("amdgpu_labeller_"): sample for sample in labeller.get_samples()}
    gpu = {"address": ADDRESS, "serial_number": serial}
    assert samples["gpu_findings"].labels == gpu | {"code": "recurring-fault", "severity": "error"}
    assert samples["gpu_last_error_timestamp_seconds"].labels == gpu | {"code": "uncorrectable-errors"}

    result = run_plugin(node, "acknowledge", "no-such-node", f"node/{node.name}")
    assert (result.returncode, result.stdout) == (1, f"node/{node.name} acknowledged\n")
    assert "use the name that `kubectl get nodes` shows" in result.stderr
    node.wait_for_health(*HEALTHY)
    assert len(list_episodes(node)) == 3
    labeller.stop()

    result = node.run("--prune")
    assert (result.returncode, list(node.annotations)) == (0, [ACKNOWLEDGED_ANNOTATION])
    assert "only an admin can remove" in result.stderr
    admin_flags = f"--node-name={node.name}", f"--kubeconfig={node.cluster.plane.admin_kubeconfig}"
    assert (run_labeller("--prune", *admin_flags).returncode, node.annotations) == (0, {})


def test_acknowledge_needs_names_and_reports_take_none(worker):
    node = worker()
    for arguments in (["acknowledge"], ["acknowledge", "-l", "a=b", node.name], ["history", node.name]):
        assert run_plugin(node, *arguments).returncode == 2
    assert node.annotations == {}


def test_no_serials_removes_them_from_the_history(worker):
    node = worker()
    node.run("--once")
    node.machine.lose(3)
    node.run("--once")
    assert "SN" in node.annotations[HISTORY_ANNOTATION]
    node.run("--once", "--no-serials")
    assert ("SN" in str(node.annotations), list_episodes(node)) == (False, [(ADDRESS, None, "gpu-missing")])


def test_policy_of_an_earlier_release_refuses_only_the_history(worker, cluster):
    node = worker(account=(account := cluster.install_chart()))
    path = f"/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies/{account}"
    policy = json.dumps(cluster.call("GET", path)).replace(HISTORY_ANNOTATION, "example.com/unused")
    cluster.call("PUT", path, json.loads(policy))
    labeller = node.start().wait_for_ready()
    patch, url = {"metadata": {"annotations": {HISTORY_ANNOTATION: "x"}}}, f"{NODES}/{node.name}?dryRun=All"
    labeller.wait_until(lambda: cluster.request("PATCH", url, patch, token=node.token).status != 200)
    node.machine.lose(3)
    node.wait_for_health("false", "gpu-missing", "8")
    assert "gpu-missing" in node.annotations[INVENTORY_ANNOTATION]
    labeller.wait_until(lambda: "only its own annotations" in labeller.get("/readyz")[1])


def test_node_that_registers_again_keeps_its_fault_and_history(worker, cluster):
    node = worker()
    node.start().wait_for_ready()
    node.machine.lose(3)
    node.wait_for_health("false", "gpu-missing", "8")
    history = node.annotations[HISTORY_ANNOTATION]
    cluster.delete_node(node.name)
    cluster.add_node(node.name)
    node.wait_for_health("false", "gpu-missing", "8")
    assert node.annotations[HISTORY_ANNOTATION] == history


def test_reboot_into_a_narrow_link_withdraws_the_label_and_the_condition(worker, condition_account):
    node = worker(account=condition_account)
    node.run("--once", "--condition")
    node.machine.reboot()
    node.machine.change(3, link_width=4)
    node.start("--condition", "--fault-delay=3600").wait_for_ready()
    assert (node.health, node.conditions["AMDGPUHealthy"]["status"]) == ((None, None, "8"), "Unknown")


def test_feature_file_has_the_history_and_the_acknowledgement_beside_it(machine, tmp_path):
    hardware, path = machine("mi300x"), tmp_path / "features.d/amdgpu"
    path.parent.mkdir()

    def label_once(*arguments):
        run_labeller("--once", f"--output-file={path}", *get_hardware_flags(hardware), *arguments)
        return parse_labels(path.read_text()).get("amd.com/gpu.fault") if path.exists() else None

    fail_three_times(hardware, label_once)
    assert label_once() == "recurring-fault"
    path.with_name(".amdgpu.acknowledged").write_text("2100-01-01T00:00:00Z\r\n")
    assert (label_once(), path.with_name(".amdgpu.history").read_text().count("first_seen")) == (None, 3)
    hardware.load_sample("radeon")
    assert (label_once(), "first_seen" in path.with_name(".amdgpu.history").read_text()) == (None, False)
    label_once("--prune")
    assert list(path.parent.iterdir()) == []
