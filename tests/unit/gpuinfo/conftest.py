import contextlib
import os
import signal

import pytest


@pytest.fixture(autouse=True)
def _reap_forked_children(monkeypatch):
    """A command exits without reaping its reader. Run in-process, it leaves a zombie that crashes mutmut."""
    pids, fork = [], os.fork

    def record_fork():
        pids.append(pid := fork())
        return pid

    monkeypatch.setattr(os, "fork", record_fork)
    yield
    for pid in pids:
        with contextlib.suppress(ChildProcessError):  # the test has reaped it
            if os.waitpid(pid, os.WNOHANG)[0] == 0:
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
