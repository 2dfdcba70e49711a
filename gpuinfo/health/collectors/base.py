"""The base classes of the collectors."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable

from gpuinfo.health.collectors.pcie_path import NoLinkError
from gpuinfo.health.collectors.state import HostState, SubjectKey
from gpuinfo.health.vitals import READ_PENDING, Skip, SkipReason
from gpuinfo.kernel import guards
from gpuinfo.kernel.reader import Reader
from gpuinfo.records import Problem


class Collector(ABC):
    """Reads one kind of data from the subject `key`, such as a GPU or a NIC, and stores it in `state`.

    Only `collect` may block: the runner calls it with a timeout, and not again until it has returned.
    To back off, it sets `next_read_at` to a later time.
    """

    # The keys of GpuVitals.not_checked that this collector sets.
    topics: tuple[str, ...] = ()
    interval_seconds = 0.0

    def __init__(self, state: HostState, key: SubjectKey) -> None:
        self.state = state
        self.address = key[0]
        self.next_read_at = -math.inf

    @staticmethod
    def list_subjects(state: HostState) -> Iterable[SubjectKey]:
        """Return the subjects in `state` that each get a collector of this type: by default, the GPUs."""
        return state.gpus

    def request_immediate_read(self) -> None:
        """Make the next poll call `collect`."""
        self.next_read_at = -math.inf

    def start_read(self, now: float) -> bool:
        """Return whether a read is due at the monotonic time `now`, and if so schedule the next one."""
        if is_due := now >= self.next_read_at:
            self.next_read_at = now + self.interval_seconds
        return is_due

    @abstractmethod
    def collect(self, now: float) -> None:
        """Read the subject at the monotonic time `now`, and store the values or a Skip."""

    @abstractmethod
    def mark_skipped(self, skip: Skip) -> None:
        """Store `skip` as the reason that the subject wasn't read, as when `collect` raised."""

    def mark_timed_out(self) -> None:
        """Store that `collect` has timed out. It may still return."""
        self.mark_skipped(READ_PENDING)


class GpuCollector(Collector):
    """A collector for one GPU. It runs only while StatusCollector finds that GPU active and on the bus."""

    def __init__(self, state: HostState, key: SubjectKey) -> None:
        super().__init__(state, key)
        self.gpu = state.gpus[key]

    def start_read(self, now: float) -> bool:
        if not self.gpu.is_responding:
            self.request_immediate_read()  # takes effect when the GPU responds again
        return self.gpu.is_responding and super().start_read(now)

    def mark_skipped(self, skip: Skip) -> None:
        self.gpu.update(dict.fromkeys(self.topics, skip))

    def check_guards(self) -> Skip | None:
        """Return why the GPU's registers must not be read now, if so. Its last status may be 20 s old."""
        problems: list[Problem] = []
        files = Reader(self.state.sysfs, self.gpu.directory, problems)
        if guards.is_unreachable(files, is_virtual=self.gpu.is_virtual) or guards.is_resetting(files):
            return Skip(SkipReason.READ_FAILED, problems[0].message, transient=True)
        return None


def explain_errors(*errors: Exception) -> Skip | None:
    """Return the Skip for the first transient one of `errors`, else for the first, or None if it is empty."""
    return max(map(explain_error, errors), key=lambda skip: skip.transient, default=None)


def explain_error(error: Exception) -> Skip:
    """Return the Skip for `error`, an OSError or a ValueError from a kernel reader.

    It is transient unless the value doesn't exist, so that a failed read never clears a fault.
    """
    if isinstance(error, FileNotFoundError):
        return Skip(SkipReason.NO_FILE)
    if isinstance(error, OSError):
        return Skip(SkipReason.READ_FAILED, f"a read failed: {error.strerror}", transient=True)
    return Skip(SkipReason.READ_FAILED, str(error), transient=not isinstance(error, NoLinkError))
