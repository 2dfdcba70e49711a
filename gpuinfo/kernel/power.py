"""Reads amdgpu's power management files, which show a reset and whether the firmware (SMU) responds.

On Linux 6.12 each read wakes a suspended GPU, so read the runtime status first. On every kernel it blocks
while any process waits for the SMU.
"""

import errno

from gpuinfo.kernel.reader import Reader
from gpuinfo.kernel.sysfs import Sysfs

PERFORMANCE_LEVEL = "power_dpm_force_performance_level"

# Linux's numbers, since Python's errno module lacks some of them.
ETIME, EREMOTEIO, EHWPOISON = 62, 121, 133
# The SMU didn't respond, responded with an invalid value, or returned a table of all ones. A snapshot
# replays a read that blocked as ETIMEDOUT.
_FIRMWARE_ERRNOS = (ETIME, EREMOTEIO, EHWPOISON, errno.ETIMEDOUT)


def is_reset_error(error: OSError) -> bool:
    """Return whether `error` is how Linux 6.12 (EPERM) or 7.3 (EBUSY) refuses a read during a reset.

    After a failed reset, Linux 7.3 goes on refusing.
    """
    return error.errno in (errno.EPERM, errno.EBUSY)


def is_firmware_error(error: OSError) -> bool:
    """Return whether `error` shows that the SMU has stopped responding."""
    return error.errno in _FIRMWARE_ERRNOS


def is_shut_down(sysfs: Sysfs, directory: str) -> bool:
    """Return whether power_dpm_force_performance_level in the PCI `directory` shows a failed reset.

    Linux 6.12 shuts power management down for a reset, and leaves it so if that fails. The value is cached,
    so the read doesn't access the hardware. Raises OSError.
    """
    if sysfs.read(f"{directory}/{PERFORMANCE_LEVEL}").strip() != "unknown":
        return False
    return Reader(sysfs, "module/amdgpu", []).read("parameters/dpm", str.strip) != "0"


def read_metrics(sysfs: Sysfs, directory: str) -> bytes:
    """Return gpu_metrics in the PCI `directory`. This sends one message to the SMU. Raises OSError."""
    return sysfs.read_bytes(f"{directory}/gpu_metrics")
