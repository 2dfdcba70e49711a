"""The documented example pods under a real kube-scheduler, and the demo that uses them."""

import os
import re
import signal
import subprocess
import sys
from urllib.parse import urlencode

import psutil
import pytest
import yaml

from tools.cluster import NODES
from tools.manifests import REPOSITORY
from tools.process import get_hardware_flags, run_labeller
from tools.sample_fleet import EXAMPLES, Fleet, build_machine
from tools.waiting import wait_until

MI300X = {f"mi300x-{number}" for number in (1, 2, 3)}
MI355X = {"mi355x-1", "mi355x-2"}
EXPECTED_NODES = {
    "classic-selector": {*MI300X, "mi300x-4"},
    "by-target": {"mi250"},
    "radeon": {"radeon"},
    "mixed-node": {"radeon", "desktop"},
    "large-memory": MI300X | MI355X,
    "at-least-192-gib": MI300X | MI355X,
    "by-generation": {"radeon"},
    "fp8": MI355X,
    "small-partition": {"Unschedulable"},
    "whole-node": MI355X,
}


def load_recipe(kind):
    text = (REPOSITORY / "docs" / "scheduling.md").read_text()
    return next(
        yaml.safe_load(block) for block in re.findall(r"```yaml\n(.*?)```", text, re.S) if kind in block
    )


def test_pods_are_scheduled_by_labels_as_hardware_changes(isolated_cluster):
    isolated_cluster.install()
    with Fleet(isolated_cluster) as fleet:
        fleet.start()

        def schedule_pods(example, batch):
            pods = [fleet.submit_pod(example, f"-{batch}{number}") for number in range(8)]
            return {wait_until(lambda pod=pod: fleet.get_scheduling_result(pod)) for pod in pods}

        def list_matching_nodes(labels):
            selector = urlencode(
                {"labelSelector": ",".join(f"{key}={value}" for key, value in labels.items())}
            )
            return {
                node["metadata"]["name"]
                for node in isolated_cluster.call("GET", f"{NODES}?{selector}")["items"]
            }

        actual_nodes = {path.stem: schedule_pods(path.stem, "a") for path in EXAMPLES.glob("*.yaml")}
        assert actual_nodes.keys() == EXPECTED_NODES.keys()
        assert all(actual_nodes[example] <= EXPECTED_NODES[example] for example in EXPECTED_NODES), (
            actual_nodes
        )
        assert list_matching_nodes({"amd.com/gpu.arch.gfx1100": 1, "amd.com/gpu.physical-count": 2}) == {
            "desktop"
        }
        flavor = load_recipe("ResourceFlavor")["spec"]["nodeLabels"]
        assert list_matching_nodes(flavor) == MI355X

        fleet.lose_gpu("mi355x-1", 3)
        assert list_matching_nodes(flavor) == {"mi355x-2"}
        assert schedule_pods("whole-node", "b") == {"mi355x-2"}

        fleet.machines["mi355x-2"].repartition("CPX")
        wait_until(lambda: fleet.get_scheduling_result("small-partition-a0") == "mi355x-2")
        assert schedule_pods("large-memory", "c") <= {*MI300X, "mi355x-1"}
        assert schedule_pods("whole-node", "c") == {"Unschedulable"}

        # An MI300X has 16 MiB less than 192 GiB, and is now the only model with enough memory.
        fleet.machines["mi355x-1"].repartition("CPX")
        wait_until(lambda: list_matching_nodes({"amd.com/gpu.memory-gib": 36}) == MI355X)
        assert schedule_pods("at-least-192-gib", "d") <= MI300X


def test_autoscaler_template_matches_pod_and_node_with_missing_gpu_is_unhealthy(cluster, tmp_path):
    tags = load_recipe("node-template")
    template_labels = {key.partition("/label/")[2]: value for key, value in tags.items() if "/label/" in key}
    node_selector = yaml.safe_load((EXAMPLES / "whole-node.yaml").read_text())["spec"]["nodeSelector"]
    assert node_selector.items() <= template_labels.items()

    def label_new_node(count, template):
        name = cluster.add_node(labels=template)
        access_flags = [f"--node-name={name}", f"--kubeconfig={cluster.write_pod_kubeconfig(name)}"]
        assert (
            run_labeller(
                "--once", *access_flags, *get_hardware_flags(build_machine(tmp_path / name, "mi355x", count))
            ).returncode
            == 0
        )
        return cluster.get_labels(name)

    assert template_labels.items() <= label_new_node(8, {}).items()
    short_node_labels = label_new_node(7, template_labels)
    assert [short_node_labels[f"amd.com/gpu.{kind}"] for kind in ("count", "healthy", "fault")] == [
        "7",
        "false",
        "gpu-missing",
    ]


@pytest.mark.parametrize("interrupted", [False, True])
def test_demo_leaves_no_process_or_file(tmp_path, interrupted):
    command = [sys.executable, "-m", "tools.demo"]
    options = {"cwd": REPOSITORY, "env": os.environ | {"TMPDIR": str(tmp_path)}, "start_new_session": True}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as demo:
        next(line for line in demo.stdout if line.startswith("$ kubectl get nodes"))
        children = psutil.Process(demo.pid).children()
        if interrupted:
            os.killpg(demo.pid, signal.SIGINT)
        output = demo.stdout.read()
    assert demo.returncode == (130 if interrupted else 0)
    if not interrupted:
        rows = [line.split() for line in output.splitlines()]
        assert ["small-partition", "mi355x-1"] in rows
        assert ["error", "gpu-missing", "mi355x-1"] in (row[:3] for row in rows)
        assert ["mi355x-1", "7", "8", "false", "gpu-missing"] in (row[:1] + row[-4:] for row in rows)
        assert ["whole-node", "mi355x-2"] in rows
        assert ["node/mi355x-1", "tainted"] in (row[:2] for row in rows)
        assert ["MI355X", "spx_nps1", "2", "15", "15"] in (row[:5] for row in rows)
    assert len(children) >= 12
    assert not any(child.is_running() for child in children)
    assert list(tmp_path.iterdir()) == []
