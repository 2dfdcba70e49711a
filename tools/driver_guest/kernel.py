"""Debian's kernels. Each is downloaded on first use; delete its cache directory to get a newer version."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from tools.cache import compute_digest, get_or_build
from tools.driver_guest.debian import BACKPORTS_SUITE, SUITE, create_disk_image, run_in_tree
from tools.driver_guest.emulator import prepare_emulator_tree, prepare_firmware_directory

KERNEL_SUITES = {"stable": SUITE, "backports": BACKPORTS_SUITE}
_BUILD_SCRIPT = Path(__file__).with_name("build_kernel.sh")


@dataclass(frozen=True)
class Kernel:
    release: str
    image: Path
    initramfs: Path
    modules_disk: Path


def prepare_kernel(name: str) -> Kernel:
    """Return the kernel that `name`, a key of KERNEL_SUITES, selects."""
    if name not in KERNEL_SUITES:
        raise ValueError(f"unknown kernel {name!r}: expected one of {', '.join(KERNEL_SUITES)}")
    emulator_tree = prepare_emulator_tree()

    def build_kernel(directory: Path) -> None:
        shutil.copy(_BUILD_SCRIPT, directory)
        script = f"sh {_BUILD_SCRIPT.name} {KERNEL_SUITES[name]}"
        run_in_tree(emulator_tree, script, output_directory=directory)
        create_disk_image(directory / "disk", directory / "modules.raw")
        shutil.rmtree(directory / "disk")

    # The modules disk has a copy of the firmware, which must match the files that the GPU model reads.
    key = compute_digest(_BUILD_SCRIPT, text=str(prepare_firmware_directory().stat().st_mtime_ns))
    directory = get_or_build(f"kernel-{name}", key, build_kernel)
    return Kernel(
        release=(directory / "release").read_text().strip(),
        image=directory / "vmlinuz",
        initramfs=directory / "initramfs",
        modules_disk=directory / "modules.raw",
    )
