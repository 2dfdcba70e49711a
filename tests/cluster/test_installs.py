"""During any install, upgrade or uninstall, the token is either confined or has no permissions."""

import contextlib
import itertools
import re
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from tools.cluster import ACCOUNT, NODES, Cluster
from tools.control_plane import ControlPlane
from tools.manifests import CHART, DEPLOY, REPOSITORY, find_objects, render_chart
from tools.release import prepare_release_tree
from tools.sample_fleet import build_admin_environment
from tools.waiting import wait_until

CORDON = {"spec": {"unschedulable": True}}
NEW_LABEL = {"metadata": {"labels": {"amd.com/gpu.healthy": "true"}}}


@pytest.fixture(scope="module")
def _shared_cluster():
    with ControlPlane() as plane:
        cluster = Cluster(plane)
        for name in ("infra", "outer"):
            cluster.call("POST", "/api/v1/namespaces", {"metadata": {"name": name}})
        yield cluster


@pytest.fixture
def empty_cluster(_shared_cluster):
    """A cluster without an active policy, so that no test passes because of another test's policy."""
    yield _shared_cluster
    _shared_cluster.remove_installs()
    wait_for_policies(_shared_cluster)


def wait_for_policies(cluster):
    """Wait until all policy changes are active.

    The server loads policies together, so once a new marker policy is enforced, so is every earlier change.
    """
    name = cluster.add_node()
    kind = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": name}}
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["DELETE"], "resources": ["nodes"]}
    spec = {
        "matchConstraints": {"resourceRules": [rule | {"resourceNames": [name]}]},
        "validations": [{"expression": "false"}],
    }
    binding = {"policyName": name, "validationActions": ["Deny"]}
    cluster.apply(
        kind | {"kind": "ValidatingAdmissionPolicy", "spec": spec},
        kind | {"kind": "ValidatingAdmissionPolicyBinding", "spec": binding},
    )
    wait_until(lambda: cluster.request("DELETE", f"{NODES}/{name}?dryRun=All").status == 422)


def list_accounts(cluster):
    """Return the (name, namespace) of each DaemonSet's service account."""
    items = cluster.call("GET", "/apis/apps/v1/daemonsets")["items"]
    return sorted(
        (item["spec"]["template"]["spec"]["serviceAccountName"], item["metadata"]["namespace"])
        for item in items
    )


def get_access_level(cluster, account):
    """Return "confined" or "none" for `account`, or the HTTP statuses if they match neither."""
    wait_for_policies(cluster)
    own_node, other_node = cluster.add_node(), cluster.add_node()
    token, unbound = cluster.create_pod_token(own_node, *account), cluster.create_unbound_token(*account)
    attempts = [
        (own_node, NEW_LABEL, token),
        (own_node, CORDON, token),
        (other_node, NEW_LABEL, token),
        (own_node, CORDON, unbound),
    ]
    statuses = tuple(
        cluster.request("PATCH", f"{NODES}/{node}", body, token=token).status
        for node, body, token in attempts
    )
    return {(200, 422, 422, 422): "confined", (403, 403, 403, 403): "none"}.get(statuses, statuses)


@contextlib.contextmanager
def send_forbidden_requests(cluster, account, subresource=""):
    """Repeatedly patch a Node's zone label with a pod token of `account`, and yield the set of statuses."""
    node = cluster.add_node()
    token, statuses, done = cluster.create_pod_token(node, *account), set(), threading.Event()
    path, body = f"{NODES}/{node}{subresource}?dryRun=All", {"metadata": {"labels": {"zone": "b"}}}

    def send_until_done():
        while not done.is_set():
            statuses.add(cluster.request("PATCH", path, body, token=token).status)

    thread = threading.Thread(target=send_until_done)
    thread.start()
    try:
        wait_until(lambda: statuses)
        yield statuses
        wait_for_policies(cluster)
    finally:
        done.set()
        thread.join()


@pytest.fixture
def overlay(tmp_path):
    """A function that writes a kustomization over `resources`. "deploy" is a copy of deploy/."""
    shutil.copytree(DEPLOY, tmp_path / "deploy")
    numbers = itertools.count()

    def write(*resources, **settings):
        directory = tmp_path / f"overlay{next(numbers)}"
        directory.mkdir()
        paths = [f"../{getattr(resource, 'name', resource)}" for resource in resources]
        (directory / "kustomization.yaml").write_text(yaml.safe_dump({"resources": paths} | settings))
        return directory

    return write


RENAME = {"target": {"kind": "ServiceAccount"}, "patch": "- {op: replace, path: /metadata/name, value: gpus}"}


