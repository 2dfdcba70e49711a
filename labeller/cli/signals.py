"""SIGTERM and SIGINT set an event, on which the command returns. Stopping removes no label."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable

_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_CAN_BLOCK_SIGNALS = hasattr(signal, "pthread_sigmask")  # not on Windows
# A request or a read may block for far longer. Every write is atomic, so aborting one is safe.
WATCHDOG_SECONDS = 1.0


def defer_signals() -> None:
    """Block the signals during the imports, until the command knows which exit status they give."""
    if _CAN_BLOCK_SIGNALS:
        signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)


class Shutdown:
    """After a signal, `exit_status` is 0 with `is_daemon`, and otherwise 128 plus the signal's number."""

    def __init__(self, *, is_daemon: bool) -> None:
        self.event = threading.Event()
        self.exit_status = 0
        # `notify` is called at the signal, and `clean_up` before any exit, the watchdog's too.
        self.notify: Callable[[], None] = lambda: None
        self.clean_up: Callable[[], None] = lambda: None
        self._is_daemon = is_daemon

    def install_handlers(self) -> None:
        """Start the thread that handles the signals, and unblock them."""
        import socket  # not at the top, which runs before `defer_signals`

        # Python's handlers run on the main thread, and one that comes just before it blocks never runs.
        reader, writer = socket.socketpair()  # on Windows, a pipe can't be the wakeup descriptor
        writer.setblocking(False)
        signal.set_wakeup_fd(writer.detach())
        threading.Thread(target=self._wait_for_signal, args=(reader.recv,), daemon=True).start()
        for number in _SIGNALS:
            signal.signal(number, lambda *_: None)  # PID 1 gets no signal that it has no handler for
        if _CAN_BLOCK_SIGNALS:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _SIGNALS)

    def _wait_for_signal(self, receive: Callable[[int], bytes]) -> None:
        [number] = receive(1)
        self.exit_status = 0 if self._is_daemon else 128 + number
        self.event.set()
        self.notify()
        time.sleep(WATCHDOG_SECONDS)
        try:
            _kill_plugins()
            self.clean_up()
        finally:
            os._exit(self.exit_status)


def _kill_plugins() -> None:
    """os._exit skips the atexit handler that kills credential plugins. A pod never imports its module."""
    if "labeller.kube.plugin_process" in sys.modules:
        from labeller.kube.plugin_process import kill_plugins

        kill_plugins()
