"""Imports container images to copies of the node's root disk.

An import is slow under emulation, so the images that rarely change have a cached disk of their own.
"""

import shutil
import string
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tools import release
from tools.cache import compute_digest, get_or_build, log_progress
from tools.driver_guest.debian import BUILD_TIMEOUT_SECONDS, run_on_host
from tools.driver_guest.emulator import prepare_emulator_tree
from tools.driver_guest.guest import start_guest
from tools.driver_guest.hardware import Hardware
from tools.driver_guest.kernel import Kernel
from tools.image import archive_tree, build_current_archive, build_image_archive
from tools.virtual_node.disk import prepare_base_disk

# The work tree may have the same version number as the latest release.
RELEASED_IMAGE_TAG = f"{release.LATEST_VERSION}-released"
# udev loads none of these: tests decide when amdgpu loads, and the others would bind to the console chip.
KERNEL_ARGUMENTS = ("apparmor=0", "modprobe.blacklist=amdgpu,aty128fb,radeonfb,radeon")
_PAUSE_COMMAND = ["/busybox", "sh", "-c", "trap exit TERM; /busybox sleep 2147483647 & wait"]


def prepare_released_disk(kernel: Kernel) -> Path:
    """Return a root disk with the pause image and the latest release's image."""
    released_archive = build_image_archive(
        "released-image",
        release.prepare_release_tree(release.LATEST_VERSION),
        f"docker.io/library/amdgpu-labeller:{RELEASED_IMAGE_TAG}",
    )
    archives = [_prepare_pause_archive(), released_archive]
    return _import_images("node-released", kernel, prepare_base_disk(), archives)


def prepare_node_disk(kernel: Kernel) -> Path:
    """Return a root disk that also has the work tree's image."""
    return _import_images("node-current", kernel, prepare_released_disk(kernel), [build_current_archive()])


def _prepare_pause_archive() -> Path:
    busybox = prepare_emulator_tree() / "usr/bin/busybox"

    def build_archive(directory: Path) -> None:
        with tempfile.TemporaryDirectory() as tree:
            Path(tree).chmod(0o755)
            shutil.copy(busybox, tree)
            archive_tree(tree, directory / "image.tar", "localhost/pause:1", _PAUSE_COMMAND)

    return (
        get_or_build("pause-image", compute_digest(busybox, text=repr(_PAUSE_COMMAND)), build_archive)
        / "image.tar"
    )


def _import_images(cache_name: str, kernel: Kernel, source_disk: Path, archives: Sequence[Path]) -> Path:
    def build_disk(directory: Path) -> None:
        disk = directory / "root.raw"
        run_on_host("cp", "--sparse=always", source_disk, disk)
        with start_guest(
            kernel,
            Hardware(gpu_count=1),
            disk,
            data_disks=archives,
            is_root_persistent=True,
            kernel_arguments=KERNEL_ARGUMENTS,
        ) as guest:
            guest.run("systemctl start containerd")
            for archive, letter in zip(archives, string.ascii_lowercase[2:], strict=False):
                log_progress(f"Importing {archive} ...")
                guest.run(f"ctr -n k8s.io images import /dev/vd{letter}", timeout=BUILD_TIMEOUT_SECONDS)
            guest.power_off()

    # Each input is in the cache, where only a rebuild changes its modification time.
    key = compute_digest(text=repr([path.stat().st_mtime_ns for path in (source_disk, *archives)]))
    return get_or_build(cache_name, key, build_disk) / "root.raw"
