"""The driver guest's disks: Debian with the runtime requirements, the work tree's code, and ROCm."""

import shutil
from pathlib import Path

import tomli

from tools import programs
from tools.cache import compute_digest, get_or_build
from tools.driver_guest.debian import create_disk_image, create_tree, run_in_tree
from tools.manifests import REPOSITORY

# Where init.sh mounts the disks.
PROJECT_MOUNT_POINT = "/opt/project"
ROCM_MOUNT_POINT = "/opt/rocm"

_INIT_SCRIPT = Path(__file__).with_name("init.sh")
_REQUIREMENTS = REPOSITORY / "requirements/runtime.txt"
_PACKAGES = (
    *("busybox-static", "iproute2", "kmod", "pciutils", "procps", "qemu-guest-agent"),
    *("libdrm-common", "libudev1", "python3", "python3-pip"),
)
_SETUP_SCRIPT = f"""
pip install --break-system-packages --ignore-installed --no-cache-dir --require-hashes -r /requirements.txt
echo {PROJECT_MOUNT_POINT} > "$(python3 -c 'import site; print(site.getsitepackages()[0])')/project.pth"
mkdir {PROJECT_MOUNT_POINT} {ROCM_MOUNT_POINT}
"""
_ROCM_SPECS = ("hip-runtime-amd 6.3.*",)


def prepare_root_disk() -> Path:
    """Return the image. The tree that it was made from is next to it."""

    def build_root_disk(directory: Path) -> None:
        tree = directory / "tree"
        create_tree(tree, _PACKAGES)
        shutil.copy(_REQUIREMENTS, tree / "requirements.txt")
        run_in_tree(tree, _SETUP_SCRIPT)
        shutil.copy(_INIT_SCRIPT, tree / "usr/sbin/init")
        (tree / "usr/sbin/init").chmod(0o755)
        create_disk_image(tree, directory / "root.raw")

    key = compute_digest(_INIT_SCRIPT, _REQUIREMENTS, text=repr((_PACKAGES, _SETUP_SCRIPT)))
    return get_or_build("driver-guest", key, build_root_disk) / "root.raw"


def prepare_rocm_disk() -> Path:
    def build_rocm_disk(directory: Path) -> None:
        create_disk_image(programs.prepare_bin_directory(_ROCM_SPECS).parent, directory / "rocm.raw")

    return get_or_build("rocm-disk", compute_digest(text=repr(_ROCM_SPECS)), build_rocm_disk) / "rocm.raw"


def create_project_disk(output_directory: Path) -> Path:
    """Copy the work tree's packages and commands to an image, compiled by the guest's Python."""
    project = output_directory / "project"
    pyproject = tomli.loads((REPOSITORY / "pyproject.toml").read_text())
    for package in pyproject["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]:
        shutil.copytree(REPOSITORY / package, project / package, ignore=shutil.ignore_patterns("__pycache__"))
    (project / "bin").mkdir()
    for name, entry_point in pyproject["project"]["scripts"].items():
        module, function = entry_point.split(":")
        launcher = project / "bin" / name
        launcher.write_text(
            f"#!/usr/bin/python3\nfrom {module} import {function}\nraise SystemExit({function}())\n"
        )
        launcher.chmod(0o755)
    run_in_tree(
        prepare_root_disk().with_name("tree"),
        f"python3 -m compileall -q --invalidation-mode unchecked-hash -d {PROJECT_MOUNT_POINT} .\n"
        "chmod -R a+rX .",
        output_directory=project,
    )
    return create_disk_image(project, output_directory / "project.raw")
