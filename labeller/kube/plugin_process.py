"""Runs a credential plugin's process, and kills it with its children at a timeout or when this one exits."""

import atexit
import contextlib
import os
import shutil
import signal
import subprocess
import threading
from collections.abc import Mapping, Sequence

from labeller.logs import log

TIMEOUT_SECONDS = 30.0
# The time between SIGTERM and SIGKILL, in which a plugin can restore the terminal and remove lock files.
_TERMINATION_SECONDS = 0.1
_PROCESS_TOOL_TIMEOUT_SECONDS = 5.0

_lock = threading.Lock()
_processes: set[subprocess.Popen[bytes]] = set()


def run_process(command: Sequence[str], environment: Mapping[str, str]) -> subprocess.CompletedProcess[bytes]:
    """Run `command` in `environment`. The result's `stderr` is None if it went to the terminal.

    Raises OSError, and subprocess.TimeoutExpired after TIMEOUT_SECONDS unless there is a terminal.
    """
    is_interactive = os.isatty(2) or _is_foreground_job()
    with _lock:
        process = subprocess.Popen(
            command,
            # Windows itself would find only an .exe file, and not gcloud.cmd.
            executable=shutil.which(command[0], path=environment.get("PATH")),
            env=environment,
            stdin=None if is_interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=None if os.isatty(2) else subprocess.PIPE,
            # A process group includes orphaned children too, but only the foreground one can prompt.
            start_new_session=not is_interactive,
        )
        _processes.add(process)
    try:
        try:
            stdout, stderr = process.communicate(timeout=TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired as error:
            if not is_interactive:
                error.timeout = TIMEOUT_SECONDS  # it may hold the time that remained after the pipes closed
                raise
            log.warning("still waiting for the credential plugin %s; press Ctrl-C to stop", command[0])
            stdout, stderr = process.communicate()
    except BaseException:
        _kill_process_tree(process)
        raise
    finally:
        with _lock:
            _processes.discard(process)
    return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)


@atexit.register
def kill_plugins() -> None:
    """Kill every running plugin. The caller must then exit, since `run_process` blocks from now on."""
    # The lock is never released, so no thread reports the killed plugin as a failure or starts it again.
    if _lock.acquire(timeout=_PROCESS_TOOL_TIMEOUT_SECONDS):
        for process in _processes:
            _kill_process_tree(process)


def _is_foreground_job() -> bool:
    """A plugin can prompt on /dev/tty even if standard error is redirected."""
    try:
        return hasattr(os, "tcgetpgrp") and os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return False


def _kill_process_tree(process: subprocess.Popen[bytes]) -> None:
    if hasattr(os, "killpg"):
        # A negative id names a process group.
        targets = [-process.pid, *_list_process_tree(process.pid)]
        for number in (signal.SIGTERM, signal.SIGKILL):
            for target in targets:
                with contextlib.suppress(OSError):
                    os.kill(target, number)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_TERMINATION_SECONDS)
    else:
        _run_process_tool("taskkill", "/F", "/T", "/PID", str(process.pid))
        process.kill()


def _list_process_tree(root_pid: int) -> list[int]:
    """Return `root_pid` and, if ps is installed, its descendants in any process group."""
    rows = [line.split() for line in _run_process_tool("ps", "-A", "-o", "pid=", "-o", "ppid=").splitlines()]
    parent_by_pid = {int(pid): int(parent_pid) for pid, parent_pid in rows}
    pids = [root_pid]
    for parent_pid in pids:
        pids += [pid for pid, parent in parent_by_pid.items() if parent == parent_pid and pid not in pids]
    return pids


def _run_process_tool(*command: str) -> bytes:
    """Return the standard output of `command`, which is empty if it can't be run."""
    try:
        return subprocess.run(command, capture_output=True, timeout=_PROCESS_TOOL_TIMEOUT_SECONDS).stdout
    except (OSError, subprocess.TimeoutExpired):
        return b""
