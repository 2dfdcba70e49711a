"""Debian's amdgpu driver on modelled GPUs in a QEMU guest, for `make driver-test`. It needs root."""

from tools.driver_guest.boot import boot_guest
from tools.driver_guest.guest import Guest
from tools.driver_guest.hardware import Hardware
from tools.driver_guest.job import CommandResult, Job

__all__ = ["CommandResult", "Guest", "Hardware", "Job", "boot_guest"]
