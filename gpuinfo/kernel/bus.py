"""Reads the PCI bus: its functions, and the path of each in the device tree."""

import posixpath
import re
from collections.abc import Iterator

from gpuinfo.errors import BusUnreadableError
from gpuinfo.kernel.sysfs import Sysfs, try_list_directory

DEVICES = "bus/pci/devices"

_ADDRESS = re.compile(r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")
_ROOT_BUS = re.compile(r"pci[0-9a-f]{4,8}:[0-9a-f]{2}")
_MAX_BRIDGE_DEPTH = 16


def list_functions(sysfs: Sysfs) -> dict[str, str]:
    """Return the directory of every function in bus/pci/devices, by address. Raises BusUnreadableError."""
    try:
        names = sysfs.list_directory(DEVICES)
        return {name: f"{DEVICES}/{name}" for name in names if _ADDRESS.fullmatch(name)}
    except FileNotFoundError as error:
        # A /sys that consists of bind mounts may have /sys/devices, but no /sys/bus.
        functions = dict(_find_drm_parents(sysfs)) | dict(_walk_functions(sysfs, "devices"))
        buses = try_list_directory(sysfs, "bus")
        if functions or (buses and "pci" not in buses):
            return functions
        raise make_bus_error(error.strerror) from error
    except OSError as error:
        raise make_bus_error(error.strerror) from error


def resolve_device_path(sysfs: Sysfs, directory: str) -> str | None:
    """Return the real path of a function's `directory`, or None if it doesn't resolve below devices/.

    An example is devices/pci0000:00/0000:00:01.1/0000:01:00.0.
    """
    return directory if directory.startswith("devices/") else _resolve_link(sysfs, directory)


def resolve_class_parent(sysfs: Sysfs, link: str) -> str | None:
    """Return the directory of the device that owns `link`, such as class/drm/card1, or None."""
    path = _resolve_link(sysfs, link)
    return path and posixpath.dirname(posixpath.dirname(path))


def get_root_bus(path: str) -> str | None:
    """Return the component of `path` after devices/, or None if that isn't a PCI bus, as under Hyper-V."""
    first = path.split("/")[1]
    return first if _ROOT_BUS.fullmatch(first) else None


def get_addresses(path: str) -> list[str]:
    """Return the PCI addresses in the real `path`, from the root port down to the function itself."""
    return [name for name in path.split("/") if _ADDRESS.fullmatch(name)]


def _resolve_link(sysfs: Sysfs, link: str) -> str | None:
    try:
        path = posixpath.normpath(posixpath.join(posixpath.dirname(link), sysfs.read_link(link)))
    except OSError:
        return None
    return path if path.startswith("devices/") else None


def _walk_functions(sysfs: Sysfs, directory: str, depth: int = 0) -> Iterator[tuple[str, str]]:
    if depth > _MAX_BRIDGE_DEPTH:
        return
    for name in try_list_directory(sysfs, directory) or ():
        is_function = _ADDRESS.fullmatch(name)
        if is_function:
            yield name, f"{directory}/{name}"
        if is_function or _ROOT_BUS.fullmatch(name):
            yield from _walk_functions(sysfs, f"{directory}/{name}", depth + 1)


def _find_drm_parents(sysfs: Sysfs) -> Iterator[tuple[str, str]]:
    """Yield the parents of class/drm/*. This finds GPUs whose root bus is nested, as under Hyper-V."""
    for name in try_list_directory(sysfs, "class/drm") or ():
        directory = resolve_class_parent(sysfs, f"class/drm/{name}") or ""
        if _ADDRESS.fullmatch(posixpath.basename(directory)):
            yield posixpath.basename(directory), directory


def make_bus_error(reason: str | None) -> BusUnreadableError:
    """Return the error for a PCI bus that can't be listed because of `reason`."""
    return BusUnreadableError(
        f"can't list the PCI bus ({DEVICES}: {reason}); check that the sysfs root stands for /sys"
    )
