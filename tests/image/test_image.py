"""Run by `make image-test`."""

import os
import re
import subprocess
import sys

import pytest
import urllib3

from gpuinfo.catalog import names
from tools.cache import CACHE
from tools.cluster import ACCOUNT, UPDATE_VERBS
from tools.control_plane import find_free_port
from tools.image import build_image_archive, mount_image
from tools.manifests import DEPLOY, REPOSITORY, get_pod_spec, render_chart
from tools.process import omit_health_labels
from tools.samples import load_expected_labels
from tools.waiting import wait_until

pytestmark = [pytest.mark.image, pytest.mark.timeout(3600)]

GO_KINDS = ["vram", "cu-count", "simd-count", "device-id", "family", "product-name"]


@pytest.fixture(scope="module")
def image():
    with mount_image(os.environ.get("BASE_IMAGE")) as image:
        yield image


@pytest.fixture
def check_labelling(image, cluster, machine):
    def check(pod, kinds=None, account=ACCOUNT, while_running=lambda: None):
        node, hardware = cluster.add_node(labels={"beta.amd.com/gpu.vram.64G": "8"}), machine("mi300x")

        def get_expected_labels(name):
            labels = load_expected_labels(name)
            return {
                key: labels[key] for key in labels if not kinds or key.split("gpu.")[1].split(".")[0] in kinds
            }

        run_options = {"node": node, "sysfs": hardware.root, "plane": cluster.plane}
        with image.run(pod, token=cluster.create_pod_token(node, account), **run_options) as process:
            wait_until(lambda: omit_health_labels(cluster.get_labels(node)) == get_expected_labels("mi300x"))
            hardware.load_sample("radeon")
            wait_until(lambda: omit_health_labels(cluster.get_labels(node)) == get_expected_labels("radeon"))
            while_running()
            process.terminate()
            assert process.wait(30) == 0

    return check


def build_go_style_pod(**container):
    """Return a pod spec like those of AMD's manifest and GPU Operator."""
    container |= {
        "workingDir": "/root",
        "env": [{"name": "DS_NODE_NAME"}],
        "securityContext": {"privileged": True},
        "volumeMounts": [{"name": name, "mountPath": f"/{name}"} for name in ("sys", "dev")],
    }
    volumes = [{"name": name, "hostPath": {"path": f"/{name}"}} for name in ("sys", "dev")]
    return {"containers": [container], "volumes": volumes}


def test_shipped_daemon_set_labels_node(check_labelling):
    pod = get_pod_spec((DEPLOY / "labeller-ds.yaml").read_text())
    [container] = pod["containers"]

    def check_probes():
        for name in ("livenessProbe", "readinessProbe"):
            url = f"http://127.0.0.1:{container['ports'][0]['containerPort']}{container[name]['httpGet']['path']}"
            wait_until(lambda url=url: urllib3.request("GET", url).status == 200)

    check_labelling(pod, while_running=check_probes)


def test_restricted_variant(check_labelling):
    check_labelling(get_pod_spec(render_chart("--set", f"variant=restricted,port={find_free_port()}")))


def test_image_works_with_amd_manifest(check_labelling, cluster):
    pod = build_go_style_pod(command=["./k8s-node-labeller"], args=[f"-{kind}" for kind in GO_KINDS])
    check_labelling(pod, GO_KINDS, cluster.add_account(UPDATE_VERBS))


def test_image_works_with_gpu_operator(check_labelling, cluster):
    kinds = [*GO_KINDS, "driver-version"]
    pod = build_go_style_pod(
        command=["sh", "-c", "./k8s-node-labeller " + " ".join(f"-{kind}" for kind in kinds)]
    )
    check_labelling(pod, kinds, cluster.add_account(UPDATE_VERBS))


def test_feature_file_variant_and_its_removal(image, machine, tmp_path):
    directory = tmp_path / "features.d"
    directory.mkdir()
    run_options = {"node": "n", "sysfs": machine("radeon").root, "host_paths": {"/features.d": directory}}
    values = f"variant=feature-file,featureFile.folder=/features.d,port={find_free_port()}"
    with image.run(get_pod_spec(render_chart("--set", values)), **run_options):
        wait_until((directory / "amdgpu").exists)
    assert "amd.com/gpu.product=RX7900XTX\n" in (directory / "amdgpu").read_text()

    pod = get_pod_spec(render_chart("--set", f"{values},featureFile.remove=true"))
    with image.run(pod, container=pod["initContainers"][0], **run_options) as process:
        assert process.wait(30) == 0
    assert list(directory.iterdir()) == []


def test_restricted_variant_works_with_openshift_uid(check_labelling):
    pod = get_pod_spec(render_chart("--set", f"variant=restricted,port={find_free_port()}"))
    pod["securityContext"] |= {"runAsUser": 1000680000, "runAsGroup": 0}
    check_labelling(pod)


