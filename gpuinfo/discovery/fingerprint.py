"""Cheap change detection for a host's GPUs. It doesn't access the hardware, and never blocks."""

from collections.abc import Callable, Iterable

from gpuinfo.kernel import bus, kfd
from gpuinfo.kernel.sysfs import Sysfs

Fingerprint = tuple[object, ...]


def read_fingerprint(sysfs: Sysfs, gpu_directories: Iterable[str]) -> Fingerprint:
    """Return a value that changes with KFD's generation, the module's state, or the PCI functions.

    It also covers the driver that is bound in each of `gpu_directories`.
    """
    return (
        _read_or_errno(sysfs.read, kfd.GENERATION),
        # After a driver reload the counter can reach its former value, but in a new file.
        _read_or_errno(sysfs.get_inode, kfd.GENERATION),
        _read_or_errno(sysfs.read, "module/amdgpu/initstate"),
        _read_or_errno(sysfs.list_directory, bus.DEVICES),
        *(_read_or_errno(sysfs.read_link, f"{directory}/driver") for directory in gpu_directories),
    )


def _read_or_errno(read: Callable[[str], object], path: str) -> object:
    try:
        return read(path)
    except OSError as error:
        return error.errno
