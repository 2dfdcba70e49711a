"""What a test can do to a GPU. Each function runs in the model's process, and is a method of `GpuHandle`.

A fault lasts across GPU resets and guest reboots, unless its docstring says otherwise. The driver of a
virtual function leaves RAS to the host, and so sees neither the HBM errors nor the fatal interrupt.
"""

from tools.gpu_model import mca
from tools.gpu_model.device import Device
from tools.gpu_model.smu import Response
from tools.gpu_model.state import AccessCounts

DEFERRED_ERROR_ADDRESS = 0x12345000


def disconnect_from_bus(device: Device) -> None:
    """Make register and configuration reads return all ones, and drop writes. VRAM stays mapped."""
    device.is_on_bus = False


def reconnect_to_bus(device: Device) -> None:
    """Undo `disconnect_from_bus`. The GPU has the state that it had before."""
    device.is_on_bus = True


def set_link_width(device: Device, lane_count: int) -> None:
    """Set the negotiated width of the PCIe link. Its maximum stays 16."""
    device.config.set_link_width(lane_count)


def add_correctable_errors(device: Device, error_count: int) -> None:
    """Report `error_count` correctable HBM errors, once, when the driver next polls."""
    bank = mca.build_umc_bank(device.board.index, mca.CORRECTABLE_STATUS, error_count)
    device.smu.correctable_banks.add_bank(bank)


def add_uncorrectable_error(device: Device) -> None:
    """Report an uncorrectable HBM error, once, when the driver next polls. No interrupt is raised."""
    bank = mca.build_umc_bank(device.board.index, mca.UNCORRECTABLE_STATUS, error_count=1)
    device.smu.uncorrectable_banks.add_bank(bank)


def add_deferred_error(device: Device, address: int = DEFERRED_ERROR_ADDRESS) -> None:
    """Report a deferred HBM error (a poisoned page) at `address`, once, when the driver next polls."""
    bank = mca.build_umc_bank(device.board.index, mca.DEFERRED_STATUS, 1, address)
    device.smu.correctable_banks.add_bank(bank)


def raise_fatal_interrupt(device: Device) -> None:
    """Raise the fatal RAS interrupt, once. The driver responds by resetting the hive."""
    device.nbio.raise_fatal_interrupt()


def hang_copy_engines(device: Device) -> None:
    """Stop running SDMA jobs until the next GPU reset or guest reboot."""
    device.copy_engines.is_hung = True


def silence_psp(device: Device) -> None:
    """Stop answering the PSP's ring commands, so that the next GPU reset fails."""
    device.psp.is_silent = True


def restore_psp(device: Device) -> None:
    """Undo `silence_psp`."""
    device.psp.is_silent = False


def silence_smu(device: Device) -> None:
    """Stop answering SMU messages, so that the driver's requests time out."""
    device.smu.set_response(Response.NONE)


def corrupt_smu_responses(device: Device) -> None:
    """Answer every SMU message with all ones."""
    device.smu.set_response(Response.ALL_ONES)


def restore_smu(device: Device) -> None:
    """Undo `silence_smu` and `corrupt_smu_responses`. After all ones, the driver still rejects requests."""
    device.smu.set_response(Response.OK)


def disable_xgmi_link(device: Device, link_index: int) -> None:
    """Report the link as down. `link_index` is the hardware's, which gpu_metrics lists in another order."""
    device.xgmi.disable_link(link_index)


def enable_xgmi_links(device: Device) -> None:
    """Undo every `disable_xgmi_link`."""
    device.xgmi.enable_links()


def take_access_counts(device: Device) -> AccessCounts:
    """Return the counts since the previous call, or since the model started."""
    return device.counter.take_counts()
