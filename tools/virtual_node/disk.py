"""The node's root disk: Debian with systemd, containerd and the kubelet."""

import shutil
from pathlib import Path

from tools.cache import compute_digest, get_or_build
from tools.driver_guest.debian import create_disk_image, create_tree, run_in_tree
from tools.programs import SPECS, find_program

_FILES = Path(__file__).with_name("files")
_PACKAGES = (
    *("systemd", "systemd-sysv", "dbus", "udev", "kmod", "iproute2", "iptables", "procps"),
    *("containerd", "runc", "containernetworking-plugins", "busybox-static", "qemu-guest-agent"),
)
_SETUP_SCRIPT = """
systemctl enable systemd-networkd
systemctl mask systemd-networkd-wait-online.service getty.target timers.target
"""


def prepare_base_disk() -> Path:
    def build_disk(directory: Path) -> None:
        tree = directory / "tree"
        create_tree(tree, _PACKAGES)
        shutil.copytree(_FILES, tree, dirs_exist_ok=True)
        run_in_tree(tree, _SETUP_SCRIPT)
        # With this name, the API server finds the kubelet at the port that QEMU forwards.
        (tree / "etc/hostname").write_text("localhost\n")
        (tree / "etc/resolv.conf").write_text("")
        shutil.copy(find_program("kubelet"), tree / "usr/local/bin")
        create_disk_image(tree, directory / "root.raw")
        shutil.rmtree(tree)

    key = compute_digest(_FILES, text=repr((_PACKAGES, _SETUP_SCRIPT, SPECS)))
    return get_or_build("node-base", key, build_disk) / "root.raw"
