"""Reads the state of the amdgpu module, and which parts of /sys this process can see."""

import os
from typing import Literal

from gpuinfo.discovery.host import Environment, Host
from gpuinfo.health.vitals import NSPAWN_MOUNTS
from gpuinfo.kernel.modprobe import find_blacklist_sources
from gpuinfo.kernel.sysfs import DirectorySysfs, Sysfs, try_list_directory
from gpuinfo.records import Inventory


def read_environment(host: Host, inventory: Inventory) -> Environment:
    """Return what may explain a GPU of `inventory` that has no driver, or an empty `inventory`, on `host`."""
    if host.environment:
        return host.environment
    sysfs, drivers = host.sysfs, {gpu.driver for gpu in inventory.functions}
    loaded = _has_directory(sysfs, "module/amdgpu")
    sees_modules = _has_directory(sysfs, "module")
    if not _has_directory(sysfs, "bus/pci"):
        # Such a view consists of bind mounts, as a systemd-nspawn machine's is.
        missing = [path for path in NSPAWN_MOUNTS if not _has_directory(sysfs, path)]
    else:
        # With its own network namespace, the machine sees every required directory except the modules.
        hidden = ("amdgpu" in drivers and not loaded) or (None in drivers and not sees_modules)
        missing = ["module/amdgpu"] if hidden else []
    blacklists = []
    if host.sysfs_root and None in drivers and not loaded:
        blacklists = find_blacklist_sources(DirectorySysfs(os.path.dirname(host.sysfs_root)))
    return Environment(
        driver_loaded=loaded if sees_modules else None,
        blacklisted_in=tuple(blacklists),
        missing_mounts=tuple(missing),
        sandbox=None if inventory.gpus else _detect_sandbox(sysfs),
    )


def _detect_sandbox(sysfs: Sysfs) -> Literal["wsl", "gvisor"] | None:
    if "dxg" in (try_list_directory(sysfs, "class/misc") or ()):
        return "wsl"
    # Linux fills these directories. gVisor makes them empty, but for the few devices that it passes through.
    buses, modules, power = (try_list_directory(sysfs, path) for path in ("bus", "module", "power"))
    return "gvisor" if (buses == [] and not modules) or modules == power == [] else None


def _has_directory(sysfs: Sysfs, directory: str) -> bool:
    return try_list_directory(sysfs, directory) is not None
