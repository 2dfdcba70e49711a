import json
import re
import subprocess

import pytest
import yaml

from gpuinfo import __version__
from labeller.labels.definitions import INVENTORY_ANNOTATION
from tools.cluster import NODES
from tools.manifests import CHART, GENERATED, REPOSITORY, find_objects, get_pod_spec, render_chart
from tools.process import Labeller, get_hardware_flags, omit_health_labels, run_labeller
from tools.samples import load_expected_labels
from tools.waiting import wait_until

VARIANTS = [
    "variant=default",
    "variant=restricted",
    "variant=feature-file",
    "variant=feature-file,featureFile.remove=true",
    "policy.enabled=false,renderGroup=1000992,maxUnavailable=3,priorityClassName=,tolerations=null",
    "skipIntegrated=true,noSerials=true,expectGpus=1,faultDelaySeconds=0,ignore={link-narrow,pcie-errors}",
    "nodeCondition.enabled=true",
    "observe=true",
    "kinds={vram,arch},exclude={memory},imagePullSecrets[0].name=s,nodeSelector.pool=gpu,logFormat=json",
]
POD_MONITORS = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "podmonitors.monitoring.coreos.com"},
    "spec": {
        "group": "monitoring.coreos.com",
        "scope": "Namespaced",
        "names": {"kind": "PodMonitor", "plural": "podmonitors"},
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "schema": {
                    "openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
                },
            }
        ],
    },
}


@pytest.mark.parametrize("path", GENERATED, ids=lambda path: path.name)
def test_generated_files_are_current(path):
    assert path.read_text() == GENERATED[path](), "run `make manifests`"


def test_package_chart_and_image_versions_match():
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == __version__
    assert f"ARG VERSION={__version__}\n" in (REPOSITORY / "Dockerfile").read_text()


@pytest.mark.parametrize("values", VARIANTS)
def test_each_variant_has_valid_manifests_and_arguments(cluster, machine, values):
    manifests = render_chart("--set", values)
    pod = get_pod_spec(manifests)
    arguments = ("apply", "--dry-run=server", "--validate=strict", "--warnings-as-errors", "-f", "-")
    assert "daemonset.apps/amdgpu-labeller" in cluster.run("kubectl", *arguments, stdin=manifests).stdout
    if "remove" not in values:
        hardware_flags = [*get_hardware_flags(machine("radeon")), "--dev-root=/"]
        result = run_labeller(*pod["containers"][0]["args"], *hardware_flags, "--dry-run")
        assert "amd.com/gpu.vram=24G" in result.stdout


def test_values_are_applied_to_pod_spec():
    pod = get_pod_spec(
        render_chart(
            "--set", f"{VARIANTS[-1]},renderGroup=1000992,image.repository=r.example/l,image.tag=20270104"
        )
    )
    assert pod["securityContext"]["supplementalGroups"] == [1000992]
    assert pod["containers"][0]["image"] == "r.example/l:20270104"
    assert pod["containers"][0]["args"][-3:] == ["--vram", "--arch", "--exclude=memory"]


@pytest.mark.parametrize(
    ("values", "flags"),
    [
        ("skipIntegrated=true", ["--skip-integrated"]),
        ("noSerials=true", ["--no-serials"]),
        ("observe=true", ["--observe"]),
        ("nodeCondition.enabled=true", ["--condition"]),
        ("expectGpus=8,faultDelaySeconds=0", ["--expect-gpus=8", "--fault-delay=0"]),
        ("ignore={link-narrow,pcie-errors}", ["--ignore=link-narrow", "--ignore=pcie-errors"]),
        ("extraArgs={--dev-root=/dev,a: #b}", ["--dev-root=/dev", "a: #b"]),
    ],
)
def test_value_adds_only_its_flags(values, flags):
    default, changed = (
        get_pod_spec(render_chart(*extra))["containers"][0]["args"] for extra in ((), ("--set", values))
    )
    assert changed == default + flags


@pytest.mark.parametrize("variant", ["default", "restricted", "feature-file"])
def test_extra_values_extend_pod_spec(variant, tmp_path):
    values = {
        "variant": variant,
        "image": {"digest": f"sha256:{'a' * 64}"},
        "podLabels": {"team": "true"},
        "podAnnotations": {"note": "a: b"},
        "extraEnv": [{"name": "HTTPS_PROXY", "value": "http://proxy.example"}],
        "extraVolumes": [{"name": "names", "configMap": {"name": "names"}}],
        "extraVolumeMounts": [{"name": "names", "mountPath": "/names"}],
    }
    (tmp_path / "values.yaml").write_text(yaml.safe_dump(values))
    default = get_pod_spec(render_chart("--set", f"variant={variant}"))
    [daemon_set] = find_objects("DaemonSet", render_chart("--values", tmp_path / "values.yaml"))
    metadata, pod = daemon_set["spec"]["template"]["metadata"], daemon_set["spec"]["template"]["spec"]
    [container], [default_container] = pod["containers"], default["containers"]
    assert metadata["labels"] == daemon_set["spec"]["selector"]["matchLabels"] | {"team": "true"}
    assert metadata["annotations"] == values["podAnnotations"]
    assert container["image"] == f"{default_container['image']}@sha256:{'a' * 64}"
    assert container["env"] == default_container["env"] + values["extraEnv"]
    assert (
        container["volumeMounts"] == default_container.get("volumeMounts", []) + values["extraVolumeMounts"]
    )
    assert pod["volumes"] == default.get("volumes", []) + values["extraVolumes"]


