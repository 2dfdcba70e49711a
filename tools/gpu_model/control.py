"""The messages that `ModelProcess` pickles and sends to the model's process."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from tools.gpu_model.chips import Chip
from tools.gpu_model.device import Device
from tools.gpu_model.firmware import PspFirmware
from tools.gpu_model.state import Board
from tools.gpu_model.vfio_user import PciDevice


class DeviceFactory(Protocol):
    """The first message. The process serves `create_device(index)` on `socket_paths[index]`."""

    @property
    def socket_paths(self) -> list[Path]: ...

    def create_device(self, index: int) -> PciDevice: ...


class ServiceConfig(NamedTuple):
    socket_paths: list[Path]
    chip: Chip
    firmware: PspFirmware
    memory_partition: int

    def create_device(self, index: int) -> Device:
        return Device(Board(self.chip, index, len(self.socket_paths)), self.firmware, self.memory_partition)


class Call(NamedTuple):
    """A request to run `function(device, *args, **kwargs)` on the device at `device_index`."""

    device_index: int
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
