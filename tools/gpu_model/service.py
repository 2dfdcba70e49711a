"""The model's process: one thread that serves every device's socket and the parent's calls.

`ModelProcess` starts it with a control connection, and sends a `DeviceFactory` and then `Call`s. The answer
to each is its result or its exception. The process exits when the connection closes, so it cannot outlive the
parent.
"""

import logging
import selectors
import socket
import sys
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection

from tools.gpu_model.control import Call, DeviceFactory
from tools.gpu_model.vfio_user import PciDevice, VfioUserConnection


class Service:
    def __init__(self, control: Connection, factory: DeviceFactory) -> None:
        self._control = control
        self._selector = selectors.DefaultSelector()
        self._devices: list[PciDevice] = []
        self._watch_readable(control, self._answer_call)
        for index, socket_path in enumerate(factory.socket_paths):
            device = factory.create_device(index)
            self._devices.append(device)
            listener = socket.create_server(str(socket_path), family=socket.AF_UNIX)
            self._watch_readable(listener, partial(self._accept_client, listener, device, socket_path.stem))

    def serve_forever(self) -> None:
        while True:
            for key, _ in self._selector.select():
                key.data()

    def _watch_readable(self, source: socket.socket | Connection, callback: Callable[[], None]) -> None:
        self._selector.register(source, selectors.EVENT_READ, callback)

    def _accept_client(self, listener: socket.socket, device: PciDevice, name: str) -> None:
        client, _ = listener.accept()
        connection = VfioUserConnection(client, device, name)
        self._watch_readable(client, partial(self._serve_client, client, connection))

    def _serve_client(self, client: socket.socket, connection: VfioUserConnection) -> None:
        try:
            connection.serve_messages()
        except ConnectionError:
            self._selector.unregister(client)
            connection.close()

    def _answer_call(self) -> None:
        call: Call = self._control.recv()
        try:
            result = call.function(self._devices[call.device_index], *call.args, **call.kwargs)
        except Exception as error:
            result = error
        self._control.send(result)


def main() -> None:
    logging.basicConfig(format="%(asctime)s %(name)s: %(message)s")
    control = Connection(int(sys.argv[1]))
    try:
        service = Service(control, control.recv())
        control.send(None)
        service.serve_forever()
    except (EOFError, ConnectionError):
        return


if __name__ == "__main__":
    main()
