"""Simulated sysfs trees of machines with AMD GPUs, for tests that have no hardware."""

from gpuinfo.testing.boards import BOARDS, Description, gpu
from gpuinfo.testing.machine import Machine

__all__ = ["BOARDS", "Description", "Machine", "gpu"]
