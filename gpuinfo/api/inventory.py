"""Reads a host's GPUs, once or at each change."""

import threading
from collections.abc import Iterator

from gpuinfo.api.opening import StrPath, open_host
from gpuinfo.discovery.scan import read_host
from gpuinfo.records import Inventory
from gpuinfo.watching.watcher import Watcher


def discover(
    root: StrPath = "/sys",
    *,
    dev_root: StrPath | None = None,
    amdgpu_ids: StrPath | None = None,
    links: bool = False,
) -> Inventory:
    """Return the inventory of a host's AMD GPUs.

    `root` is the sysfs directory, or a snapshot. `dev_root` is the path of /dev; no device is opened
    unless it is given. `amdgpu_ids` is a name table to use instead of libdrm's.
    `links` also reads each partition's links, which on a large host are thousands of files, and the NICs.

    A file that can't be read leaves its field unset, and adds a problem record. Raises GpuinfoError where
    nothing can be read. A GPU whose read times out gets a `gpu-busy` problem.
    """
    return read_host(open_host(root, dev_root, amdgpu_ids), links=links).inventory


def watch(
    root: StrPath = "/sys",
    *,
    dev_root: StrPath | None = None,
    amdgpu_ids: StrPath | None = None,
    links: bool = False,
    stop: threading.Event | None = None,
) -> Iterator[Inventory]:
    """Yield an inventory at once, and then at each change. The arguments are those of `discover`.

    Set `stop`, from any thread, to end the iteration within a second.
    A bus that can't be listed is no error here: it gives an inventory with a `bus-unreadable` problem.
    """
    watcher = Watcher(open_host(root, dev_root, amdgpu_ids), links, stop or threading.Event())
    return watcher.iterate_inventories()
