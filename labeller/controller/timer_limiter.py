"""Bounds the writes that a flapping GPU causes. It does no I/O and has no clock."""

from labeller.state.node_state import NodeState

MAX_CHANGES_PER_HOUR = 12


class TimerLimiter:
    """Leaves the timers out of the annotation while that has changed MAX_CHANGES_PER_HOUR times in an hour.

    Each flap starts and stops a timer. Without the stored timers, a restart only starts them again.
    """

    def __init__(self) -> None:
        self._state: NodeState | None = None
        self._stored_state: NodeState | None = None
        self._change_times: list[float] = []
        self._omits_timers = False

    def update(self, state: NodeState, now: float) -> bool:
        """Record `state` at the time `now`, and return whether to store it without its timers."""
        # The label's value follows a write, and causes none.
        if (state := state.copy_with(label_count=None)) != self._state:
            self._change_times = [time for time in self._change_times if time > now - 3600]
            self._omits_timers = len(self._change_times) >= MAX_CHANGES_PER_HOUR
            stored_state = state.omit_timers() if self._omits_timers else state
            self._change_times += [now] if stored_state != self._stored_state else []
            self._state, self._stored_state = state, stored_state
        return self._omits_timers
