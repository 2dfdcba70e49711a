"""Reads the host in a child process, so that a command can exit while a read still blocks.

A process doesn't end until each of its threads has returned from the driver.
"""

import os
import pickle
from collections.abc import Callable
from typing import TypeVar

from gpuinfo.errors import GpuinfoError

T = TypeVar("T")


def start_subprocess(function: Callable[[], T]) -> Callable[[], T]:
    """Call `function` in a forked child. The calling process must have no other thread.

    Returns a function that waits for the result, though not for the child's exit. It raises the GpuinfoError
    that `function` raised, and RuntimeError with the traceback of any other exception.
    """
    read_descriptor, write_descriptor = os.pipe()
    if os.fork() == 0:
        try:
            os.close(read_descriptor)
            _run_child(function, write_descriptor)
        finally:
            os._exit(0)
    os.close(write_descriptor)

    def wait_for_result() -> T:
        with open(read_descriptor, "rb") as pipe:
            try:
                outcome: T | Exception = pickle.load(pipe)
            except (EOFError, pickle.UnpicklingError) as error:
                raise GpuinfoError("the child process that reads sysfs was killed") from error
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    return wait_for_result


def call_in_subprocess(function: Callable[[], T]) -> T:
    """Return the result of `function`, which is called as by `start_subprocess`."""
    return start_subprocess(function)()


def _run_child(function: Callable[[], object], write_descriptor: int) -> None:
    # Whoever reads the command's output waits until every process has closed it.
    null_descriptor = os.open(os.devnull, os.O_WRONLY)
    for descriptor in {1, 2} - {write_descriptor}:
        os.dup2(null_descriptor, descriptor)
    try:
        outcome = function()
    except GpuinfoError as error:
        outcome = error
    except Exception:
        import traceback

        outcome = RuntimeError(traceback.format_exc())
    with open(write_descriptor, "wb") as pipe:
        pickle.dump(outcome, pipe)
