"""Reads a GPU's power state, link widths and ras/event_state at every poll. None needs its firmware."""

import math
import posixpath

from gpuinfo.health.collectors.base import GpuCollector, explain_error
from gpuinfo.health.collectors.pcie_path import IdleLinkError
from gpuinfo.health.vitals import SUSPENDED, Skip, SkipReason
from gpuinfo.kernel import guards, pcie, ras
from gpuinfo.kernel.reader import Reader

# Reading a link restarts the 5 s timer after which amdgpu suspends an idle GPU.
AUTOSUSPEND_LINK_INTERVAL_SECONDS = 20.0

_UNBOUND = Skip(SkipReason.NOT_ON_AMDGPU, transient=True)
_UNREACHABLE = Skip(SkipReason.UNREACHABLE, transient=True)


class StatusCollector(GpuCollector):
    """Runs before the other collectors, and sets `is_responding`, without which they don't read the GPU."""

    topics = ("reachable", "link")
    _link_read_at = -math.inf

    def start_read(self, now: float) -> bool:
        return True

    def collect(self, now: float) -> None:
        gpu, sysfs = self.gpu, self.state.sysfs
        gpu.is_responding = gpu.was_link_read = False
        try:
            is_bound = self._is_bound()
            status = (
                pcie.read_runtime_status(sysfs, gpu.directory) if is_bound or gpu.was_unreachable else None
            )
        except (OSError, ValueError) as error:
            self.mark_skipped(explain_error(error), runtime_status=None, reachable=None)
            return
        if status is None or status not in (*pcie.ACTIVE_STATUSES, "error"):
            self.mark_skipped(SUSPENDED if status else _UNBOUND, runtime_status=status, reachable=None)
            return
        if status != gpu.vitals.runtime_status or self._is_link_due(now):
            self._read_link_files(status)
            self._link_read_at, gpu.was_link_read = now, True
        if is_bound and gpu.vitals.reachable is not False:
            gpu.event_state = ras.read_event_state(sysfs, gpu.directory)
            gpu.is_responding = True

    def mark_skipped(self, skip: Skip, **values: object) -> None:
        """Store `skip` for the topics of every collector, since they all depend on this one, and `values`."""
        self.gpu.update(dict.fromkeys(self.state.topics, skip), **values)

    def _is_bound(self) -> bool:
        try:
            return posixpath.basename(self.state.sysfs.read_link(f"{self.gpu.directory}/driver")) == "amdgpu"
        except FileNotFoundError:
            return False

    def _is_link_due(self, now: float) -> bool:
        if self.gpu.vitals.reachable is False:  # its recovery must be seen before it can be suspended
            return True
        is_recent = now < self._link_read_at + AUTOSUSPEND_LINK_INTERVAL_SECONDS
        return not (is_recent and pcie.read_power_control(self.state.sysfs, self.gpu.directory) == "auto")

    def _read_link_files(self, status: str) -> None:
        reachable, skip = (False, None) if status == "error" else self._read_reachability()
        if reachable is not None:
            self.gpu.was_unreachable = not reachable
        if reachable is False:
            has_just_left = self.gpu.vitals.reachable and status != "error"
            skips = {**dict.fromkeys(self.state.topics, _UNREACHABLE), "reachable": None}
            self.gpu.update(skips, runtime_status=status, reachable=False, link=None)
            if has_just_left:  # a reset can take a GPU off the bus for a moment
                files = Reader(self.state.sysfs, self.gpu.directory, [])
                self.gpu.update({}, is_resetting=guards.is_resetting(files))
            return
        self.gpu.update({"reachable": skip}, runtime_status=status, reachable=reachable)
        if "link" in self.gpu.get_inapplicable_topics():
            return
        may_idle = self.gpu.record.board_type != "oam" and self.gpu.record.series != "Instinct"
        try:
            self.gpu.update({"link": None}, link=self.gpu.pcie_path.read_narrowest_link(may_idle=may_idle))
        except IdleLinkError as error:
            self.gpu.update({"link": explain_error(error)})  # keep the width that was read under load
        except (OSError, ValueError) as error:
            self.gpu.update({"link": explain_error(error)}, link=None)

    def _read_reachability(self) -> tuple[bool | None, Skip | None]:
        if self.gpu.is_virtual:
            return None, Skip(SkipReason.VIRTUAL_FUNCTION)
        try:
            return pcie.is_on_bus(self.state.sysfs, self.gpu.directory), None
        except (OSError, ValueError) as error:
            return None, explain_error(error)
