"""Opens the socket behind --listen, and starts the server on it."""

import socket
import threading

from labeller.errors import LabellerError
from labeller.monitoring.status import Status

_IMPORT_DELAY_SECONDS = 0.5


def start_server(address: tuple[str, int], status: Status) -> None:
    """Serve `status` on `address` from a thread. Raises LabellerError if the bind fails."""
    host, port = address
    dual_stack = not host and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if dual_stack or ":" in host else socket.AF_INET
    try:
        listener = socket.create_server(address, family=family, dualstack_ipv6=dual_stack)
    except OSError as error:
        raise LabellerError(f"can't listen on {host}:{port}: {error.strerror}; change --listen") from error
    threading.Thread(target=_serve, args=(listener, status), daemon=True).start()


def _serve(listener: socket.socket, status: Status) -> None:
    # The import takes 12 ms that would delay the first patch. Early probes wait in the listen backlog.
    status.has_been_ready.wait(_IMPORT_DELAY_SECONDS)
    from labeller.monitoring.endpoints import Server

    # It runs until the process exits, so it needn't poll for a shutdown request.
    Server(listener, status).serve_forever(poll_interval=3600)
