"""A client for the QEMU guest agent, which runs in the guest behind a virtio serial port."""

import base64
import itertools
import json
import socket
import threading
import time
from collections.abc import Callable
from typing import Any

_REPLY_TIMEOUT_SECONDS = 300
_CHUNK_BYTES = 1 << 16


class AgentError(RuntimeError):
    """The agent replied with an error."""


class Agent:
    """`check_guest` is called while a reply is pending, and raises if the guest has crashed."""

    def __init__(self, connection: socket.socket, check_guest: Callable[[], None]) -> None:
        self._connection = connection
        self._connection.settimeout(1)
        self._check_guest = check_guest
        self._request_ids = itertools.count()
        self._received = b""
        self._lock = threading.Lock()

    def call(self, command: str, timeout: float = _REPLY_TIMEOUT_SECONDS, **arguments: object) -> Any:
        with self._lock:
            request_id, deadline = next(self._request_ids), time.monotonic() + timeout
            request = {"execute": command, "arguments": arguments, "id": request_id}
            self._connection.sendall(json.dumps(request).encode() + b"\n")
            while time.monotonic() < deadline:
                # A reply with another id belongs to a request that timed out.
                if (reply := self._receive_reply()) and reply.get("id") == request_id:
                    if "error" in reply:
                        raise AgentError(f"{command}: {reply['error']['desc']}")
                    return reply["return"]
        raise TimeoutError(f"the guest agent didn't reply to {command} within {timeout} s")

    def read_file(self, path: str) -> bytes:
        """Read a regular file. A read that blocks would block the agent."""
        handle, data = self.call("guest-file-open", path=path, mode="r"), b""
        try:
            while True:
                chunk = self.call("guest-file-read", handle=handle, count=_CHUNK_BYTES)
                data += base64.b64decode(chunk["buf-b64"])
                if chunk["eof"]:
                    return data
        finally:
            self.call("guest-file-close", handle=handle)

    def write_file(self, path: str, data: bytes) -> None:
        """Write a regular file."""
        handle = self.call("guest-file-open", path=path, mode="w")
        try:
            for offset in range(0, len(data), _CHUNK_BYTES):
                encoded = base64.b64encode(data[offset : offset + _CHUNK_BYTES]).decode()
                self.call("guest-file-write", handle=handle, **{"buf-b64": encoded})
        finally:
            self.call("guest-file-close", handle=handle)

    def _receive_reply(self) -> dict[str, Any] | None:
        if b"\n" not in self._received:
            try:
                data = self._connection.recv(1 << 20)
            except (TimeoutError, ConnectionError):
                data = b""
            if not data:
                self._check_guest()
            self._received += data
            return None
        line, _, self._received = self._received.partition(b"\n")
        return json.loads(line)