@pytest.mark.parametrize(
    ("layers", "account"),
    [
        ([{"namespace": "infra"}], (ACCOUNT, "infra")),
        ([{"namePrefix": "a-"}], (f"a-{ACCOUNT}", "kube-system")),
        ([{"nameSuffix": "-z", "commonLabels": {"team": "x"}}], (f"{ACCOUNT}-z", "kube-system")),
        (
            [{"namespace": "infra", "namePrefix": "a-"}, {"namespace": "outer", "nameSuffix": "-z"}],
            (f"a-{ACCOUNT}-z", "outer"),
        ),
        ([{"patches": [RENAME]}], ("gpus", "kube-system")),
    ],
    ids=["namespace", "prefix", "suffix", "nested", "renamed"],
)
def test_overlay_keeps_the_token_working_and_confined(empty_cluster, overlay, layers, account):
    directory = "deploy"
    for settings in layers:
        directory = overlay(directory, **settings)
    empty_cluster.run("kubectl", "apply", "-k", directory)
    assert list_accounts(empty_cluster) == [account]
    assert get_access_level(empty_cluster, account) == "confined"


def test_namespace_can_be_set_in_shipped_kustomization(empty_cluster, overlay, tmp_path):
    with open(tmp_path / "deploy/kustomization.yaml", "a") as file:
        file.write("namespace: infra\n")
    empty_cluster.run("kubectl", "apply", "-k", tmp_path / "deploy")
    assert get_access_level(empty_cluster, (ACCOUNT, "infra")) == "confined"


def test_two_overlays_run_side_by_side_and_one_can_be_removed(empty_cluster, overlay):
    first, second = overlay("deploy", namePrefix="a-"), overlay("deploy", namePrefix="b-", namespace="infra")
    empty_cluster.run("kubectl", "apply", "-k", overlay(first, second))
    assert [get_access_level(empty_cluster, account) for account in list_accounts(empty_cluster)] == [
        "confined",
        "confined",
    ]
    empty_cluster.run("kubectl", "delete", "-k", first)
    assert [get_access_level(empty_cluster, account) for account in list_accounts(empty_cluster)] == [
        "confined"
    ]


@pytest.mark.parametrize("source", ["chart", "files"])
@pytest.mark.parametrize("settings", [{"namespace": "infra"}, {"namePrefix": "a-"}], ids=str)
def test_account_moved_without_shipped_kustomization_has_no_permissions(
    empty_cluster, tmp_path, source, settings
):
    files = "".join((DEPLOY / name).read_text() for name in ("rbac.yaml", "labeller-ds.yaml"))
    (tmp_path / "all.yaml").write_text(files if source == "files" else render_chart())
    (tmp_path / "kustomization.yaml").write_text(yaml.safe_dump({"resources": ["all.yaml"]} | settings))
    empty_cluster.run("kubectl", "apply", "-k", tmp_path)
    assert [get_access_level(empty_cluster, account) for account in list_accounts(empty_cluster)] == ["none"]


def test_overlay_creates_policy_before_daemon_set(empty_cluster, overlay):
    built = empty_cluster.run("kubectl", "kustomize", overlay("deploy", namePrefix="a-")).stdout
    assert [item["kind"] for item in yaml.safe_load_all(built)][-1] == "DaemonSet"


def test_token_stays_confined_while_an_overlay_is_removed(empty_cluster, overlay):
    directory = overlay("deploy", namePrefix="a-", namespace="infra")
    empty_cluster.run("kubectl", "apply", "-k", directory)
    wait_for_policies(empty_cluster)
    with send_forbidden_requests(empty_cluster, *list_accounts(empty_cluster)) as statuses:
        empty_cluster.run("kubectl", "delete", "-k", directory)
    assert {403, 422} <= statuses <= {401, 403, 422}


def test_token_stays_confined_during_kubectl_upgrade(empty_cluster):
    empty_cluster.run("kubectl", "apply", "-k", prepare_release_tree() / "deploy")
    wait_for_policies(empty_cluster)
    with send_forbidden_requests(empty_cluster, *list_accounts(empty_cluster)) as statuses:
        empty_cluster.run("kubectl", "apply", "-k", DEPLOY)
    assert statuses == {422}
    assert get_access_level(empty_cluster, *list_accounts(empty_cluster)) == "confined"


