"""Opens a sysfs root, or a snapshot of one, as a host."""

import os
from dataclasses import replace
from functools import partial

from gpuinfo.catalog import names
from gpuinfo.discovery.host import DEFAULT_DEV_ROOT, Host
from gpuinfo.errors import GpuinfoError
from gpuinfo.kernel import drm
from gpuinfo.kernel.sysfs import DirectorySysfs

StrPath = str | os.PathLike[str]

_LOCAL_SYSFS = "/sys"


def open_host(root: StrPath, dev_root: StrPath | None = None, amdgpu_ids: StrPath | None = None) -> Host:
    """Return the host whose sysfs directory or snapshot is `root`. The arguments are those of `discover`.

    Raises GpuinfoError if a path doesn't exist, or the snapshot or the name table can't be read.
    """
    root = os.fspath(root)
    table = None if amdgpu_ids is None else names.load_table(amdgpu_ids)
    if dev_root is not None and not os.path.isdir(dev_root):
        raise GpuinfoError(f"the device root {dev_root} is not a directory; pass the path of /dev")

    if os.path.isdir(root):
        dev_directory = None if dev_root is None else os.fspath(dev_root)
        # Another tree may be a copy from another host, whose name and devices are not this machine's.
        is_local = os.path.isdir(_LOCAL_SYSFS) and os.path.samefile(root, _LOCAL_SYSFS)
        sysfs = DirectorySysfs(root)
        return Host(
            sysfs,
            table or names.load_installed_table(),
            None if dev_directory is None else partial(drm.query_device_info, sysfs, dev_directory),
            name=os.uname().nodename if is_local else None,
            sysfs_root=os.path.abspath(root),
            dev_root=dev_directory or (DEFAULT_DEV_ROOT if os.path.realpath(root) == _LOCAL_SYSFS else None),
        )
    if not os.path.isfile(root):
        raise GpuinfoError(
            f"the sysfs root {root} is neither a directory nor a file; give /sys, a copy of it or a snapshot"
        )
    from gpuinfo.snapshot.replay import open_snapshot  # tarfile is slow to import, and seldom needed

    host = open_snapshot(root)
    return host if table is None else replace(host, name_table=table)
