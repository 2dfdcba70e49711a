"""Reads a GPU's AER and RAS counters, which may send a query to its firmware."""

import math

from gpuinfo.health.collectors.base import GpuCollector, explain_error, explain_errors
from gpuinfo.health.vitals import NO_RAS, READ_PENDING, Skip, SkipReason
from gpuinfo.kernel import ras

# The counts show which GPU caused a fatal event, but the driver refuses them during the reset that follows.
_FATAL_EVENT_WAIT_SECONDS = 30.0


class ErrorCountCollector(GpuCollector):
    """Runs at its interval, and when ras/event_state changes.

    If a read fails, the previous value is kept, so that a GPU reset doesn't clear a finding.
    """

    topics = ("pcie_errors", "ras", "memory_ras")
    interval_seconds = 60.0
    _retry_until = -math.inf
    _event_at = -math.inf
    _event_state: str | None = None
    _had_event = False

    def start_read(self, now: float) -> bool:
        if self.gpu.is_responding:
            has_event = self._event_state not in (None, self.gpu.event_state)
            if has_event or self.next_read_at == -math.inf:  # a reset may be refusing reads for a while
                self._retry_until = now + self.interval_seconds
            has_failed = self.gpu.vitals.not_checked.get("ras") not in (None, NO_RAS)
            # An event causes two reads, because the driver may announce an error before it counts it.
            if has_event or self._had_event or (has_failed and now < self._retry_until):
                self.request_immediate_read()
            if has_event:
                self._event_at = now
            if has_event or (has_failed and now < self._event_at + _FATAL_EVENT_WAIT_SECONDS):
                self.gpu.update({"ras": READ_PENDING})  # the checks wait for the counts of the whole hive
            self._event_state, self._had_event = self.gpu.event_state, has_event
        return super().start_read(now)

    def collect(self, now: float) -> None:
        if "pcie_errors" not in self.gpu.get_inapplicable_topics():
            count, errors = self.gpu.pcie_path.read_uncorrectable_count()
            value = (max(count, self.gpu.vitals.pcie_errors or 0) or None) if errors else count
            self.gpu.update({"pcie_errors": explain_errors(*errors)}, pcie_errors=value)
        skip = self._read_ras()
        is_waiting = skip and skip.transient and now < self._event_at + _FATAL_EVENT_WAIT_SECONDS
        if self._event_state is not None and not is_waiting:
            self.gpu.update({}, has_fatal_event=ras.has_fatal_event(self._event_state))
        self.gpu.update({"ras": skip})

    def _read_ras(self) -> Skip | None:
        """Store the RAS counts and the bad pages. Return why they are incomplete, if they are."""
        gpu, sysfs = self.gpu, self.state.sysfs
        features = ras.read_features(sysfs, gpu.directory)
        try:
            blocks = ras.list_blocks(sysfs, gpu.directory, features)
        except FileNotFoundError:
            self._store_memory_ras(False if ras.is_disabled_by_parameter(sysfs) else None, NO_RAS)
            gpu.update({}, ras=(), bad_pages=None, has_fatal_event=False)
            return NO_RAS
        except OSError as error:
            self._store_memory_ras(None, explain_error(error))
            return explain_error(error)
        if skip := self.check_guards():
            gpu.update({"memory_ras": skip})  # a reset turns RAS off while it lasts
            return skip
        self._store_memory_ras(features.get(ras.MEMORY_BLOCK), Skip(SkipReason.READ_FAILED, transient=True))

        errors: list[Exception] = [] if any(paths for _, paths in blocks) else [FileNotFoundError()]
        previous = {block.block: block for block in gpu.vitals.ras}
        counts = {block.block: previous.get(block.block, block) for block, _ in blocks}
        for block, paths in blocks:
            counts[block.block], block_errors = ras.read_counts(sysfs, block, paths, counts[block.block])
            errors += block_errors
            gpu.update({}, ras=tuple(counts.values()))
        try:
            pages = ras.read_bad_pages(sysfs, gpu.directory, gpu.record)
            gpu.update({}, bad_pages=pages, lacks_event_state=ras.lacks_event_state(sysfs, gpu.directory))
        except FileNotFoundError:  # page retirement is disabled
            gpu.update({}, bad_pages=None)
        except (OSError, ValueError) as error:
            errors.append(error)
        return explain_errors(*errors)

    def _store_memory_ras(self, is_enabled: bool | None, skip_if_unknown: Skip) -> None:
        skip = skip_if_unknown if is_enabled is None else None
        self.gpu.update({"memory_ras": skip}, has_memory_ras=None if self.gpu.is_virtual else is_enabled)
