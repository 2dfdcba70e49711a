"""The loop's status, which the probes and metrics read from other threads."""

import threading
from collections.abc import Callable

from gpuinfo import Inventory, Problem
from labeller.state.node_state import EMPTY_STATE

# Every request has a timeout far below this.
LIVENESS_TIMEOUT_SECONDS = 180


class Status:
    def __init__(self, clock: Callable[[], float]) -> None:
        self.clock = clock
        self.writes = self.repairs = self.errors = 0
        self.conflicts: frozenset[str] = frozenset()
        self.inventory: Inventory | None = None
        self.state = EMPTY_STATE
        # The transient problems that labels are held for.
        self.held_for: tuple[Problem, ...] = ()
        # Why the labels are not known to be in sync.
        self.not_ready_reason: str | None = "starting"
        self._out_of_sync_since = clock()
        # None while the loop waits.
        self.busy_since: float | None = None
        self.has_been_ready = threading.Event()

    @property
    def is_alive(self) -> bool:
        """False once a step has run for LIVENESS_TIMEOUT_SECONDS."""
        busy_since = self.busy_since
        return busy_since is None or self.clock() - busy_since < LIVENESS_TIMEOUT_SECONDS

    @property
    def out_of_sync_seconds(self) -> float:
        """The time since the labeller was last ready, or 0 while it is."""
        return 0 if self.not_ready_reason is None else self.clock() - self._out_of_sync_since

    def set_readiness(self, not_ready_reason: str | None) -> None:
        """Set `not_ready_reason`. None means ready."""
        if not_ready_reason is None:
            self.has_been_ready.set()
        elif self.not_ready_reason is None:
            self._out_of_sync_since = self.clock()
        self.not_ready_reason = not_ready_reason
