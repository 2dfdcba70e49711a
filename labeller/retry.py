"""Retries and deadlines. Every delay has jitter, since all nodes of a fleet see an outage at once."""

import random
import time
from collections.abc import Callable
from typing import TypeVar

from labeller.errors import LabellerError

T = TypeVar("T")

INITIAL_DELAY_SECONDS = 0.25
# Short enough that labels follow within 15 s of the API server's recovery.
MAX_DELAY_SECONDS = 8.0


def apply_jitter(seconds: float) -> float:
    """Return a random delay between half of `seconds` and `seconds`."""
    return seconds * random.uniform(0.5, 1)


def find_earliest(*deadlines: float | None) -> float | None:
    """Return the earliest of `deadlines`, in which None stands for never."""
    return min((deadline for deadline in deadlines if deadline is not None), default=None)


class Backoff:
    """Delays in seconds that double from `initial` up to `maximum`."""

    def __init__(self, initial: float = INITIAL_DELAY_SECONDS, maximum: float = MAX_DELAY_SECONDS) -> None:
        self._initial = self._delay = initial
        self._maximum = maximum

    def reset(self) -> None:
        """Start again from the initial delay."""
        self._delay = self._initial

    def get_next_delay(self, min_delay: float = 0) -> float:
        """Return `min_delay` plus the next delay, with jitter."""
        delay = min_delay + apply_jitter(self._delay)
        self._delay = min(self._delay * 2, self._maximum)
        return delay


class RetrySchedule:
    """The last `error` and the `deadline` for the retry, for an event loop that can't sleep."""

    def __init__(self) -> None:
        self._backoff = Backoff()
        self.error: LabellerError | None = None
        self.deadline: float | None = None

    def is_waiting(self, now: float) -> bool:
        """Return whether `now` is before the deadline."""
        return self.deadline is not None and now < self.deadline

    def record_failure(self, error: LabellerError, now: float) -> None:
        """Store `error`, which occurred at `now`, and schedule the retry."""
        self.error, self.deadline = error, now + self._backoff.get_next_delay(error.retry_after)

    def reset(self) -> None:
        """Start again from the initial delay."""
        self._backoff.reset()
        self.error = self.deadline = None


def call_with_retries(
    call: Callable[[], T],
    retry_count: int,
    backoff: Backoff | None = None,
    *,
    after_error: Callable[[LabellerError], bool] = lambda error: error.transient,
    after_result: Callable[[T], bool] = lambda _: False,
    sleep: Callable[[float], object] = time.sleep,
) -> T:
    """Return the result of `call`, retried up to `retry_count` times with `sleep` for `backoff`'s delays.

    `after_error` and `after_result` select the outcomes to retry. The last attempt's error is raised.
    """
    backoff = backoff or Backoff()
    for _ in range(retry_count):
        try:
            if not after_result(result := call()):
                return result
            sleep(backoff.get_next_delay())
        except LabellerError as error:
            if not after_error(error):
                raise
            sleep(backoff.get_next_delay(error.retry_after))
    return call()
