"""A model of AMD Instinct GPUs that QEMU attaches over vfio-user, and that the unmodified amdgpu binds to.

The model runs no shader and no firmware. It implements the registers, mailboxes and ring packets that the
kernel itself uses, under the kernel's names. Its behaviour is derived from the driver's source, so real
hardware may fail differently.

`model` is the interface for tests, and `service` is the child process behind it. `device` assembles one GPU
from the other modules, `chips` holds what differs between products, and `faults` what a test can inject.
"""

from tools.gpu_model.chips import MI300X, MI300X_VF, MI355X, Chip
from tools.gpu_model.model import GpuHandle, GpuModel
from tools.gpu_model.process import GpuModelError
from tools.gpu_model.state import AccessCounts

__all__ = ["MI300X", "MI300X_VF", "MI355X", "AccessCounts", "Chip", "GpuHandle", "GpuModel", "GpuModelError"]
