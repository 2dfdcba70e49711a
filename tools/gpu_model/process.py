"""Starts the child process that serves modelled PCI devices, and sends requests to it."""

import multiprocessing
import subprocess
import sys
import threading
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeVar

from tools.gpu_model.control import Call, DeviceFactory

PROJECT_ROOT = Path(__file__).resolve().parents[2]
CALL_TIMEOUT_SECONDS = 30

ProcessT = TypeVar("ProcessT", bound="ModelProcess")


class GpuModelError(RuntimeError):
    """The model's process is not running, or did not answer in time."""


class ModelProcess:
    """A context manager that serves the devices of `factory` from a child process, which logs to a file."""

    def __init__(self, factory: DeviceFactory, log_path: Path) -> None:
        self._factory = factory
        self._log_path = log_path
        self._lock = threading.Lock()
        self._cleanup = ExitStack()

    def __enter__(self: ProcessT) -> ProcessT:
        self._log_path.parent.mkdir(parents=True, exist_ok=True)
        self._remove_sockets()
        with ExitStack() as cleanup:
            cleanup.callback(self._remove_sockets)
            self._control, child_end = multiprocessing.Pipe()
            cleanup.enter_context(self._control)
            with child_end, self._log_path.open("wb") as log_file:
                self._process = subprocess.Popen(
                    [sys.executable, "-m", "tools.gpu_model.service", str(child_end.fileno())],
                    cwd=PROJECT_ROOT,
                    stdin=subprocess.DEVNULL,
                    stdout=log_file,
                    stderr=log_file,
                    pass_fds=[child_end.fileno()],
                )
            cleanup.callback(self._stop_process)
            self._send_request(self._factory)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def read_log(self) -> str:
        """Return the unknown packets and the exceptions so far. The log of a healthy run is empty."""
        return self._log_path.read_text(errors="replace")

    def _remove_sockets(self) -> None:
        for path in self._factory.socket_paths:
            path.unlink(missing_ok=True)

    def _stop_process(self) -> None:
        self._process.kill()
        self._process.wait()

    def _send_request(self, request: DeviceFactory | Call) -> Any:
        with self._lock:
            try:
                self._control.send(request)
                if not self._control.poll(CALL_TIMEOUT_SECONDS):
                    # A late answer would be taken for that of the next request.
                    self._stop_process()
                    raise GpuModelError(f"{request} timed out after {CALL_TIMEOUT_SECONDS} s")
                result = self._control.recv()
            except (EOFError, OSError) as error:
                raise GpuModelError(
                    f"the model's process is not running; its log:\n{self.read_log()}"
                ) from error
        if isinstance(result, Exception):
            raise result
        return result
