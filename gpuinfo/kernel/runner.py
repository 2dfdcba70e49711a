"""Runs reads of GPUs with a timeout. A read can block in the driver, where nothing can cancel it."""

import threading
import time
from collections import deque
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")

READ_TIMEOUT_SECONDS = 3.0
# Reads run in sequence, which is faster than threads that contend for the GIL, unless one takes this long.
_NEXT_THREAD_DELAY_SECONDS = 0.05

# The thread of each read that has timed out, by scope and PCI address.
_timed_out_threads: dict[tuple[Hashable, str], threading.Thread] = {}


def run_reads(scope: Hashable, reads: Mapping[str, Callable[[], T]]) -> dict[str, T]:
    """Call one function for each GPU, and wait at most READ_TIMEOUT_SECONDS for them.

    `reads` maps a PCI address to its function, and `scope` identifies the host and the kind of read. A read
    that has timed out is not started again while it still blocks, so it costs one thread and one timeout.

    Returns the results by address, without the reads that timed out. Raises what a function raised.
    """
    pending = deque(address for address in reads if not is_blocked(scope, address))
    threads: dict[str, threading.Thread] = {}
    results: dict[str, T] = {}
    errors: dict[str, Exception] = {}

    def run_pending_reads() -> None:
        with suppress(IndexError):
            while address := pending.popleft():
                threads[address] = threading.current_thread()
                try:
                    results[address] = reads[address]()
                except Exception as error:
                    errors[address] = error

    workers = []
    while pending:
        workers.append(start_daemon_thread(run_pending_reads))
        workers[-1].join(_NEXT_THREAD_DELAY_SECONDS)
    deadline = time.monotonic() + READ_TIMEOUT_SECONDS
    for worker in workers:
        worker.join(max(deadline - time.monotonic(), 0))

    completed = dict(results)
    for address in threads.keys() - completed.keys() - errors.keys():
        _timed_out_threads[scope, address] = threads[address]
    if errors:
        raise errors[min(errors)]
    return completed


def is_blocked(scope: Hashable, address: str) -> bool:
    """Return whether a read of the GPU at `address` has timed out in `scope` and has not returned since."""
    thread = _timed_out_threads.get((scope, address))
    return thread is not None and thread.is_alive()


def start_daemon_thread(target: Callable[[], object]) -> threading.Thread:
    """Call `target` in a thread that the interpreter doesn't join at exit, and return that thread."""
    thread = threading.Thread(target=target, name="gpuinfo", daemon=True)
    thread.start()
    return thread
