"""Reads the host that the options name, once or for as long as the labeller runs."""

import contextlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import gpuinfo
from gpuinfo import Inventory, Vitals
from gpuinfo.cli.child_process import start_subprocess
from labeller.retry import Backoff, call_with_retries

Emit = Callable[[Inventory | Vitals], None]

_BOOT_ID_PATH = "proc/sys/kernel/random/boot_id"


def read_boot_id(sysfs_root: str) -> str | None:
    """Return the boot id from the proc directory beside `sysfs_root`, or else from /proc, or None.

    A container's own /proc has the host's boot id.
    """
    for directory in (Path(sysfs_root).absolute().parent, Path("/")):
        with contextlib.suppress(OSError):
            return (directory / _BOOT_ID_PATH).read_text(errors="replace").strip()[:64] or None
    return None


class Host(NamedTuple):
    root: str
    dev_root: str | None
    amdgpu_ids: str | None

    def start_reading(self) -> Callable[[Emit], None]:
        """Start one reading in a child process, and return a function that waits for it and emits it."""
        wait_for_readings = start_subprocess(self._read)

        def emit_readings(emit: Emit) -> None:
            for reading in wait_for_readings():
                emit(reading)

        return emit_readings

    def watch(self, emit: Emit) -> None:
        """Call `emit` with each new inventory and vitals. Never returns."""
        monitor = gpuinfo.VitalsMonitor(self.root, emit)
        for inventory in gpuinfo.watch(**self._asdict()):
            emit(inventory)
            if all(problem.code != gpuinfo.ProblemCode.BUS_UNREADABLE for problem in inventory.problems):
                monitor.follow(inventory)

    def _read(self) -> tuple[Vitals, Inventory]:
        """Retries a transient state for about a second."""
        discover = partial(gpuinfo.discover, **self._asdict())
        inventory = call_with_retries(
            discover, 4, Backoff(0.1, 0.6), after_result=lambda result: result.may_settle_soon
        )
        return gpuinfo.read_vitals(self.root, inventory), inventory
