"""Tells whether a GPU's registers and render node are safe to access. No guard wakes a suspended GPU."""

from gpuinfo.kernel import pcie, power
from gpuinfo.kernel.reader import Reader
from gpuinfo.kernel.sysfs import Sysfs
from gpuinfo.records import ProblemCode


def is_unreachable(files: Reader, *, is_virtual: bool) -> bool:
    """Return whether power/runtime_status or current_link_width shows a dead GPU. `files` records why.

    A transient error counts too, since the GPU's state is then unknown. A virtual function has no link.
    """
    try:
        status = pcie.read_runtime_status(files.sysfs, files.directory)
        has_link = status in pcie.ACTIVE_STATUSES and not is_virtual
        if status != "error" and (not has_link or pcie.is_on_bus(files.sysfs, files.directory)):
            return False
    except OSError as error:
        return files.report_if_transient("current_link_width", error)
    except ValueError:
        return False
    files.report(ProblemCode.GPU_UNREACHABLE, describe_unreachable(status), transient=True)
    return True


def describe_unreachable(runtime_status: str | None) -> str:
    """Return the message for an unreachable GPU that has this `runtime_status`."""
    is_error = runtime_status == "error"
    return "its runtime power status is error" if is_error else "it has fallen off the PCIe bus"


def is_suspended(sysfs: Sysfs, directory: str) -> bool:
    """Return whether power/runtime_status in the PCI `directory` shows that the GPU isn't active."""
    try:
        return pcie.read_runtime_status(sysfs, directory) not in pcie.ACTIVE_STATUSES
    except (OSError, ValueError):
        return False


def is_resetting(files: Reader) -> bool:
    """Return whether the driver refuses a cached value, as it does during a reset. `files` records why.

    Linux 6.12 refuses both files with EPERM. Linux 7.3 serves unique_id, and refuses the performance level
    with EBUSY. On 6.12, reading the performance level wakes a suspended GPU. On both, it blocks while any
    process waits for the SMU.
    """
    return files.is_refused("unique_id") or (
        not is_suspended(files.sysfs, files.directory) and files.is_refused(power.PERFORMANCE_LEVEL)
    )


def is_hung(sysfs: Sysfs, directory: str) -> bool:
    """Return whether an active GPU shows a failed reset, or firmware that doesn't respond.

    Reads power_dpm_force_performance_level and gpu_metrics in the PCI `directory`. The second sends one
    message to the SMU, and blocks until that responds.
    """
    if is_suspended(sysfs, directory):
        return False
    try:
        if power.is_shut_down(sysfs, directory):
            return True
        power.read_metrics(sysfs, directory)
    except OSError as error:
        return power.is_reset_error(error) or power.is_firmware_error(error)
    return False
