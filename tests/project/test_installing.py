"""The package, installed as users install it, into an empty environment outside the checkout."""

import json
import shutil
import subprocess
import sys
import venv

import pytest

from gpuinfo import __version__
from tools.manifests import REPOSITORY
from tools.process import CLEAN_ENVIRONMENT, get_hardware_flags, omit_health_labels
from tools.samples import load_expected_labels


def run_command(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def build_wheel(source, directory):
    run_command(sys.executable, "-m", "build", "--no-isolation", cwd=source / directory)
    return next((source / directory / "dist").glob("*.whl"))


def create_git_url(source, directory):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], [*identity, "commit", "-m", "test"]):
        run_command("git", *arguments, cwd=source)
    return f"git+file://{source}" + (directory and f"#subdirectory={directory}")


@pytest.fixture(params=[build_wheel, create_git_url])
def install(request, tmp_path):
    """A function that installs the distribution in a repository `directory`, and returns the venv's path."""

    def install(directory, *arguments):
        source, venv_directory = tmp_path / "source", tmp_path / "venv"
        ignored = shutil.ignore_patterns(".*", "__pycache__", "dist", "mutants")
        shutil.copytree(REPOSITORY, source, symlinks=True, ignore=ignored)
        venv.create(venv_directory, symlinks=True)
        pip = [sys.executable, "-m", "pip", "--python", venv_directory / "bin/python"]
        run_command(*pip, "install", *arguments, request.param(source, directory))
        shutil.rmtree(source)
        assert list(venv_directory.glob("lib/*/site-packages/gpuinfo/py.typed"))
        return venv_directory

    return install


@pytest.mark.timeout(900)
def test_every_installed_command_works(install, tmp_path, machine, cluster):
    programs = install("", "--no-compile") / "bin"
    node, hardware_flags = (
        cluster.add_node(labels={"installed": tmp_path.name[:60]}),
        get_hardware_flags(machine("mi300x")),
    )
    options = {"cwd": tmp_path, "env": CLEAN_ENVIRONMENT}
    dump = json.loads(run_command(programs / "gpuinfo", "dump", "--format=json", *hardware_flags, **options))
    assert [gpu["product"] for gpu in dump["gpus"]] == ["MI300X"] * 8
    access_flags = [f"--node-name={node}", f"--kubeconfig={cluster.write_pod_kubeconfig(node)}"]
    run_command(programs / "k8s-node-labeller", "--once", *access_flags, *hardware_flags, **options)
    assert omit_health_labels(cluster.get_labels(node)).items() >= load_expected_labels("mi300x").items()
    admin_flags = [
        f"--kubeconfig={cluster.plane.admin_kubeconfig}",
        f"--selector=installed={tmp_path.name[:60]}",
    ]
    assert node in run_command(programs / "kubectl-amdgpu", "nodes", *admin_flags, **options)


@pytest.mark.timeout(900)
def test_standalone_gpuinfo_is_small_and_works_with_pinned_click(install, tmp_path, machine):
    venv_directory = install("packaging/gpuinfo", "click==8.1.*")
    files = [path for path in venv_directory.glob("lib/**/*") if path.is_file()]
    assert sum(path.stat().st_size for path in files) <= 25e6
    assert not [
        path for path in files if {"labeller", "kubernetes"} & set(path.relative_to(venv_directory).parts)
    ]

    def run_gpuinfo(*arguments):
        return run_command(venv_directory / "bin/gpuinfo", *arguments, cwd=tmp_path, env=CLEAN_ENVIRONMENT)

    root = f"--sysfs-root={machine('radeon').root}"
    assert __version__ in run_gpuinfo("--version")
    assert "AMD Radeon RX 7900 XTX" in run_gpuinfo("dump", "--format=yaml", root)
    assert "nothing wrong" in run_gpuinfo("doctor", root)
