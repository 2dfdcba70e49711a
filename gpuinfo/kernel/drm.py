"""Queries DRM device nodes. DRM_IOCTL_AMDGPU_INFO on a render node returns what sysfs lacks.

Opening a render node queues work on the GPU, and closing it waits for that work. On a GPU whose copy engines
are stuck, the driver then resets the whole hive.
"""

import errno
import os
import struct
from array import array
from typing import NamedTuple

from gpuinfo.kernel import guards, parsers
from gpuinfo.kernel.sysfs import Sysfs, make_os_error, try_list_directory

DRM_IOCTL_AMDGPU_INFO = 0x40206445
# struct drm_amdgpu_info: result address, result size, query, then the query's own four words.
REQUEST = struct.Struct("=QIIIIII")
QUERY_FIRMWARE = 0x0E
FIRMWARE_RESULT = struct.Struct("=II")
QUERY_DEVICE = 0x16
# Of struct drm_amdgpu_info_device: family and ids_flags.
DEVICE_RESULT = struct.Struct("=16xI116xQ")
FLAG_APU = 1

_RETRYABLE_ERRNOS = frozenset({errno.EAGAIN, errno.EBUSY, errno.EINTR, errno.ENODEV, errno.ENOMEM})


class FirmwareBlock(NamedTuple):
    fw_type: int
    file_stem: str
    has_features: bool = True


FIRMWARE_BLOCKS = {
    "VCE": FirmwareBlock(0x01, "vce"),
    "UVD": FirmwareBlock(0x02, "uvd", has_features=False),
    "MC": FirmwareBlock(0x03, "mc", has_features=False),
    "ME": FirmwareBlock(0x04, "me"),
    "PFP": FirmwareBlock(0x05, "pfp"),
    "CE": FirmwareBlock(0x06, "ce"),
    "RLC": FirmwareBlock(0x07, "rlc"),
    "MEC": FirmwareBlock(0x08, "mec"),
    "SMC": FirmwareBlock(0x0A, "smc", has_features=False),
    "SDMA0": FirmwareBlock(0x0B, "sdma"),
}


class DeviceInfo(NamedTuple):
    firmware: dict[str, tuple[int, int]]  # version and feature version, by block
    family: int | None = None
    integrated: bool | None = None


# The binding id, and the query's result or errno. A process queries each node once per driver binding.
_cache_by_path: dict[str, tuple[int, DeviceInfo | int]] = {}


def get_render_node_path(dev_root: str, render_minor: int) -> str:
    """Return the path of the render node with `render_minor` under `dev_root`."""
    return os.path.join(dev_root, "dri", f"renderD{render_minor}")


def find_card_minor(sysfs: Sysfs, render_minor: int) -> int | None:
    """Return the minor of the card in class/drm/renderD<render_minor>/device/drm, or None.

    Newer kernels keep no fixed offset between the two minors.
    """
    siblings = try_list_directory(sysfs, f"class/drm/renderD{render_minor}/device/drm")
    return parsers.find_lowest_index("card", siblings)


def query_device_info(sysfs: Sysfs, dev_root: str, render_minor: int, binding_id: int) -> DeviceInfo:
    """Return the ioctl results of `dev_root`/dri/renderD<render_minor>, cached per `binding_id`.

    `binding_id` is any number that changes when the driver rebinds. Raises OSError, with EBUSY if `sysfs`
    shows that the GPU is hung.
    """
    path = get_render_node_path(dev_root, render_minor)
    cached = _cache_by_path.get(path)
    if cached is None or cached[0] != binding_id:
        if guards.is_hung(sysfs, f"class/drm/renderD{render_minor}/device"):
            raise make_os_error(errno.EBUSY)
        # A failed open isn't cached: it doesn't wake the GPU, and permission may be granted later.
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            cached = binding_id, _query_all(descriptor)
        except OSError as error:
            if error.errno in _RETRYABLE_ERRNOS:
                raise
            cached = binding_id, error.errno or errno.EIO
        finally:
            os.close(descriptor)
        _cache_by_path[path] = cached
    if isinstance(cached[1], int):
        raise make_os_error(cached[1])
    return cached[1]


def _query_all(descriptor: int) -> DeviceInfo:
    firmware = {
        name: (result[0], result[1])
        for name, block in FIRMWARE_BLOCKS.items()
        if (result := _query(descriptor, QUERY_FIRMWARE, FIRMWARE_RESULT, block.fw_type))
    }
    device = _query(descriptor, QUERY_DEVICE, DEVICE_RESULT)
    return DeviceInfo(firmware, device[0], bool(device[1] & FLAG_APU)) if device else DeviceInfo(firmware)


def _query(descriptor: int, query: int, layout: struct.Struct, argument: int = 0) -> tuple[int, ...] | None:
    import fcntl  # Windows lacks it, and the commands that only use a cluster import this module

    result = array("B", bytes(layout.size))
    request = REQUEST.pack(result.buffer_info()[0], layout.size, query, argument, 0, 0, 0)
    try:
        fcntl.ioctl(descriptor, DRM_IOCTL_AMDGPU_INFO, request)
    except OSError as error:
        if error.errno == errno.EINVAL:  # this driver doesn't support the query
            return None
        raise
    return layout.unpack(result)
