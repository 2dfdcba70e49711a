"""Runs the commands of docs/migration.md on a real API server, and simulates its kubelets.

With GO_LABELLER set to AMD's k8s-node-labeller, that program is run, under bwrap. Otherwise it is simulated.
"""

import contextlib
import os
import re
import subprocess

import pytest
import yaml

from tools.cluster import UPDATE_VERBS
from tools.manifests import REPOSITORY
from tools.process import CLEAN_ENVIRONMENT, Labeller, get_hardware_flags
from tools.sample_fleet import GO_KINDS, build_admin_environment, build_machine, simulate_go_labeller
from tools.waiting import wait_until

GO_LABELLER = os.environ.get("GO_LABELLER")
GUIDE = (REPOSITORY / "docs" / "migration.md").read_text()
STEPS = ("1. Observe", "3. Switch a few nodes", "4. Switch all nodes")
DAEMON_SETS = "/apis/apps/v1/namespaces/kube-system/daemonsets"
PODS = "/api/v1/namespaces/kube-system/pods"
GO_DAEMON_SET = "amdgpu-labeller-daemonset"
HEALTHY, STALE = "amd.com/gpu.healthy", "beta.amd.com/gpu.vram.64G"
MANUAL_LABELS = {"amd.com/gpu.rack": "7"}


def parse_commands(heading):
    block = re.search(r"```sh\n(.*?)```", GUIDE.partition(f"## {heading}\n")[2], re.S)[1]
    # No controller runs that would report a completed rollout.
    return block.replace("\\\n", "").replace(" --wait", "").replace(" --cascade=foreground", "").splitlines()


def build_daemon_set(name, kinds):
    container = {"name": "go", "image": "go", "args": [f"-{kind}" for kind in kinds]}
    template = {"metadata": {"labels": {"name": name}}, "spec": {"containers": [container]}}
    spec = {"selector": {"matchLabels": {"name": name}}, "template": template}
    metadata = {"name": name, "namespace": "kube-system"}
    return {"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": metadata, "spec": spec}


class MigrationCluster(contextlib.ExitStack):
    """Two nodes that the Go labeller has labelled. `canary` has a stale counter, and the in-tree driver."""

    def __init__(self, cluster, directory, go_name=GO_DAEMON_SET, go_kinds=GO_KINDS):
        super().__init__()
        self.cluster, self.directory = cluster, directory
        self.machines = {
            "canary": build_machine(directory / "canary", "mi300x", 2, driver=None),
            "other": build_machine(directory / "other", "mi355x", 2),
        }
        self._pods = {}
        self._go_token = cluster.create_unbound_token(cluster.add_account(UPDATE_VERBS))
        (directory / "deploy").symlink_to(REPOSITORY / "deploy")
        (directory / "k8s-ds-amdgpu-labeller.yaml").write_text(
            yaml.safe_dump(build_daemon_set(go_name, go_kinds))
        )
        for name in self.machines:
            cluster.add_node(name, {"kubernetes.io/os": "linux"} | MANUAL_LABELS)
        self._expected_vram = {}
        cluster.run("kubectl", "create", "serviceaccount", "default", "-n", "kube-system")
        self.run("kubectl apply -f k8s-ds-amdgpu-labeller.yaml")
        self.go_labels = self.get_labels()
        self._expected_vram = {name: labels["amd.com/gpu.vram"] for name, labels in self.go_labels.items()}
        cluster.set_labels("canary", {STALE: "2"}, "k8s-node-labeller")

    def get_labels(self):
        return {name: self.cluster.get_labels(name) for name in self.machines}

    def get_annotations(self, name):
        return self.cluster.get_node(name)["metadata"].get("annotations", {})

    def run_section(self, heading):
        return "".join(map(self.run, parse_commands(heading)))

    def run(self, command):
        variables = {"REPOSITORY": "registry.example.com/labeller", "NODES": "canary", "HOME": self.directory}
        variables |= {"DEVICE_CONFIG": "gpus", "OPERATOR_NAMESPACE": "kube-system"}
        environment = build_admin_environment(KUBECONFIG=self.cluster.plane.admin_kubeconfig, **variables)
        options = {"cwd": self.directory, "env": environment, "capture_output": True, "text": True}
        result = subprocess.run(["sh", "-c", command], **options)
        assert result.returncode == 0, (command, result.stderr)
        self._sync_pods()
        for name, vram in self._expected_vram.items():
            assert self.cluster.get_labels(name)["amd.com/gpu.vram"] == vram, command
        return result.stdout

    def _sync_pods(self):
        desired_pods = {
            "{name}-{uid}-{generation}-".format(**entry["metadata"]) + node: (node, spec["containers"][0])
            for entry in self.cluster.call("GET", DAEMON_SETS)["items"]
            for node, labels in self.get_labels().items()
            if (spec := entry["spec"]["template"]["spec"]).get("nodeSelector", {}).items() <= labels.items()
        }
        listed = {pod["metadata"]["name"] for pod in self.cluster.call("GET", PODS)["items"]}
        for name in self._pods.keys() - (desired_pods.keys() & listed):
            self._pods.pop(name).close()
            self.cluster.request("DELETE", f"{PODS}/{name}")
        for name in desired_pods.keys() - self._pods.keys():
            node, container = desired_pods[name]
            spec = {"containers": [{"name": "labeller", "image": container["image"]}]}
            self.cluster.call("POST", PODS, {"metadata": {"name": name}, "spec": spec})
            pod = self._pods[name] = self.enter_context(contextlib.ExitStack())
            start = self._start_go_labeller if container["image"] == "go" else self._start_python_labeller
            start(pod, node, container["args"])

    def _start_python_labeller(self, pod, node, arguments):
        arguments = [
            argument for argument in arguments if not argument.startswith(("--listen", "--dev-root"))
        ]
        access_flags = [f"--node-name={node}", f"--kubeconfig={self.cluster.write_pod_kubeconfig(node)}"]
        labeller = pod.enter_context(
            Labeller(*arguments, *access_flags, *get_hardware_flags(self.machines[node]))
        )
        labeller.wait_for_ready().wait_until(
            lambda: '"healthy":true' in "".join(self.get_annotations(node).values())
        )

    def _start_go_labeller(self, pod, node, flags):
        if not GO_LABELLER:
            simulate_go_labeller(self.cluster, node, self.machines[node], [flag[1:] for flag in flags])
            return
        # The Go labeller's only write removes this key, regardless of its flags.
        self.cluster.set_labels(node, {(marker_key := "beta.amd.com/gpu.driver-src-version"): "unwritten"})
        mounts = ["--dev-bind", "/", "/", "--dev", "/dev", "--bind", self.machines[node].root, "/sys"]
        variables = {"DS_NODE_NAME": node, "KUBECONFIG": self.cluster.plane.write_kubeconfig(self._go_token)}
        command = ["bwrap", "--die-with-parent", *mounts, GO_LABELLER, *flags]
        process = subprocess.Popen(command, env=CLEAN_ENVIRONMENT | variables, stderr=subprocess.DEVNULL)
        pod.enter_context(process)
        pod.callback(process.kill)
        wait_until(lambda: marker_key not in self.cluster.get_labels(node))


