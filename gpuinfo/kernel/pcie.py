"""Reads a function's power state, its PCIe links and their error counts.

Each reader raises OSError or ValueError for an unreadable or malformed file, unless it says otherwise.
Reading a link's width or speed wakes a suspended device, so read the runtime status first.
"""

import errno
import posixpath
from contextlib import suppress
from typing import NamedTuple

from gpuinfo.kernel import bus, parsers
from gpuinfo.kernel.reader import Reader
from gpuinfo.kernel.sysfs import Sysfs

ACTIVE_STATUSES = ("active", "unsupported")
UNCORRECTABLE_KINDS = ("fatal", "nonfatal")

_VALID_WIDTHS = frozenset({1, 2, 4, 8, 12, 16, 32})
# The value of the six width bits when the configuration space reads as all ones.
_DISCONNECTED_WIDTH = 63
# Red Hat (QEMU), virtio, VMware and Microsoft, whose ports are emulated.
_HYPERVISOR_VENDORS = frozenset({"1b36", "1af4", "15ad", "1414"})


class LinkEnds(NamedTuple):
    """The directories of a port and of the function below it."""

    port: str
    device: str


def read_runtime_status(sysfs: Sysfs, directory: str) -> str:
    """Return power/runtime_status in the PCI `directory`."""
    try:
        status = sysfs.read(f"{directory}/power/runtime_status").strip()
    except FileNotFoundError:
        return "unsupported"  # a kernel without power management
    if status not in (*ACTIVE_STATUSES, "suspended", "suspending", "resuming", "error"):
        raise ValueError(f"invalid runtime_status {status[:40]!r}")
    return status


def read_power_control(sysfs: Sysfs, directory: str) -> str | None:
    """Return power/control in `directory`: auto if it may suspend, on if it can't, or None on error."""
    return Reader(sysfs, directory, []).read("power/control", str.strip)


def is_on_bus(sysfs: Sysfs, directory: str) -> bool:
    """Return whether current_link_width in `directory` shows that the function responds.

    A function that has fallen off the bus keeps its directory and its cached files.
    """
    try:
        return parsers.parse_integer(sysfs.read(f"{directory}/current_link_width")) != _DISCONNECTED_WIDTH
    except OSError as error:
        if error.errno == errno.EINVAL:  # the PCI core has marked it as disconnected
            return False
        raise


def list_upstream_links(device_path: str) -> list[LinkEnds]:
    """Return the links on `device_path`, from the function's own up to the root port.

    The hop between two links is internal to a switch.
    """
    directories = []
    while bus.get_addresses(posixpath.basename(device_path)):
        directories.append(device_path)
        device_path = posixpath.dirname(device_path)
    return [LinkEnds(port, device) for device, port in zip(directories[::2], directories[1::2], strict=False)]


def read_width(sysfs: Sysfs, directory: str) -> int:
    """Return current_link_width in `directory`, in lanes."""
    return _parse_width(sysfs.read(f"{directory}/current_link_width"))


def read_raw_width(sysfs: Sysfs, directory: str) -> int | None:
    """Return current_link_width in `directory`, even if it is no valid width, or None on error."""
    return Reader(sysfs, directory, []).read("current_link_width", parsers.parse_integer)


def read_max_width(sysfs: Sysfs, link: LinkEnds) -> int:
    """Return the lower max_link_width of the two ends of `link`."""
    return min(map(_parse_width, _read_both_ends(sysfs, link, "max_link_width")))


def is_at_max_speed(sysfs: Sysfs, link: LinkEnds) -> bool:
    """Return whether current_link_speed of `link` reaches the lower max_link_speed of its ends."""
    max_speed = min(map(_parse_speed, _read_both_ends(sysfs, link, "max_link_speed")))
    return _parse_speed(sysfs.read(f"{link.device}/current_link_speed")) >= max_speed


def is_emulated(sysfs: Sysfs, link: LinkEnds) -> bool:
    """Return whether the vendor file of the port of `link` names a hypervisor."""
    try:
        return parsers.parse_pci_id(sysfs.read(f"{link.port}/vendor")) in _HYPERVISOR_VENDORS
    except FileNotFoundError:
        return False


def read_aer_total(sysfs: Sysfs, directory: str, kind: str) -> int:
    """Return the total in `directory`/aer_dev_<kind>: the function's errors of that kind since boot."""
    text = sysfs.read(f"{directory}/aer_dev_{kind}")
    return int(parsers.extract_field(r"^TOTAL_ERR_[A-Z]+ ([0-9]{1,20})$", text, "AER total"))


def _read_both_ends(sysfs: Sysfs, link: LinkEnds, name: str) -> list[str]:
    """Return the file `name` of each end of `link`. A port without link files sets no limit."""
    texts = [sysfs.read(f"{link.device}/{name}")]
    with suppress(FileNotFoundError):
        texts.append(sysfs.read(f"{link.port}/{name}"))
    return texts


def _parse_width(text: str) -> int:
    lanes = parsers.parse_integer(text)
    if lanes not in _VALID_WIDTHS:
        raise ValueError(f"invalid link width {lanes}")
    return lanes


def _parse_speed(text: str) -> float:
    return float(parsers.extract_field(r"\A([0-9]{1,3}(?:\.[0-9])?) GT/s", text, "link speed"))
