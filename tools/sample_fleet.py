"""A mixed fleet: Nodes with simulated machines, a labeller on each, and a real scheduler."""

import contextlib
import os
import subprocess

import yaml

import gpuinfo
from gpuinfo.testing import Machine
from labeller.labels.definitions import BETA_PREFIX, KINDS, PREFIX
from labeller.labels.render import LabelSelection, render_labels
from tools import programs, samples
from tools.cluster import NODES
from tools.manifests import REPOSITORY
from tools.process import CLEAN_ENVIRONMENT, LABELLER, Labeller, get_hardware_flags

EXAMPLES = REPOSITORY / "docs" / "examples"
# The label kinds that AMD's manifest enables.
GO_KINDS = ("vram", "cu-count", "simd-count", "device-id", "family", "product-name")
_PODS = "/api/v1/namespaces/default/pods"


def build_machine(root, model, count=8, driver="6.12.12", **overrides):
    """Return a machine with `count` GPUs. `driver=None` selects the unversioned in-tree driver."""
    machine = Machine.of(root, model, count, **overrides)
    machine.description["module"]["amdgpu"] = {"version": driver} if driver else {}
    machine.sync()
    return machine


def simulate_go_labeller(cluster, node, machine, kinds=GO_KINDS):
    """Label `node` as the Go labeller would at startup. `machine` must have identical, healthy GPUs."""
    node_object = cluster.get_node(node)
    labels = node_object["metadata"].setdefault("labels", {})
    for name in (kind.name for kind in KINDS.values() if not kind.tracked):
        labels.pop(PREFIX + name, None)
        labels.pop(f"{BETA_PREFIX}{name}.{labels.pop(BETA_PREFIX + name, '')}", None)
    if "driver-version" in kinds:
        labels[f"{PREFIX}driver-version"] = ""
    inventory = gpuinfo.discover(machine.root, amdgpu_ids=samples.NAME_TABLE)
    labels |= render_labels(inventory, LabelSelection(frozenset(kinds)))
    cluster.call("PUT", f"{NODES}/{node}?fieldManager=k8s-node-labeller", node_object)


def build_admin_environment(**variables):
    """Return a clean environment with `variables`, and kubectl, helm and this project's commands on PATH."""
    path = os.pathsep.join(
        map(str, (LABELLER.parent, programs.prepare_bin_directory(), CLEAN_ENVIRONMENT["PATH"]))
    )
    return CLEAN_ENVIRONMENT | {"PATH": path} | {name: str(value) for name, value in variables.items()}


def run_kubectl(*arguments, **variables):
    command = [programs.find_program("kubectl"), *arguments]
    return subprocess.run(command, env=build_admin_environment(**variables), capture_output=True, text=True)


class Fleet(contextlib.ExitStack):
    """A context manager that runs the fleet.

    Of the four MI300X nodes, two are outliers and one has only the Go labeller's labels.
    """

    def __init__(self, cluster):
        super().__init__()
        self.cluster = cluster
        directory = cluster.plane.directory / "machines"
        self.machines = {
            "mi300x-1": build_machine(directory / "mi300x-1", "mi300x"),
            "mi300x-2": build_machine(directory / "mi300x-2", "mi300x", driver="6.10.5"),
            "mi300x-3": build_machine(directory / "mi300x-3", "mi300x", vbios="113-TEST-000"),
            "mi355x-1": build_machine(directory / "mi355x-1", "mi355x"),
            "mi355x-2": build_machine(directory / "mi355x-2", "mi355x"),
            **{
                name: samples.Machine(directory / name, name)
                for name in ("mi250", "radeon", "desktop", "cpu-only")
            },
        }
        self.labellers = {}

    def start(self):
        cluster = self.cluster
        cluster.plane.start_scheduler()
        cluster.call("POST", "/api/v1/namespaces/default/serviceaccounts", {"metadata": {"name": "default"}})
        # Every Node advertises GPU capacity, so that only labels determine scheduling.
        resources = {"cpu": "96", "memory": "1Ti", "pods": "110", "amd.com/gpu": "512"}
        status = {"capacity": resources, "conditions": [{"type": "Ready", "status": "True"}]}
        simulate_go_labeller(cluster, cluster.add_node("mi300x-4", status=status), self.machines["mi300x-1"])
        for name, machine in self.machines.items():
            cluster.add_node(name, status=status)
            kubeconfig = cluster.write_pod_kubeconfig(name)
            labeller = Labeller(f"--kubeconfig={kubeconfig}", *get_hardware_flags(machine), DS_NODE_NAME=name)
            self.labellers[name] = self.enter_context(labeller)
        for name, labeller in self.labellers.items():
            labeller.wait_for_ready()
            labeller.wait_until(
                lambda name=name: name == "cpu-only" or f"{PREFIX}healthy" in cluster.get_labels(name)
            )

    def lose_gpu(self, name, index):
        self.machines[name].lose(index)
        self.labellers[name].wait_until(lambda: f"{PREFIX}fault" in self.cluster.get_labels(name))

    def advertise_devices(self):
        """Set each Node's capacity to its device count, as the device plugin would."""
        for name in (*self.machines, "mi300x-4"):
            labels = self.cluster.get_labels(name)
            resources = {
                "amd.com/gpu": labels.get(f"{PREFIX}count", "8" if f"{PREFIX}vram" in labels else "0")
            }
            status = {"capacity": resources, "allocatable": resources}
            self.cluster.call("PATCH", f"{NODES}/{name}/status", {"status": status})

    def submit_pod(self, example, suffix=""):
        pod = yaml.safe_load((EXAMPLES / f"{example}.yaml").read_text())
        pod["metadata"]["name"] += suffix
        return self.cluster.call("POST", _PODS, pod)["metadata"]["name"]

    def get_scheduling_result(self, pod):
        """Return the Node of `pod`, "Unschedulable", or None before the first scheduling attempt."""
        pod_object = self.cluster.call("GET", f"{_PODS}/{pod}")
        reasons = (condition.get("reason") for condition in pod_object["status"].get("conditions", ()))
        return pod_object["spec"].get("nodeName") or next(reasons, None)
