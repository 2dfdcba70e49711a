"""Serves /healthz, /readyz and /metrics."""

import contextlib
import socket
import sys
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from labeller.monitoring.status import Status

MAX_CONNECTIONS = 16


class Server(ThreadingHTTPServer):
    def __init__(self, listener: socket.socket, status: Status) -> None:
        self.address_family = listener.family
        super().__init__(listener.getsockname(), _RequestHandler, bind_and_activate=False)
        self.socket.close()
        self.socket = listener
        self.status = status
        self._connections: list[socket.socket] = []

    def process_request(self, request: Any, client_address: Any) -> None:
        self._connections = [connection for connection in self._connections if connection.fileno() >= 0]
        if len(self._connections) >= MAX_CONNECTIONS:
            # Idle clients must not block the kubelet's probe, so close the oldest connection.
            with contextlib.suppress(OSError):
                self._connections.pop(0).shutdown(socket.SHUT_RDWR)
        self._connections.append(request)
        super().process_request(request, client_address)

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exc_info()[1], OSError):  # a client may disconnect early
            super().handle_error(request, client_address)


class _RequestHandler(BaseHTTPRequestHandler):
    timeout = 5
    wbufsize = -1  # send the headers and the body in one packet
    server: Server

    def do_GET(self) -> None:
        status = self.server.status
        path = self.path.partition("?")[0]
        if path == "/metrics":
            from labeller.monitoring.metrics import CONTENT_TYPE, Metrics  # 1 MB that probes don't need

            self._send_body(HTTPStatus.OK, Metrics(status).render(), CONTENT_TYPE)
        elif path == "/healthz":
            self._send_probe_result(None if status.is_alive else "the loop is stuck")
        elif path == "/readyz":
            self._send_probe_result(status.not_ready_reason)
        else:
            self._send_body(HTTPStatus.NOT_FOUND, b"try /healthz, /readyz or /metrics\n")

    def _send_probe_result(self, failure: str | None) -> None:
        code = HTTPStatus.SERVICE_UNAVAILABLE if failure else HTTPStatus.OK
        self._send_body(code, f"{failure or 'ok'}\n".encode(errors="replace"))

    def _send_body(
        self, code: HTTPStatus, body: bytes, content_type: str = "text/plain; charset=utf-8"
    ) -> None:
        self.send_response_only(code)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Disable the access log, which probes would fill."""