def test_documented_build_opens_render_nodes_under_the_gpu_operator(image, machine, tmp_path):
    argument, group = re.search(
        r"--build-arg (RUN_AS=\d+:(\d+))", (REPOSITORY / "docs/install.md").read_text()
    ).groups()
    (tmp_path / "dri").mkdir()
    tmp_path.chmod(0o755)
    (node := tmp_path / "dri/renderD128").touch(0o660)
    os.chown(node, 0, int(group))
    command = ["sh", "-c", "./k8s-node-labeller -firmware -dry-run -dev-root=/host/dev"]
    container = {"command": command, "volumeMounts": [{"name": "nodes", "mountPath": "/host/dev"}]}
    pod = {"containers": [container], "volumes": [{"name": "nodes", "hostPath": {"path": str(tmp_path)}}]}

    def read_log(candidate):
        with candidate.run(pod, node="n", sysfs=machine("radeon").root, stderr=subprocess.PIPE) as process:
            return process.stderr.read()

    assert "Permission denied" in read_log(image)
    archive = build_image_archive(
        "image-run-as", REPOSITORY, "run-as", os.environ.get("BASE_IMAGE"), (argument,)
    )
    with mount_image(archive=archive) as rebuilt:
        # A regular file replaces the render node, so open() succeeds and the ioctl fails.
        assert "Inappropriate ioctl" in read_log(rebuilt)


def test_image_is_at_most_150_mb(image):
    unpacked, gzipped = image.measure_sizes()
    print(f"\nThe image is {unpacked / 1e6:.0f} MB, and {gzipped / 1e6:.0f} MB gzipped.")
    assert unpacked <= 150e6


@pytest.mark.parametrize("name", ["k8s-node-labeller", "gpuinfo", "kubectl-amdgpu"])
def test_each_command_is_on_the_path(image, machine, name):
    pod = {"containers": [{"command": [name, "--help"]}]}
    with image.run(pod, node="n", sysfs=machine("radeon").root, stdout=subprocess.PIPE) as process:
        assert process.stdout.read().startswith("Usage: ")


def test_suite_passes_on_the_images_python_and_packages(image, machine, tmp_path):
    """The files removed from the image are never needed. Only the test tools are added."""
    shipped = set(re.findall(r"^([\w-]+)==", (REPOSITORY / "requirements/runtime.txt").read_text(), re.M))
    shipped.remove("attrs")  # the tests' own jsonschema needs it
    lines = (REPOSITORY / "requirements/dev.txt").read_text().splitlines()
    requirements = "\n".join(line for line in lines if line.partition("==")[0] not in shipped)
    [python] = (image.root / "opt/labeller/lib").iterdir()
    install = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--no-deps", "-r", "-"]
    target = [f"--python-version={python.name.removeprefix('python')}", f"--target={tmp_path}/suite/packages"]
    subprocess.run([*install, *target], input=requirements, text=True, check=True)
    for name in ("deploy", "docs", "tests", "tools", "Dockerfile", "pyproject.toml"):
        subprocess.run(["cp", "--archive", REPOSITORY / name, tmp_path / "suite"], check=True)
    (tmp_path / "tmp").mkdir()
    (tmp_path / "tmp").chmod(0o1777)

    directories = {"/suite": tmp_path / "suite", "/tmp": tmp_path / "tmp", str(CACHE): CACHE}
    variables = {"PYTHONPATH": "/suite/packages", "XDG_CACHE_HOME": str(CACHE.parent)}
    container = {
        "command": [
            "/opt/labeller/bin/python",
            "-m",
            "pytest",
            "-q",
            "--tb=short",
            "tests/unit",
            "tests/cluster",
        ],
        # These test the chart or the last release, and need programs that the image lacks.
        "args": [
            f"--ignore=tests/cluster/test_{name}.py" for name in ("alerts", "chart", "installs", "upgrade")
        ],
        "workingDir": "/suite",
        "env": [{"name": name, "value": value} for name, value in variables.items()],
        "securityContext": {"runAsUser": 0, "runAsGroup": 0},
        "volumeMounts": [{"name": mount_path, "mountPath": mount_path} for mount_path in directories],
    }
    volumes = [
        {"name": mount_path, "hostPath": {"path": host_path}} for mount_path, host_path in directories.items()
    ]
    with image.run(
        {"containers": [container], "volumes": volumes}, node="n", sysfs=machine("cpu-only").root
    ) as process:
        assert process.wait(3000) == 0


def test_image_has_libudev_and_bytecode_and_no_build_tools(image, machine):
    script = (
        "import pyudev, gpuinfo, os; pyudev.Context(); print(os.getuid(), os.path.exists(gpuinfo.__cached__))"
    )
    pod = {"containers": [{"command": ["/opt/labeller/bin/python", "-Bc", script]}]}
    with image.run(pod, node="n", sysfs=machine("radeon").root, stdout=subprocess.PIPE) as process:
        assert process.stdout.read() == "65532 True\n"
    programs = {
        path.name
        for directory in ("usr", "opt/labeller")
        for path in (image.root / directory / "bin").iterdir()
    }
    assert programs & {"python3", "pip", "pip3", "gcc", "cc", "make"} == {"python3"}
    assert image.settings["Labels"]["org.opencontainers.image.licenses"] == "Apache-2.0"


def test_gpu_names_match_go_image(image, reference_directory):
    image_table = names.load_table(image.root / names.INSTALLED_TABLE.lstrip("/"))
    go_table = names.load_table(reference_directory / "amdgpu.ids")
    assert {key: names.get_built_in_name(*key) or image_table.get(key) for key in go_table} == go_table
