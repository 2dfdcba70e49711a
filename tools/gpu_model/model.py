"""The interface for tests: starts the model's process, and forwards calls to it."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from tools.gpu_model import faults
from tools.gpu_model.chips import MAX_GPU_COUNT, MI300X, Chip
from tools.gpu_model.control import Call, ServiceConfig
from tools.gpu_model.device import Device
from tools.gpu_model.firmware import read_psp_firmware
from tools.gpu_model.process import ModelProcess

P = ParamSpec("P")
R = TypeVar("R")


def _make_remote_method(
    function: Callable[Concatenate[Device, P], R],
) -> Callable[Concatenate["GpuHandle", P], R]:
    @functools.wraps(function)
    def call_remotely(handle: "GpuHandle", /, *args: Any, **kwargs: Any) -> Any:
        return handle._send_call(Call(handle.index, function, args, kwargs))

    return call_remotely


class GpuHandle:
    """One GPU of a `GpuModel`. A method returns once it has taken effect; `faults` documents each."""

    def __init__(self, index: int, send_call: Callable[[Call], Any]) -> None:
        self.index = index
        self._send_call = send_call

    disconnect_from_bus = _make_remote_method(faults.disconnect_from_bus)
    reconnect_to_bus = _make_remote_method(faults.reconnect_to_bus)
    set_link_width = _make_remote_method(faults.set_link_width)
    add_correctable_errors = _make_remote_method(faults.add_correctable_errors)
    add_uncorrectable_error = _make_remote_method(faults.add_uncorrectable_error)
    add_deferred_error = _make_remote_method(faults.add_deferred_error)
    raise_fatal_interrupt = _make_remote_method(faults.raise_fatal_interrupt)
    hang_copy_engines = _make_remote_method(faults.hang_copy_engines)
    silence_psp = _make_remote_method(faults.silence_psp)
    restore_psp = _make_remote_method(faults.restore_psp)
    silence_smu = _make_remote_method(faults.silence_smu)
    corrupt_smu_responses = _make_remote_method(faults.corrupt_smu_responses)
    restore_smu = _make_remote_method(faults.restore_smu)
    disable_xgmi_link = _make_remote_method(faults.disable_xgmi_link)
    enable_xgmi_links = _make_remote_method(faults.enable_xgmi_links)
    take_access_counts = _make_remote_method(faults.take_access_counts)


class GpuModel(ModelProcess):
    """A context manager that serves `gpu_count` GPUs of one XGMI hive from a child process.

    The sockets and the log are in `socket_directory`. `firmware_directory` holds the uncompressed amdgpu
    firmware files that the guest loads. `memory_partition` is the initial NPS mode. QEMU must back all guest
    RAM with shared files, such as `memory-backend-memfd,share=on`.
    """

    def __init__(
        self,
        socket_directory: Path,
        firmware_directory: Path,
        chip: Chip = MI300X,
        gpu_count: int = MAX_GPU_COUNT,
        memory_partition: int = 1,
    ) -> None:
        if not 1 <= gpu_count <= MAX_GPU_COUNT:
            raise ValueError(f"gpu_count is {gpu_count}, expected 1 to {MAX_GPU_COUNT}")
        if memory_partition not in chip.memory_partitions:
            supported = list(chip.memory_partitions)
            raise ValueError(f"memory_partition is {memory_partition}, but {chip.name} supports {supported}")
        socket_directory = Path(socket_directory).absolute()
        self.chip = chip
        self.socket_paths = [socket_directory / f"gpu{index}.sock" for index in range(gpu_count)]
        self.gpus = [GpuHandle(index, self._send_request) for index in range(gpu_count)]
        firmware = read_psp_firmware(Path(firmware_directory), chip)
        config = ServiceConfig(self.socket_paths, chip, firmware, memory_partition)
        super().__init__(config, socket_directory / "gpu_model.log")
