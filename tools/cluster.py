"""An administrator's client for a test control plane."""

import json
import secrets
import subprocess

import yaml

from labeller.kube.node import FIELD_MANAGER
from tools.manifests import CHART, DEPLOY
from tools.programs import find_program
from tools.waiting import wait_until

ACCOUNT = "amdgpu-labeller"
# The verbs of the role in AMD's manifest and GPU Operator, which lacks patch.
UPDATE_VERBS = ["get", "list", "watch", "update"]
NODES = "/api/v1/nodes"
MERGE_PATCH = "application/merge-patch+json"


class Cluster:
    def __init__(self, plane):
        self.plane = plane

    def request(self, method, path, body=None, *, token=None, content_type=None):
        headers = {
            "Authorization": f"Bearer {token or self.plane.admin_token}",
            "Content-Type": content_type or (MERGE_PATCH if method == "PATCH" else "application/json"),
        }
        if token:  # the server derives the field manager's name from the User-Agent
            headers["User-Agent"] = FIELD_MANAGER
        data = None if body is None else json.dumps(body)
        return self.plane.http.request(method, self.plane.url + path, body=data, headers=headers)

    def call(self, method, path, body=None, **options):
        response = self.request(method, path, body, **options)
        assert response.status < 300, response.data
        return response.json()

    def run(self, name, *arguments, stdin=None, check=True):
        """Run `name` (kubectl or helm) with `arguments` as the administrator, and return the result."""
        command = [find_program(name), f"--kubeconfig={self.plane.admin_kubeconfig}", *map(str, arguments)]
        environment = {"HOME": str(self.plane.directory)}
        result = subprocess.run(
            command, input=stdin, env=environment, capture_output=True, text=True, timeout=600
        )
        assert not (check and result.returncode), result.stderr
        return result

    def apply(self, *objects):
        return self.run("kubectl", "apply", "-f", "-", stdin=yaml.safe_dump_all(objects))

    def install(self):
        self.run("kubectl", "apply", "-k", DEPLOY)
        self.wait_for_policy()

    def install_chart(self, *values):
        """Install a release in kube-system with `values` (KEY=VALUE), and return its service account."""
        account = f"{ACCOUNT}-{secrets.token_hex(4)}"
        # The hooks take seconds, and only wait for the policy.
        options = ("--no-hooks", *(f"--set={text}" for text in values))
        self.run("helm", "install", account, CHART, "-n", "kube-system", *options)
        self.wait_for_policy(account)
        if "nodeCondition.enabled=true" in values:
            self.wait_for_policy(account, subresource="/status")
        return account

    def remove_installs(self):
        """Delete every Helm release and every copy of the manifests, in whatever state they are."""
        kinds = "ds,deploy,sa,role,rolebinding,clusterrole,clusterrolebinding"
        kinds += ",validatingadmissionpolicy,validatingadmissionpolicybinding"
        for names, selector in ((kinds, "app.kubernetes.io/instance"), ("secrets", "owner=helm")):
            output = self.run(
                "kubectl", "get", names, "--all-namespaces", "--selector", selector, "-ojson"
            ).stdout
            # kubectl 1.30 returns an empty list of policies as an object without a name.
            if items := [item for item in json.loads(output)["items"] if "name" in item["metadata"]]:
                self.run("kubectl", "delete", "--filename", "-", stdin=yaml.safe_dump_all(items))

    def wait_for_policy(self, account=ACCOUNT, namespace="kube-system", subresource=""):
        """Wait until the API server enforces the admission policy for `account`."""
        name, token = self.add_node(), self.create_unbound_token(account, namespace)
        path = f"{NODES}/{name}{subresource}?dryRun=All"
        body = {"metadata": {"labels": {"zone": "b"}}}
        wait_until(lambda: self.request("PATCH", path, body, token=token).status == 422)
        self.delete_node(name)

    def add_node(self, name=None, labels=None, **fields):
        name = name or f"node-{secrets.token_hex(4)}"
        metadata = fields.pop("metadata", {}) | {"name": name, "labels": labels or {}}
        # If the Node has no field at all, the server never starts tracking managedFields.
        fields.setdefault("spec", {"providerID": f"test://{name}"})
        self.call("POST", f"{NODES}?fieldManager=kubelet", {"metadata": metadata, **fields})
        return name

    def delete_node(self, name):
        self.call("DELETE", f"{NODES}/{name}")

    def get_node(self, name):
        return self.call("GET", f"{NODES}/{name}")

    def get_labels(self, name):
        return self.get_node(name)["metadata"].get("labels", {})

    def get_resource_version(self, name):
        return self.get_node(name)["metadata"]["resourceVersion"]

    def patch_node(self, name, body, manager="admin"):
        return self.call("PATCH", f"{NODES}/{name}?fieldManager={manager}", body)

    def set_labels(self, name, labels, manager="admin"):
        return self.patch_node(name, {"metadata": {"labels": labels}}, manager)

    def add_account(self, verbs):
        """Return a new service account in kube-system that has `verbs` on nodes, and no policy."""
        name = f"account-{secrets.token_hex(4)}"
        self.call("POST", "/api/v1/namespaces/kube-system/serviceaccounts", {"metadata": {"name": name}})
        if verbs:
            self.grant(name, verbs)
        return name

    def grant(self, account, verbs):
        base, metadata = "/apis/rbac.authorization.k8s.io/v1", {"name": f"{account}-{'-'.join(verbs)}"}
        rules = [{"apiGroups": [""], "resources": ["nodes"], "verbs": verbs}]
        self.call("POST", f"{base}/clusterroles", {"metadata": metadata, "rules": rules})
        binding = {
            "metadata": metadata,
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", **metadata},
            "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": "kube-system"}],
        }
        self.call("POST", f"{base}/clusterrolebindings", binding)
        review = {
            "user": f"system:serviceaccount:kube-system:{account}",
            "resourceAttributes": {"resource": "nodes", "verb": verbs[0]},
        }
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        wait_until(lambda: self.call("POST", path, {"spec": review})["status"]["allowed"])

    def create_unbound_token(self, account=ACCOUNT, namespace="kube-system", **spec):
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token"
        return self.call("POST", path, {"spec": {"expirationSeconds": 7200, **spec}})["status"]["token"]

    def create_pod_token(self, node, account=ACCOUNT, namespace="kube-system"):
        """Return the token that the kubelet would project into a pod of `account` on `node`."""
        spec = {"nodeName": node, "serviceAccountName": account, "containers": [{"name": "c", "image": "i"}]}
        pod = {"metadata": {"generateName": "labeller-"}, "spec": spec}
        name = self.call("POST", f"/api/v1/namespaces/{namespace}/pods", pod)["metadata"]["name"]
        return self.create_unbound_token(
            account, namespace, boundObjectRef={"apiVersion": "v1", "kind": "Pod", "name": name}
        )

    def add_labeller_pod(self, node):
        """Create the installed DaemonSet's pod for `node`, with the status Running, and return its name."""
        pods = "/api/v1/namespaces/kube-system/pods"
        template = self.call("GET", f"/apis/apps/v1/namespaces/kube-system/daemonsets/{ACCOUNT}")["spec"][
            "template"
        ]
        pod = {
            "metadata": template["metadata"] | {"generateName": f"{ACCOUNT}-"},
            "spec": template["spec"] | {"nodeName": node},
        }
        name = self.call("POST", pods, pod)["metadata"]["name"]
        self.set_container_state(name, {"running": {}}, is_ready=True)
        return name

    def set_container_state(self, pod, state, *, is_ready=False):
        """Write the status that the kubelet would, for a labeller `pod` whose container has `state`."""
        container = {"name": "labeller", "ready": is_ready, "state": state}
        status = {"phase": "Running", "podIP": "10.1.0.2", "containerStatuses": [container]}
        self.call("PATCH", f"/api/v1/namespaces/kube-system/pods/{pod}/status", {"status": status})

    def write_pod_kubeconfig(self, node, account=ACCOUNT, url=None):
        return self.plane.write_kubeconfig(self.create_pod_token(node, account), url)
