import contextlib
import json
import secrets

import pytest

from tests.cluster.proxy import Proxy
from tools.cluster import ACCOUNT
from tools.process import HEALTH_KEYS, Labeller, get_hardware_flags, omit_health_labels, run_labeller


class Worker:
    """A Node, its hardware, and a labeller that connects to the API server through a dedicated proxy."""

    def __init__(self, cluster, machine, stack, account):
        self.cluster, self.machine, self._stack = cluster, machine, stack
        self.name = f"worker-{secrets.token_hex(4)}"
        self.proxy = stack.enter_context(Proxy(cluster.plane))
        self.token = cluster.create_pod_token(self.name, account)
        self.kubeconfig = cluster.plane.write_kubeconfig(self.token, self.proxy.url)

    @property
    def arguments(self):
        return [
            f"--node-name={self.name}",
            f"--kubeconfig={self.kubeconfig}",
            *get_hardware_flags(self.machine),
        ]

    @property
    def labels(self):
        """The Node's labels, without the health labels."""
        return omit_health_labels(self.cluster.get_labels(self.name))

    @property
    def health(self):
        """The values of healthy, fault and expected-count."""
        return tuple(map(self.cluster.get_labels(self.name).get, HEALTH_KEYS))

    @property
    def annotations(self):
        return self.cluster.get_node(self.name)["metadata"].get("annotations", {})

    @property
    def conditions(self):
        return {
            entry["type"]: entry for entry in self.cluster.get_node(self.name)["status"].get("conditions", ())
        }

    @property
    def label_writes(self):
        """The label changes of each patch that changed a label other than the health labels."""
        patches = (json.loads(request.body).get("metadata", {}) for request in self.proxy.writes)
        return [labels for patch in patches if (labels := omit_health_labels(patch.get("labels", {})))]

    def annotate(self, annotations):
        self.cluster.patch_node(self.name, {"metadata": {"annotations": annotations}})

    def wait_for_health(self, *values):
        self.labeller.wait_until(lambda: self.health == values)

    def set_labels(self, labels, manager="admin"):
        self.cluster.set_labels(self.name, labels, manager)

    def run(self, *arguments):
        return run_labeller(*self.arguments, *arguments)

    def start(self, *arguments, **options):
        self.labeller = self._stack.enter_context(Labeller(*self.arguments, *arguments, **options))
        return self.labeller

    def wait_for_labels(self, labels):
        try:
            self.labeller.wait_until(lambda: self.labels == labels)
        except AssertionError:
            assert self.labels == labels, self.labeller.log
            raise


@pytest.fixture(scope="module")
def condition_account(cluster):
    return cluster.install_chart("nodeCondition.enabled=true")


@pytest.fixture
def worker(cluster, machine):
    with contextlib.ExitStack() as stack:

        def make_worker(
            description="mi300x", labels=None, *, account=ACCOUNT, registered=True, cluster=cluster
        ):
            new_worker = Worker(cluster, machine(description), stack, account)
            if registered:
                cluster.add_node(new_worker.name, labels)
            return new_worker

        yield make_worker
