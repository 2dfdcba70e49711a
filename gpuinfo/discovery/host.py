"""The data sources of discovery: a live machine, or a snapshot of one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from gpuinfo.catalog import names
from gpuinfo.kernel import drm
from gpuinfo.kernel.sysfs import Sysfs
from gpuinfo.records import Record

DEFAULT_DEV_ROOT = "/dev"


class Environment(Record):
    """The facts that explain a missing driver or GPU. A snapshot stores this record."""

    driver_loaded: bool | None = None
    blacklisted_in: tuple[str, ...] = ()
    missing_mounts: tuple[str, ...] = ()
    sandbox: Literal["wsl", "gvisor"] | None = None

    def omit_process_restrictions(self) -> "Environment":
        """Return a copy without this process's missing mounts and sandbox, which aren't host faults."""
        return self.model_copy(update={"missing_mounts": (), "sandbox": None})


@dataclass(frozen=True)
class Host:
    sysfs: Sysfs
    name_table: names.NameTable
    # Takes a render minor and a driver binding id. None unless the user gave a device root.
    query_render_node: Callable[[int, int], drm.DeviceInfo | None] | None
    name: str | None = None
    # The sysfs root, unless it is an archive.
    sysfs_root: str | None = None
    # The directory that corresponds to /dev, if this process has the host's devices.
    dev_root: str | None = None
    # Whether to open the render node of a GPU that is suspended or has failed to resume.
    may_wake: bool = True
    # False for a snapshot that lacks the files which the health checks read.
    has_vitals: bool = True
    # Given where it can't be read from `sysfs`, as for a snapshot.
    environment: Environment | None = None
