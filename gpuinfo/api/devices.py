"""One process's view of the host."""

import os
from collections.abc import Mapping

from gpuinfo.api.opening import StrPath, open_host
from gpuinfo.discovery.visible import VisibleDevice, list_visible_devices


def visible_devices(
    root: StrPath = "/sys", *, dev_root: StrPath | None = None, env: Mapping[str, str] | None = None
) -> list[VisibleDevice]:
    """Return the devices that a HIP process started here would see, in its order. Nothing is initialised.

    `env` holds ROCR_VISIBLE_DEVICES, HIP_VISIBLE_DEVICES and CUDA_VISIBLE_DEVICES, and is this process's
    environment unless given. The other arguments are those of `discover`.

    Raises GpuinfoError where the order can't be known, or HIP would lack the permissions to start.
    """
    return list_visible_devices(open_host(root, dev_root), os.environ if env is None else env).devices
