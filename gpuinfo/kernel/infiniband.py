"""Reads the class of RDMA devices, which covers InfiniBand and RoCE."""

import posixpath
from typing import NamedTuple

from gpuinfo.kernel import bus, parsers
from gpuinfo.kernel.reader import Reader
from gpuinfo.kernel.sysfs import Sysfs, try_list_directory

DEVICES = "class/infiniband"
# IB_PORT_ACTIVE and IB_PORT_ACTIVE_DEFER.
_ACTIVE_STATES = ("4", "5")


class RdmaPort(NamedTuple):
    """A port of the NIC at a PCI `address`. `is_active` is None if its state can't be read."""

    address: str
    number: int
    is_active: bool | None


def read_parents(sysfs: Sysfs) -> dict[str, str]:
    """Return the parent of each device in class/infiniband, by name. A PCI parent is given by address."""
    names = [name for name in try_list_directory(sysfs, DEVICES) or () if name.isprintable()]
    return {name: _read_parent(sysfs, f"{DEVICES}/{name}") for name in names}


def read_ports(sysfs: Sysfs) -> tuple[RdmaPort, ...]:
    """Return the ports in class/infiniband/*/ports of each physical PCI function. Raises OSError.

    Virtual functions and software devices are left out, since they are created and removed for jobs.
    """
    try:
        names = sysfs.list_directory(DEVICES)
    except FileNotFoundError:  # ib_core isn't loaded
        return ()
    ports = []
    for name in filter(str.isprintable, names):
        files, address = Reader(sysfs, f"{DEVICES}/{name}", []), _read_parent(sysfs, f"{DEVICES}/{name}")
        is_virtual = Reader(sysfs, f"{bus.DEVICES}/{address}", []).read_link_name("physfn")
        if bus.get_addresses(address) and not is_virtual:
            for number in filter(str.isdecimal, sysfs.list_directory(f"{files.directory}/ports")):
                ports.append(RdmaPort(address, int(number), files.read(f"ports/{number}/state", _is_active)))
    return tuple(sorted(ports, key=lambda port: port[:2]))


def is_exclusive(sysfs: Sysfs) -> bool:
    """Return whether module/ib_core/parameters/netns_mode hides the devices of other network namespaces."""
    return Reader(sysfs, "module/ib_core", []).read("parameters/netns_mode", str.strip) == "N"


def _is_active(state: str) -> bool:
    return parsers.extract_field(r"\A([0-9]): ", state, "port state") in _ACTIVE_STATES


def _read_parent(sysfs: Sysfs, entry: str) -> str:
    # In a copy of /sys the entry may be a directory, not a symlink.
    parent = bus.resolve_class_parent(sysfs, entry) or Reader(sysfs, entry, []).read_link_name("device")
    return posixpath.basename(parent or "")
