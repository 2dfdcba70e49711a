"""The interface for tests: starts the NIC's process, and forwards calls to it."""

from pathlib import Path
from typing import NamedTuple

from tools.gpu_model.control import Call
from tools.gpu_model.process import ModelProcess
from tools.rdma_model.device import NicDevice


class NicServiceConfig(NamedTuple):
    """Implements `control.DeviceFactory`."""

    socket_paths: list[Path]

    def create_device(self, index: int) -> NicDevice:
        return NicDevice()


class RdmaNicModel(ModelProcess):
    """A context manager that serves one NIC from a child process. Its port is initially up.

    The socket and the log are in `socket_directory`. The port keeps its state across a driver reload and a
    reboot. Each read of the port's sysfs attributes queries the model, so a change is visible at once.
    """

    def __init__(self, socket_directory: Path) -> None:
        socket_directory = socket_directory.absolute()
        self.socket_path = socket_directory / "nic.sock"
        super().__init__(NicServiceConfig([self.socket_path]), socket_directory / "rdma_model.log")

    def set_port_down(self) -> None:
        """Set `state` to "1: DOWN" and `phys_state` to "2: Polling", as when the cable is disconnected."""
        self._send_request(Call(0, NicDevice.set_port_state, (), {"is_up": False}))

    def set_port_up(self) -> None:
        """Set `state` to "4: ACTIVE" and `phys_state` to "5: LinkUp"."""
        self._send_request(Call(0, NicDevice.set_port_state, (), {"is_up": True}))