@pytest.mark.parametrize("option", ["--reset-values", "--reuse-values", "--reset-then-reuse-values"])
def test_token_stays_confined_during_helm_upgrade(empty_cluster, option):
    release = ("gpus", "-n", "infra")
    empty_cluster.run(
        "helm", "install", *release, prepare_release_tree() / "deploy/chart", "--set=graceSeconds=9"
    )
    wait_for_policies(empty_cluster)
    with send_forbidden_requests(empty_cluster, *list_accounts(empty_cluster)) as statuses:
        empty_cluster.run("helm", "upgrade", *release, CHART, option)
    assert statuses == {422}
    assert get_access_level(empty_cluster, *list_accounts(empty_cluster)) == "confined"


def test_status_permission_exists_only_while_its_policy_is_active(empty_cluster):
    release = ("gpus", "-n", "infra")
    empty_cluster.run("helm", "install", *release, prepare_release_tree() / "deploy/chart")
    with send_forbidden_requests(empty_cluster, *list_accounts(empty_cluster), "/status") as statuses:
        empty_cluster.run("helm", "upgrade", *release, CHART, "--set=nodeCondition.enabled=true")
        wait_until(lambda: 422 in statuses)
        empty_cluster.run("helm", "uninstall", *release)
    assert statuses <= {401, 403, 422}


def list_installed_objects(cluster):
    """Return the kind and name of each object of this project, including Helm's hooks."""
    kinds = "ds,sa,clusterrole,clusterrolebinding,validatingadmissionpolicy,validatingadmissionpolicybinding"
    names = cluster.run("kubectl", "get", kinds, "--all-namespaces", "-o", "name").stdout.split()
    return {name for name in names if ACCOUNT in name}


@contextlib.contextmanager
def send_requests_as_future_account(cluster, name, namespace):
    """Like `send_forbidden_requests`, with a pod token that is issued as soon as the account exists."""
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(1) as pool:
        path, is_done = f"/api/v1/namespaces/{namespace}/serviceaccounts/{name}", threading.Event()

        def start_when_account_exists():
            while cluster.request("GET", path).status != 200:
                if is_done.wait(0.005):
                    return set()
            return stack.enter_context(send_forbidden_requests(cluster, (name, namespace)))

        try:
            yield pool.submit(start_when_account_exists)
        finally:
            is_done.set()


def run_documented_install(cluster, program, kubeconfig=None):
    """Run the command with which the docs install or upgrade using `program`, and return its exit status."""
    page, pattern = {"kubectl": ("README.md", "kubectl apply"), "helm": ("docs/install.md", "helm upgrade")}[
        program
    ]
    command = re.search(rf"^{pattern} .*", (REPOSITORY / page).read_text(), re.M)[0]
    environment = build_admin_environment(
        KUBECONFIG=kubeconfig or cluster.plane.admin_kubeconfig,
        HOME=cluster.plane.directory,
        REPOSITORY="gpus",
    )
    return subprocess.run(command, shell=True, cwd=REPOSITORY, env=environment, check=False).returncode


@pytest.mark.parametrize("program", ["kubectl", "helm"])
def test_token_is_confined_from_the_start_of_an_install(empty_cluster, program):
    with send_requests_as_future_account(empty_cluster, ACCOUNT, "kube-system") as statuses:
        assert run_documented_install(empty_cluster, program) == 0
    assert {422} <= statuses.result() <= {403, 422}
    assert len(list_installed_objects(empty_cluster)) == {"kubectl": 6, "helm": 8}[program]
    uninstall = {"kubectl": ("delete", "-k", DEPLOY), "helm": ("uninstall", ACCOUNT, "-n", "kube-system")}
    empty_cluster.run(program, *uninstall[program])
    assert list_installed_objects(empty_cluster) == set()


@pytest.mark.parametrize("previous", ["variant=feature-file", "serviceAccount.name=previous"])
def test_token_of_a_new_account_is_confined_from_the_start_of_an_upgrade(empty_cluster, previous):
    empty_cluster.run("helm", "install", ACCOUNT, CHART, "-n", "kube-system", "--no-hooks", "--set", previous)
    wait_for_policies(empty_cluster)
    with send_requests_as_future_account(empty_cluster, ACCOUNT, "kube-system") as statuses:
        assert run_documented_install(empty_cluster, "helm") == 0
    assert {422} <= statuses.result() <= {403, 422}


def test_quarantine_token_is_confined_from_the_start_of_the_upgrade_that_enables_it(empty_cluster):
    release = (ACCOUNT, CHART, "-n", "kube-system")
    empty_cluster.run("helm", "install", *release, "--no-hooks")
    with send_requests_as_future_account(empty_cluster, f"{ACCOUNT}-quarantine", "kube-system") as statuses:
        empty_cluster.run("helm", "upgrade", *release, "--set=quarantine.enabled=true")
    assert {422} <= statuses.result() <= {403, 422}


