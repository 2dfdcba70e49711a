"""Boots the guest of the driver tests."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tools.driver_guest.debian import HOST_PACKAGES
from tools.driver_guest.disks import (
    ROCM_MOUNT_POINT,
    create_project_disk,
    prepare_rocm_disk,
    prepare_root_disk,
)
from tools.driver_guest.guest import Guest, start_guest
from tools.driver_guest.hardware import Hardware
from tools.driver_guest.kernel import prepare_kernel
from tools.programs import require_host_tools


@contextlib.contextmanager
def boot_guest(
    kernel_name: str, hardware: Hardware | None = None, *, with_rocm: bool = False
) -> Iterator[Guest]:
    """Boot the "stable" or "backports" kernel with the work tree's code. amdgpu isn't loaded yet."""
    require_host_tools(HOST_PACKAGES)
    hardware = hardware or Hardware()
    kernel, root_disk = prepare_kernel(kernel_name), prepare_root_disk()
    with tempfile.TemporaryDirectory(prefix="amdgpu-labeller-") as directory:
        data_disks = [create_project_disk(Path(directory))]
        if with_rocm:
            data_disks.append(prepare_rocm_disk())
        with start_guest(kernel, hardware, root_disk, data_disks=data_disks) as guest:
            if with_rocm:
                guest.rocr_library = f"{ROCM_MOUNT_POINT}/lib/libhsa-runtime64.so.1"
                guest.hip_library = f"{ROCM_MOUNT_POINT}/lib/libamdhip64.so"
            if hardware.has_rdma_nic:
                guest.run("modprobe ib_mthca")
            yield guest
