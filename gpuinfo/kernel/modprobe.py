"""Finds the settings that keep the amdgpu module from loading."""

import re

from gpuinfo.kernel.reader import Reader
from gpuinfo.kernel.sysfs import Sysfs

_MODPROBE_DIRS = ("etc/modprobe.d", "run/modprobe.d", "usr/local/lib/modprobe.d", "usr/lib/modprobe.d")
_MODPROBE_RULE = re.compile(
    r"^[ \t]*(blacklist[ \t]+amdgpu|install[ \t]+amdgpu[ \t]+\S*/(true|false))(?!\S)", re.M
)
_KERNEL_ARGUMENT = re.compile(r"(?<!\S)(\S*blacklist=(\S+,)?amdgpu(,\S*)?|nomodeset|amdgpu\.modeset=0)(?!\S)")


def find_blacklist_sources(root: Sysfs) -> list[str]:
    """Return the modprobe.d/*.conf files and the proc/cmdline argument that block amdgpu.

    `root` corresponds to /, the parent of the sysfs root.
    """
    files = Reader(root, ".", [])
    sources = [
        f"/{directory}/{name}"
        for directory in _MODPROBE_DIRS
        for name in sorted(files.list_directory(directory) or ())
        if name.endswith(".conf") and _MODPROBE_RULE.search(files.read(f"{directory}/{name}", str) or "")
    ]
    if argument := files.read("proc/cmdline", _KERNEL_ARGUMENT.search):
        sources.append(f"the kernel command line ({argument[0]})")
    return sources
