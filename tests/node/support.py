import contextlib
import json
import re
import subprocess
import threading

import urllib3

from tools.cluster import NODES
from tools.manifests import CHART, REPOSITORY
from tools.process import LABELLER
from tools.programs import prepare_bin_directory
from tools.virtual_node.node import NODE_NAME

_PATCH_FROM_INSIDE = """
import json, os, ssl, sys, urllib.error, urllib.request
account = "/var/run/secrets/kubernetes.io/serviceaccount"
context = ssl.create_default_context(cafile=f"{account}/ca.crt")
headers = {
    "Authorization": "Bearer " + open(f"{account}/token").read(),
    "Content-Type": "application/strategic-merge-patch+json",
    "User-Agent": "amdgpu-labeller",
}
for path, body in json.loads(sys.argv[1]):
    url = f"https://{os.environ['KUBERNETES_SERVICE_HOST']}/api/v1/nodes/{path}?dryRun=All"
    request = urllib.request.Request(url, json.dumps(body).encode(), headers, method="PATCH")
    try:
        print(urllib.request.urlopen(request, context=context, timeout=120).status)
    except urllib.error.HTTPError as error:
        print(error.code)
"""


def install_chart(node, values, namespace="kube-system"):
    """Install or upgrade the chart with `values`, and return its ready pod."""
    node.cluster.run(
        "helm", "upgrade", "--install", "amdgpu-labeller", CHART, "-n", namespace, "--set", values
    )
    return node.wait_for_rollout(namespace=namespace)


def get_render_group(node):
    return int(node.guest.run("getent group render").stdout.split(":")[2])


def wait_for_labels(node, expected, **options):
    """Wait until the Node's amd.com labels equal `expected`."""

    def describe_difference():
        actual = node.labels.items()
        return (
            f"missing: {sorted(expected.items() - actual)}\nunexpected: {sorted(actual - expected.items())}"
        )

    node.wait_until(lambda: node.labels == expected, describe_difference, **options)


def set_compute_partition(node, mode):
    for address in node.guest.addresses:
        node.guest.write_file(f"/sys/bus/pci/devices/{address}/current_compute_partition", mode)


def find_kernel_warnings(node):
    """Return the kernel log's lines about a WARN, an oops, a job timeout or a GPU reset."""
    pattern = r"^.*(?:WARNING:|BUG:|Oops|Call Trace|ring \S+ timeout|GPU reset).*$"
    return re.findall(pattern, node.guest.read_kernel_log(), re.M)


def send_patches(pod, *patches):
    """Send each (path, body) from inside the pod with its projected token, and return the HTTP statuses."""
    return list(map(int, pod.execute("python3", "-c", _PATCH_FROM_INSIDE, json.dumps(patches)).split()))


def find_writable_mounts(pod):
    """Return the pod's mount points in which its user can create a file."""
    script = """cut -d' ' -f5 /proc/self/mountinfo | sort -u | while read -r path; do
        if [ -d "$path" ] && touch "$path/probe" 2>/dev/null; then rm "$path/probe"; echo "$path"; fi
    done"""
    return pod.execute("sh", "-c", script).split()


def read_process_status(node, pod):
    lines = node.guest.read_file(f"/proc/{pod.pid}/status").decode().splitlines()
    return {name: value.split() for name, _, value in (line.partition(":") for line in lines)}


def follow_recipe(node, heading, page="install.md"):
    """Run the shell commands under `heading` in the docs `page`, unmodified."""
    text = (REPOSITORY / "docs" / page).read_text()
    script = re.search(rf"^#+ {re.escape(heading)}\n.*?^```sh\n(.*?)^```", text, re.M | re.S)[1]
    plane = node.cluster.plane
    environment = {
        "PATH": f"{prepare_bin_directory()}:{LABELLER.parent}:/usr/bin:/bin",
        "HOME": plane.directory,
        "REPOSITORY": "amdgpu-labeller",
        "KUBECONFIG": plane.admin_kubeconfig,
    }
    result = subprocess.run(
        ["sh", "-ec", script], cwd=REPOSITORY, env=environment, capture_output=True, text=True, timeout=900
    )
    assert result.returncode == 0, result.stderr


@contextlib.contextmanager
def record_labels(node):
    """Yield a list that gets the Node's labels at each of its changes."""
    query = f"?watch=true&resourceVersion=0&fieldSelector=metadata.name={NODE_NAME}"
    plane, history = node.cluster.plane, []
    headers = {"Authorization": f"Bearer {plane.admin_token}"}
    response = plane.http.request(
        "GET", plane.url + NODES + query, headers=headers, preload_content=False, timeout=None
    )

    def record():
        with contextlib.suppress(urllib3.exceptions.HTTPError):
            history.extend(json.loads(line)["object"]["metadata"]["labels"] for line in response)

    thread = threading.Thread(target=record, daemon=True)
    thread.start()
    yield history
    assert thread.is_alive(), "the watch ended early"
    response.shutdown()
    thread.join(30)
