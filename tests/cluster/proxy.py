"""A loopback proxy in front of the real API server, which records requests and injects faults."""

import contextlib
import http.client
import json
import socket
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Request(NamedTuple):
    # The HTTP method, or WATCH.
    verb: str
    path: str
    headers: http.client.HTTPMessage
    body: bytes
    timestamp: float

    @property
    def is_write(self):
        return self.verb in ("PATCH", "PUT") and "dryRun" not in self.path


class Response(NamedTuple):
    status: int
    body: bytes = b"{}"
    headers: tuple = ()


NO_RESPONSE = Response(0)


def make_watch_error(code):
    event = {"type": "ERROR", "object": {"kind": "Status", "code": code, "message": "injected"}}
    return Response(200, json.dumps(event).encode() + b"\n")


class Proxy(ThreadingHTTPServer):
    """A context manager that runs the proxy in a thread."""

    def __init__(self, plane):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"https://127.0.0.1:{self.server_port}"
        self.requests = []
        # An optional function that transforms the JSON of GET responses, to simulate a newer server.
        self.rewrite = None
        self._plane = plane
        self._faults = []
        self._connections = set()
        self._frozen = set()
        self._lock = threading.Lock()
        self._server_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        plane.certificate.configure_cert(self._server_context)
        self._client_context = ssl.create_default_context(cafile=plane.ca_file)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.close_connections()
        self.server_close()

    def inject_fault(self, verb, response, times=1):
        """Apply `response` to the next `times` requests with `verb`.

        A Response is sent instead of the server's. A function is called before the request is forwarded.
        """
        with self._lock:
            self._faults += [(verb, response)] * times

    def clear_faults(self):
        with self._lock:
            self._faults.clear()

    def close_connections(self):
        for connection in list(self._connections):
            with contextlib.suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)

    def freeze(self):
        """Keep the current connections open, but stop forwarding data on them."""
        self._frozen |= self._connections

    def get_requests(self, verb):
        return [request for request in self.requests if request.verb == verb]

    @property
    def writes(self):
        return [request for request in self.requests if request.is_write]

    def finish_request(self, request, client_address):
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with contextlib.suppress(OSError, http.client.HTTPException):
            connection = self._server_context.wrap_socket(request, server_side=True)
            self._connections.add(connection)
            try:
                super().finish_request(connection, client_address)
            finally:
                self._connections.discard(connection)
                connection.close()

    def take_fault(self, request, connection):
        with self._lock:
            self.requests.append(request)
            fault = next((fault for fault in self._faults if fault[0] == request.verb), None)
            if fault:
                self._faults.remove(fault)
        return NO_RESPONSE if self.is_frozen(connection) else fault and fault[1]

    def is_frozen(self, connection):
        return connection in self._frozen

    def connect_upstream(self):
        return http.client.HTTPSConnection("127.0.0.1", self._plane.port, context=self._client_context)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        verb = "WATCH" if "watch=true" in self.path else self.command
        request = Request(verb, self.path, self.headers, body, time.monotonic())
        fault = self.server.take_fault(request, self.connection)
        if fault is NO_RESPONSE:
            self.rfile.read()
            self.close_connection = True
        elif isinstance(fault, Response):
            self._send_response(fault.status, [fault.body], fault.headers)
        else:
            if fault:
                fault()
            self._forward(request)

    do_PATCH = do_PUT = do_GET

    def _forward(self, request):
        with contextlib.closing(self.server.connect_upstream()) as upstream:
            upstream.request(self.command, self.path, request.body or None, dict(request.headers))
            response = upstream.getresponse()
            chunks = iter(response.read1, b"")
            if self.server.rewrite and request.verb == "GET":
                chunks = [json.dumps(self.server.rewrite(json.load(response))).encode()]
            self._send_response(response.status, chunks)

    def _send_response(self, status, chunks, headers=()):
        self.send_response_only(status)
        for header in (("Content-Type", "application/json"), ("Transfer-Encoding", "chunked"), *headers):
            self.send_header(*header)
        self.end_headers()
        for chunk in chunks:
            if not self.server.is_frozen(self.connection):
                self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        if not self.server.is_frozen(self.connection):
            self.wfile.write(b"0\r\n\r\n")