@pytest.mark.parametrize("steps", [1, 2, 3])
def test_migration_steps_and_rollback(isolated_cluster, tmp_path, steps):
    with MigrationCluster(isolated_cluster, tmp_path) as site:
        before = site.get_labels()
        site.run_section(STEPS[0])
        assert site.get_labels() == before
        text = site.run_section("2. Read the diff")
        assert text.startswith("1 node: canary\n")
        assert f"  remove {STALE}=2\n" in text
        predicted_labels = {name: dict(labels) for name, labels in before.items()}
        for group in yaml.safe_load(site.run("kubectl amdgpu diff -o json")):
            [name] = group["nodes"]
            predicted_labels[name] |= {change["label"]: change["new"] for change in group["changes"]}
            predicted_labels[name] = {
                key: value for key, value in predicted_labels[name].items() if value is not None
            }

        if steps > 1:
            site.run_section(STEPS[1])
            assert site.get_labels() == {
                "canary": predicted_labels["canary"] | {"amdgpu-labeller": "on"},
                "other": before["other"],
            }
            assert site.get_annotations("other") == {}
        if steps > 2:
            site.run_section(STEPS[2])
            assert site.get_labels() == predicted_labels
            assert {labels[HEALTHY] for labels in predicted_labels.values()} == {"true"}

        site.run_section("Roll back")
        assert site.get_labels() == (before if steps == 1 else site.go_labels)
        assert [site.get_annotations(name) for name in site.machines] == [{}, {}]


def test_migration_alongside_gpu_operator_labeller(isolated_cluster, tmp_path):
    with MigrationCluster(
        isolated_cluster, tmp_path, "gpus-node-labeller", (*GO_KINDS, "driver-version")
    ) as site:
        assert site.go_labels["canary"]["amd.com/gpu.driver-version"] == ""
        for command in (*parse_commands(STEPS[0]), *parse_commands(STEPS[1]), *parse_commands(STEPS[2])[:2]):
            site.run(command)
        switched = site.get_labels()
        assert "amd.com/gpu.driver-version" not in switched["canary"]
        site.run("kubectl rollout restart daemonset gpus-node-labeller -n kube-system")
        wait_until(lambda: site.get_labels() == switched, site.get_labels)

        for command in parse_commands("Roll back")[:2]:
            site.run(command)
        site.run_section("Under the GPU Operator")
        assert site.get_labels() == site.go_labels
