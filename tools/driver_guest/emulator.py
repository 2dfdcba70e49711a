"""QEMU and the GPU firmware from Debian's backports, in a tree of their own.

The host's QEMU isn't used, because the vfio-user-pci device needs version 10.1 or later.
"""

from collections.abc import Iterable
from pathlib import Path

from tools.cache import compute_digest, get_or_build
from tools.driver_guest.debian import create_tree

# kmod and busybox build the initramfs. QEMU runs socat for forwarded connections.
_PACKAGES = ("busybox-static", "kmod", "socat", "xz-utils")
_BACKPORTS_PACKAGES = ("firmware-amd-graphics", "qemu-system-x86")


def prepare_emulator_tree() -> Path:
    key = compute_digest(text=repr((_PACKAGES, _BACKPORTS_PACKAGES)))
    return get_or_build("emulator", key, lambda tree: create_tree(tree, _PACKAGES, _BACKPORTS_PACKAGES))


def prepare_firmware_directory() -> Path:
    return prepare_emulator_tree() / "usr/lib/firmware/amdgpu"


def build_qemu_command(shared_paths: Iterable[Path], *, has_host_network: bool) -> list[str | Path]:
    """Return the command that starts QEMU with access to `shared_paths`, and no other host file.

    QEMU is killed when the thread that started the command exits.
    """
    command: list[str | Path] = ["bwrap", "--die-with-parent", "--unshare-pid", "--clearenv"]
    command += ["--ro-bind", prepare_emulator_tree() / "usr", "/usr", "--setenv", "PATH", "/usr/bin"]
    for name in ("bin", "lib", "lib64"):
        command += ["--symlink", f"usr/{name}", f"/{name}"]
    # QEMU keeps the overlays of snapshot disks in /var/tmp.
    command += ["--dev", "/dev", "--proc", "/proc", "--dir", "/var/tmp"]
    for path in shared_paths:
        command += ["--bind", path, path]
    if not has_host_network:
        command.append("--unshare-net")
    return [*command, "qemu-system-x86_64"]
