"""Measures API server traffic: bytes with a TCP relay, and requests with the audit log."""

import contextlib
import json
import socket
import socketserver
import threading


class Relay(socketserver.ThreadingTCPServer):
    """A context manager that relays TCP without terminating TLS, so clients behave as with the server."""

    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, plane):
        super().__init__(("127.0.0.1", 0), None)
        self.url = f"https://127.0.0.1:{self.server_address[1]}"
        self._port = plane.port
        self._received = []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    @property
    def bytes_received(self):
        return sum(self._received)

    def finish_request(self, client, _address):
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self._port)) as server:
            threading.Thread(target=_forward_bytes, args=(client, server, []), daemon=True).start()
            _forward_bytes(server, client, self._received)


def _forward_bytes(source, sink, sizes):
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 18):
            sizes.append(len(data))
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


def get_event_node(event):
    """Return the node name of the pod that sent the request in the audit `event`."""
    return event["user"]["extra"]["authentication.kubernetes.io/node-name"][0]


class AuditLog:
    """The service accounts' requests since this object was created."""

    def __init__(self, plane):
        self._path = plane.audit_log
        self._start = self._path.stat().st_size if self._path.exists() else 0

    def read_events(self, stage):
        with open(self._path, "rb") as log:
            if self._start:  # it may be within a line that the server was writing
                log.seek(self._start - 1)
                log.readline()
            return [
                event
                for line in log
                if line.endswith(b"\n") and (event := json.loads(line))["stage"] == stage
            ]

    @property
    def verbs(self):
        return [event["verb"] for event in self.read_events("RequestReceived")]

    @property
    def watching_nodes(self):
        """The nodes whose pods have a watch open."""
        ended = {event["auditID"] for event in self.read_events("ResponseComplete")}
        return {
            get_event_node(event)
            for event in self.read_events("ResponseStarted")
            if event["auditID"] not in ended
        }