def test_pod_is_scheduled_only_on_image_architectures(isolated_cluster):
    pools = [{"matchExpressions": [{"key": "pool", "operator": "In", "values": [name]}]} for name in "ab"]
    affinity = {
        "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": pools}}
    }
    for pool in "abc":
        for architecture in ("amd64", "arm64", "s390x"):
            labels = {"pool": pool, "kubernetes.io/os": "linux", "kubernetes.io/arch": architecture}
            isolated_cluster.add_node(f"{pool}-{architecture}", labels)
    isolated_cluster.plane.start_controllers()

    def install_and_list_nodes(name, *values):
        isolated_cluster.run("helm", "install", name, CHART, "-n", "kube-system", "--no-hooks", *values)
        path = f"/apis/apps/v1/namespaces/kube-system/daemonsets/{name}-amdgpu-labeller"
        wait_until(lambda: isolated_cluster.call("GET", path)["status"]["desiredNumberScheduled"])
        pods = isolated_cluster.call("GET", f"/api/v1/pods?labelSelector=app.kubernetes.io/instance={name}")
        return set(re.findall(r"'([abc]-\w+)'", str(pods)))

    assert install_and_list_nodes("all") == {
        f"{pool}-{name}" for pool in "abc" for name in ("amd64", "arm64")
    }
    overrides = (f"--set-json=affinity={json.dumps(affinity)}", "--set=image.architectures={s390x}")
    assert install_and_list_nodes("some", *overrides) == {"a-s390x", "b-s390x"}


def test_restricted_pod_sets_no_ids_for_openshift():
    pod = get_pod_spec(render_chart("--set", "variant=restricted"))
    id_fields = {"runAsUser", "runAsGroup", "fsGroup", "seLinuxOptions"}
    assert not id_fields & (pod["securityContext"] | pod["containers"][0]["securityContext"]).keys()


def test_feature_file_variant_has_no_credentials():
    manifests = render_chart("--set", "variant=feature-file")
    assert [item["kind"] for item in yaml.safe_load_all(manifests)] == ["DaemonSet"]
    assert get_pod_spec(manifests)["automountServiceAccountToken"] is False


