"""Debian root trees on the host: installing packages, running commands in them, and making disk images."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from tools.image import prepare_debian_tree

SUITE = "trixie"
BACKPORTS_SUITE = f"{SUITE}-backports"
HOST_PACKAGES = {"bwrap": "bubblewrap", "debootstrap": "debootstrap", "mke2fs": "e2fsprogs"}
BUILD_TIMEOUT_SECONDS = 1800

_APT_CONFIG = """\
APT::Install-Recommends "false";
Acquire::Languages "none";
Acquire::Retries "3";
// The backports index expires after a week, and a mirror may lag by more.
Acquire::Check-Valid-Until "false";
APT::Sandbox::User "root";
Dpkg::Options { "--force-unsafe-io"; "--force-confold"; };
"""


def run_on_host(*command: str | Path) -> str:
    """Return the command's stdout. Raise RuntimeError with its output if it fails."""
    result = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=BUILD_TIMEOUT_SECONDS
    )
    if result.returncode:
        raise RuntimeError(
            f"{' '.join(map(str, command))} exited with status {result.returncode}:\n"
            f"{result.stdout[-2000:]}{result.stderr[-2000:]}"
        )
    return result.stdout


def run_in_tree(tree: Path, script: str, *, output_directory: Path | None = None) -> str:
    """Run a shell script with `tree` as its root directory, and return its stdout.

    With `output_directory`, the tree is read-only and the script runs in that directory, mounted at /mnt.
    """
    if output_directory:
        options = ["--ro-bind", tree, "/", "--bind", output_directory, "/mnt", "--chdir", "/mnt"]
    else:
        options = ["--bind", tree, "/", "--chdir", "/"]
    options += ["--dev", "/dev", "--proc", "/proc", "--perms", "1777", "--tmpfs", "/tmp"]
    options += ["--ro-bind", "/etc/resolv.conf", "/etc/resolv.conf", "--ro-bind", "/etc/hosts", "/etc/hosts"]
    options += ["--unshare-pid", "--die-with-parent", "--cap-add", "ALL", "--clearenv"]
    environment = {name: value for name, value in os.environ.items() if name.lower().endswith("_proxy")}
    environment |= {"PATH": "/usr/sbin:/usr/bin", "DEBIAN_FRONTEND": "noninteractive"}
    for name, value in environment.items():
        options += ["--setenv", name, value]
    return run_on_host("bwrap", *options, "sh", "-ec", script)


def create_tree(tree: Path, packages: Sequence[str], backports_packages: Sequence[str] = ()) -> None:
    """Create a minimal Debian in `tree`, with these packages installed and no service started."""
    run_on_host("cp", "--archive", "--no-target-directory", prepare_debian_tree(), tree)
    sources = tree / "etc/apt/sources.list"
    mirror = sources.read_text().split()[1]
    sources.write_text(f"deb {mirror} {SUITE} main\ndeb {mirror} {BACKPORTS_SUITE} main non-free-firmware\n")
    (tree / "etc/apt/apt.conf.d/99guest").write_text(_APT_CONFIG)
    (tree / "etc/hosts").write_text("127.0.0.1 localhost\n")
    service_policy = tree / "usr/sbin/policy-rc.d"
    service_policy.write_text("#!/bin/sh\nexit 101\n")
    service_policy.chmod(0o755)
    commands = ["apt-get update --error-on=any", f"apt-get install --yes {' '.join(packages)}"]
    if backports_packages:
        commands.append(f"apt-get install --yes -t {BACKPORTS_SUITE} {' '.join(backports_packages)}")
    run_in_tree(tree, "\n".join([*commands, "apt-get clean", "rm -r /var/lib/apt/lists/*"]))


def create_disk_image(directory: Path, image: Path) -> Path:
    """Write a sparse 4 GiB ext4 image with the contents of `directory`."""
    run_on_host("mke2fs", "-q", "-t", "ext4", "-O", "^has_journal", "-d", directory, image, "4G")
    return image
