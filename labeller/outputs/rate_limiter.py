"""Delays repairs that another client keeps reverting. It does no I/O and has no clock."""

from labeller.retry import apply_jitter

# A write that is reverted within a second scores 4, and any other 1.
_THROTTLE_SCORE = 24
_RESET_INTERVAL_SECONDS = 60.0
_MAX_DELAY_SECONDS = 30.0


class RepairLimiter:
    """`deadline` is when the scheduled repair is due, or None if there is none."""

    def __init__(self, now: float) -> None:
        self._score, self._written_at = 0, now
        self.deadline: float | None = None

    @property
    def is_throttling(self) -> bool:
        """Whether repairs have been frequent enough to be delayed."""
        return self._score > _THROTTLE_SCORE

    def schedule_repair(self, now: float, min_delay: float = 0) -> float:
        """Set and return `deadline` for a change seen at `now`, at least `min_delay` seconds later."""
        elapsed = now - self._written_at
        previous_score = 0 if elapsed > _RESET_INTERVAL_SECONDS else self._score
        self._score = min(previous_score + (4 if elapsed < 1 else 1), 2 * _THROTTLE_SCORE)
        delay = apply_jitter(min(2 ** ((self._score - _THROTTLE_SCORE) / 2), _MAX_DELAY_SECONDS))
        self.deadline = now + max(delay if self.is_throttling else 0, min_delay)
        return self.deadline

    def record_write(self, now: float) -> None:
        """Record a successful write at the time `now`."""
        self._written_at, self.deadline = now, None
