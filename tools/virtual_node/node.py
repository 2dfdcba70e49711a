"""The guest as the only Node of a control plane."""

import contextlib
import json
import secrets
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from tools import image
from tools.cache import log_progress
from tools.cluster import NODES, Cluster
from tools.control_plane import ControlPlane, find_free_port
from tools.driver_guest import Guest, Hardware
from tools.driver_guest.debian import HOST_PACKAGES
from tools.driver_guest.guest import start_guest
from tools.driver_guest.kernel import prepare_kernel
from tools.programs import require_host_tools
from tools.virtual_node.images import KERNEL_ARGUMENTS, prepare_node_disk

T = TypeVar("T")

NODE_NAME = "localhost"
# Like many servers, the node has an ATI display controller (1002:5046) that is no GPU.
CONSOLE_CHIP_ADDRESS = "0000:00:0f.0"
_WAIT_TIMEOUT_SECONDS = 300
# There is no kube-proxy, so the service range lies in QEMU's own network, which forwards this address.
_API_ADDRESS = "10.0.2.97"
_API_FLAGS = {
    "service-cluster-ip-range": "10.0.2.96/28",
    "authorization-mode": "Node,RBAC",
    "enable-admission-plugins": "NodeRestriction",
    "kubelet-client-certificate": "tls.crt",
    "kubelet-client-key": "tls.key",
    "kubelet-preferred-address-types": "Hostname",
}
_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "cgroupDriver": "systemd",
    "authentication": {"x509": {"clientCAFile": "ca.crt"}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "localStorageCapacityIsolation": False,
    "imageGCHighThresholdPercent": 100,
}


@contextlib.contextmanager
def boot_node(hardware: Hardware) -> Iterator["VirtualNode"]:
    """Boot Debian's stable kernel, and wait until the Node is ready. amdgpu isn't loaded yet."""
    require_host_tools(image.PACKAGES | HOST_PACKAGES)
    kernel = prepare_kernel("stable")
    disk = prepare_node_disk(kernel)

    token, kubelet_port = secrets.token_hex(16), find_free_port()
    plane = ControlPlane(addresses=[_API_ADDRESS], flags=_API_FLAGS)
    plane.add_user(token, f"system:node:{NODE_NAME}", "system:nodes")
    # The guest can reach nothing but the API server.
    network_options = [
        *("user", "restrict=on", "model=virtio-net-pci"),
        f"hostfwd=tcp:127.0.0.1:{kubelet_port}-:{kubelet_port}",
        f"guestfwd=tcp:{_API_ADDRESS}:443-cmd:socat - TCP:127.0.0.1:{plane.port}",
    ]
    log_progress("Booting the node ...")
    with (
        plane,
        start_guest(
            kernel,
            hardware,
            disk,
            qemu_arguments=["-nic", ",".join(network_options), "-device", "ati-vga,romfile=,addr=0f"],
            kernel_arguments=KERNEL_ARGUMENTS,
            has_host_network=True,
        ) as guest,
    ):
        plane.start_scheduler()
        plane.start_controllers()
        _start_kubelet(guest, plane, token, kubelet_port)
        node = VirtualNode(Cluster(plane), guest)
        node.wait_until(lambda: node.cluster.request("GET", f"{NODES}/{NODE_NAME}").status == 200)
        node.wait_until(lambda: node.get_condition("Ready") == "True")
        log_progress("The Node is ready.")
        yield node


def _start_kubelet(guest: Guest, plane: ControlPlane, token: str, port: int) -> None:
    kubeconfig = plane.write_kubeconfig(token, f"https://{_API_ADDRESS}").read_text()
    files = {
        "ca.crt": plane.ca_file.read_text(),
        "kubeconfig": kubeconfig.replace(str(plane.ca_file), "ca.crt"),
        "kubelet.json": json.dumps(_KUBELET | {"port": port}),
    }
    guest.run("mkdir -p /etc/kubernetes")
    for name, text in files.items():
        guest.write_file(f"/etc/kubernetes/{name}", text)
    guest.run("systemctl enable --now kubelet")


class VirtualNode:
    def __init__(self, cluster: Cluster, guest: Guest) -> None:
        self.cluster, self.guest = cluster, guest

    @property
    def labels(self) -> dict[str, str]:
        return self._get_amd_metadata("labels")

    @property
    def annotations(self) -> dict[str, str]:
        return self._get_amd_metadata("annotations")

    def get_condition(self, condition_type: str) -> str | None:
        conditions = self.cluster.get_node(NODE_NAME)["status"].get("conditions", ())
        return next((entry["status"] for entry in conditions if entry["type"] == condition_type), None)

    def list_pods(self) -> list[dict[str, Any]]:
        return self.cluster.call("GET", "/api/v1/pods")["items"]

    def wait_until(
        self,
        condition: Callable[[], T],
        explain: Callable[[], str] = str,
        timeout: float = _WAIT_TIMEOUT_SECONDS,
    ) -> T:
        return self.guest.wait_until(condition, lambda: f"{explain()}\n{self.describe()}", timeout)

    def wait_for_rollout(self, name: str = "amdgpu-labeller", namespace: str = "kube-system") -> "Pod":
        """Return the DaemonSet's pod, once it is up to date and ready."""

        def find_ready_pod() -> Pod | None:
            daemon_set = self.cluster.call("GET", f"/apis/apps/v1/namespaces/{namespace}/daemonsets/{name}")
            generation = str(daemon_set["metadata"]["generation"])
            for pod in self.list_pods():
                metadata, status = pod["metadata"], pod["status"]
                is_current = metadata["labels"].get("pod-template-generation") == generation
                if is_current and metadata["ownerReferences"][0]["uid"] == daemon_set["metadata"]["uid"]:
                    assert "BackOff" not in json.dumps(status), self.describe()
                    if any(container["ready"] for container in status.get("containerStatuses", ())):
                        return Pod(self, pod)
            return None

        return self.wait_until(find_ready_pod)

    def describe(self) -> str:
        """Return the pods' states and the ends of the logs, for a failure message."""
        script = (
            "tail -n 20 /var/log/pods/*/*/*.log || true; journalctl -u kubelet -n 15 -o cat; dmesg | tail"
        )
        pods = self.cluster.run("kubectl", "describe", "pods", "--all-namespaces").stdout
        return f"{pods}\n{self.labels}\n{self.guest.run(script, check=False).stdout}"

    def _get_amd_metadata(self, field: str) -> dict[str, str]:
        entries = self.cluster.get_node(NODE_NAME)["metadata"].get(field, {})
        return {key: value for key, value in entries.items() if "amd.com/" in key}


class Pod:
    def __init__(self, node: VirtualNode, manifest: dict[str, Any]) -> None:
        self._node = node
        self.manifest = manifest
        self.status = manifest["status"]["containerStatuses"][0]

    def execute(self, *command: str) -> str:
        metadata = self.manifest["metadata"]
        options = ("--request-timeout=10m", "--namespace", metadata["namespace"])
        return self._node.cluster.run(
            "kubectl", "exec", *options, metadata["name"], "--", *command
        ).stdout.strip()

    @property
    def pid(self) -> int:
        """The guest's id of the container's first process."""
        container_id = self.status["containerID"].removeprefix("containerd://")
        return int(self._node.guest.run(f"cat /run/containerd/*.task/k8s.io/{container_id}/init.pid").stdout)