def test_only_restricted_variant_passes_restricted_pod_security(cluster):
    namespace = {"name": "strict", "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
    cluster.call("POST", "/api/v1/namespaces", {"metadata": namespace})
    cluster.call(
        "POST", "/api/v1/namespaces/strict/serviceaccounts", {"metadata": {"name": "amdgpu-labeller"}}
    )

    def create_pod(variant):
        pod = {
            "metadata": {"name": variant},
            "spec": get_pod_spec(render_chart("--set", f"variant={variant}")),
        }
        return cluster.request("POST", "/api/v1/namespaces/strict/pods", pod)

    assert create_pod("restricted").status == 201
    assert b"violates PodSecurity" in create_pod("default").data


@pytest.mark.parametrize(
    ("values", "expected_name"),
    [
        ("varient=default", "varient"),
        ("variant=unprivileged", "variant"),
        ("image.repo=x", "repo"),
        ("policy.enable=false", "enable"),
        ("resources.limit.memory=1Gi", "limit"),
        ("kinds={vram,vrem}", "vrem"),
        ("exclude={rack}", "rack"),
        ("renderGroup=render", "renderGroup"),
        ("featureFile.name=../x", "name"),
        ("featureFile.remove=true", "featureFile.remove"),
        ("image.digest=abc", "digest"),
        ("ignore={link-narow}", "link-narow"),
        ("expectGpus=0", "expectGpus"),
        ("serviceAccount.name=x' || 'y", "serviceAccount"),
        ("fullnameOverride=Upper", "fullnameOverride"),
        (r"podLabels.app\.kubernetes\.io/name=other", "podLabels"),
        ("observe=true,variant=feature-file", "observe"),
        ("nodeCondition.enabled=true,policy.enabled=false", "policy.enabled"),
        ("nodeCondition.enabled=true,variant=feature-file", "nodeCondition"),
        ("nodeCondition.enabled=true,observe=true", "nodeCondition"),
    ],
)
def test_invalid_value_error_includes_its_name(values, expected_name):
    with pytest.raises(subprocess.CalledProcessError) as error_info:
        render_chart("--set", values)
    assert re.search(rf"\b{expected_name}\b", error_info.value.stderr)


def test_old_kubernetes_version_error_suggests_disabling_policy():
    with pytest.raises(subprocess.CalledProcessError) as error_info:
        render_chart("--kube-version=1.29.5")
    assert "policy.enabled=false" in error_info.value.stderr
    manifests = render_chart("--kube-version=1.29.5", "--set", "policy.enabled=false")
    assert not re.search("AdmissionPolicy|appArmorProfile", manifests)


@pytest.mark.parametrize(
    ("values", "has_devices"),
    [
        ("variant=default", False),
        ("variant=feature-file", False),
        ("variant=restricted,renderGroup=992", False),
        ("variant=default,renderGroup=992", True),
        ("variant=feature-file,renderGroup=0", True),
    ],
)
def test_host_devices_are_mounted_and_passed_only_with_render_group(values, has_devices):
    pod = get_pod_spec(render_chart("--set", values))
    is_mounted = any(volume["hostPath"]["path"] == "/dev" for volume in pod.get("volumes", ()))
    is_passed = any(argument.startswith("--dev-root") for argument in pod["containers"][0]["args"])
    assert (is_mounted, is_passed) == (has_devices, has_devices)


def test_install_upgrade_and_uninstall_in_another_namespace(isolated_cluster, machine):
    cluster, account = isolated_cluster, "gpus-amdgpu-labeller"
    cluster.apply(POD_MONITORS)
    cluster.run("kubectl", "wait", "--for=condition=Established", "crd", "--all")
    kinds = "ds,sa,clusterrole,clusterrolebinding,validatingadmissionpolicy,validatingadmissionpolicybinding"

    def list_installed():
        query = ("get", f"{kinds},podmonitor", "-A", "-o", "name", "-l", "app.kubernetes.io/instance=gpus")
        # kubectl 1.30 prints an empty list of policies as an object with no name.
        return [name for name in cluster.run("kubectl", *query).stdout.split() if "<unknown>" not in name]

    cluster.run("helm", "install", "gpus", CHART, "-n", "infra", "--create-namespace")
    assert len(list_installed()) == 8
    cluster.wait_for_policy(account, "infra")
    node = cluster.add_node()
    token = cluster.create_pod_token(node, account, "infra")
    kubeconfig = cluster.plane.write_kubeconfig(token)
    run_labeller("--once", *get_hardware_flags(machine("mi250")), DS_NODE_NAME=node, KUBECONFIG=kubeconfig)
    assert omit_health_labels(cluster.get_labels(node)) == load_expected_labels("mi250")

    def edit_zone():
        return cluster.request(
            "PATCH", f"{NODES}/{node}", {"metadata": {"labels": {"zone": "b"}}}, token=token
        )

    assert edit_zone().status == 422

    cluster.run(
        "helm", "upgrade", "gpus", CHART, "-n", "infra", "--set", "variant=restricted,podMonitor.enabled=true"
    )
    assert len(list_installed()) == 9
    assert "volumes" not in get_pod_spec(
        cluster.run("kubectl", "get", "ds", account, "-n", "infra", "-o", "yaml").stdout
    )
    assert edit_zone().status == 422

    cluster.run("helm", "uninstall", "gpus", "-n", "infra")
    wait_until(lambda: list_installed() == [])
    run_labeller("--prune", "--all-nodes", KUBECONFIG=cluster.plane.admin_kubeconfig)
    assert cluster.get_labels(node) == {}


def test_observing_release_does_not_conflict_with_labelling_release(cluster, worker):
    node = worker("mi300x")
    labelling = node.start().wait_for_ready()
    labelling.wait_until(lambda: node.health)
    before = cluster.get_labels(node.name)
    kubeconfig = cluster.write_pod_kubeconfig(node.name, cluster.install_chart("observe=true"))
    with Labeller(*node.arguments, f"--kubeconfig={kubeconfig}", "--observe") as observing:
        observing.wait_for_ready()
        # Both labellers detect these two changes, so each could revert the other's write.
        for mode, count in (("CPX", "64"), ("SPX", "8")):
            node.machine.repartition(mode)
            labelling.wait_until(lambda count=count: node.labels["amd.com/gpu.count"] == count)
        # The observer writes once, to detect whether the annotation's writer is still running.
        assert observing.get_metric("writes_total") <= 1
        assert labelling.get_metric("repairs_total") <= 1
        assert observing.get_metric("errors_total") == 0
        assert "observed" not in cluster.get_node(node.name)["metadata"]["annotations"][INVENTORY_ANNOTATION]
    assert cluster.get_labels(node.name) == before