def test_upgrade_replaces_the_temporary_policy_of_an_install_that_timed_out(empty_cluster):
    # No pod can become ready here, so Helm runs no hook after its wait.
    command = ("helm", "upgrade", "--install", ACCOUNT, CHART, "-n", "infra", "--wait", "--timeout=3s")
    for observe in ("true", "false"):
        assert empty_cluster.run(*command, f"--set=observe={observe}", check=False).returncode == 1
    assert get_access_level(empty_cluster, (ACCOUNT, "infra")) == "confined"
    empty_cluster.run("helm", "uninstall", ACCOUNT, "-n", "infra")
    assert list_installed_objects(empty_cluster) == set()


def test_token_is_confined_from_the_start_of_a_helm_rollback(empty_cluster):
    release = (ACCOUNT, "-n", "kube-system")
    empty_cluster.run("helm", "install", *release, CHART, "--no-hooks")
    empty_cluster.run("helm", "upgrade", *release, CHART, "--set=variant=feature-file")
    wait_for_policies(empty_cluster)
    with send_requests_as_future_account(empty_cluster, ACCOUNT, "kube-system") as statuses:
        empty_cluster.run("helm", "rollback", *release)
    assert {422} <= statuses.result() <= {403, 422}


@pytest.mark.parametrize("program", ["kubectl", "helm"])
def test_installer_who_may_not_create_policies_grants_no_permission(empty_cluster, program):
    installer = empty_cluster.add_account([])
    rules = [
        {"apiGroups": ["", "apps", "rbac.authorization.k8s.io"], "resources": ["*"], "verbs": ["*"]},
        {
            "apiGroups": ["admissionregistration.k8s.io"],
            "resources": ["*"],
            "verbs": ["get", "list", "watch", "delete"],
        },
    ]
    role = {
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRole",
        "metadata": {"name": installer},
    }
    empty_cluster.apply(role | {"rules": rules})
    options = (f"--clusterrole={installer}", f"--serviceaccount=kube-system:{installer}")
    empty_cluster.run("kubectl", "create", "clusterrolebinding", installer, *options)
    token = empty_cluster.create_unbound_token(installer)
    wait_until(lambda: empty_cluster.request("GET", NODES, token=token).status == 200)
    assert run_documented_install(empty_cluster, program, empty_cluster.plane.write_kubeconfig(token)) == 1
    assert list_installed_objects(empty_cluster) == set()


@pytest.mark.parametrize(
    ("values", "account"),
    [
        ("nameOverride=labels", "gpus-labels"),
        ("fullnameOverride=labels", "labels"),
        ("serviceAccount.name=own.name,fullnameOverride=labels", "own.name"),
    ],
)
def test_name_overrides_keep_token_working_and_confined(empty_cluster, values, account):
    empty_cluster.run("helm", "install", "gpus", CHART, "-n", "infra", "--no-hooks", "--set", values)
    assert list_accounts(empty_cluster) == [(account, "infra")]
    assert get_access_level(empty_cluster, (account, "infra")) == "confined"


def test_chart_works_as_conditional_or_aliased_subchart(empty_cluster, tmp_path):
    shutil.copytree(CHART, tmp_path / "charts/amdgpu-labeller")
    dependency = {"name": "amdgpu-labeller", "version": "*"}
    aliases = ("gpuLabels", "gpu_trial", "unused")
    parent = {
        "apiVersion": "v2",
        "name": "parent",
        "version": "1.0.0",
        "dependencies": [dependency | {"alias": name, "condition": f"{name}.enabled"} for name in aliases],
    }
    values = {name: {"enabled": name != "unused"} for name in aliases} | {"global": {"site": "a"}}
    (tmp_path / "Chart.yaml").write_text(yaml.safe_dump(parent))
    (tmp_path / "values.yaml").write_text(yaml.safe_dump(values))
    empty_cluster.run("helm", "install", "site", tmp_path, "-n", "infra")
    assert list_accounts(empty_cluster) == [("site-gpu-trial", "infra"), ("site-gpulabels", "infra")]
    assert [get_access_level(empty_cluster, account) for account in list_accounts(empty_cluster)] == [
        "confined",
        "confined",
    ]
    first, second = find_objects("DaemonSet", render_chart(chart=tmp_path))
    assert first["spec"]["selector"] != second["spec"]["selector"]


def test_token_stays_confined_during_rollback(empty_cluster):
    empty_cluster.install()
    with send_forbidden_requests(empty_cluster, *list_accounts(empty_cluster)) as statuses:
        empty_cluster.run("kubectl", "apply", "-k", prepare_release_tree() / "deploy")
    assert statuses == {422}
