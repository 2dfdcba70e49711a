import random

import pytest

from labeller import retry
from labeller.errors import LabellerError
from labeller.retry import Backoff, RetrySchedule, apply_jitter, call_with_retries


@pytest.fixture
def _no_jitter(monkeypatch):
    monkeypatch.setattr(retry, "apply_jitter", lambda seconds: seconds)


def test_jitter_spreads_over_the_upper_half():
    random.seed(1)
    delays = [apply_jitter(8) for _ in range(200)]
    assert (4 <= min(delays) < 4.2, 7.8 < max(delays) <= 8) == (True, True)


@pytest.mark.usefixtures("_no_jitter")
class TestWithoutJitter:
    def test_delays_double_up_to_a_limit_until_they_are_reset(self):
        backoff = Backoff()
        assert [backoff.get_next_delay() for _ in range(7)] == [0.25, 0.5, 1, 2, 4, 8, 8]
        backoff.reset()
        assert backoff.get_next_delay(min_delay=60) == 60.25

    def test_a_schedule_keeps_the_last_failure(self):
        schedule, error = RetrySchedule(), LabellerError("no", retry_after=2)
        assert (schedule.error, schedule.is_waiting(0)) == (None, False)
        schedule.record_failure(error, 10)
        assert (schedule.error, schedule.is_waiting(12.24), schedule.is_waiting(12.25)) == (
            error,
            True,
            False,
        )
        schedule.reset()
        assert (schedule.error, schedule.deadline) == (None, None)
        schedule.record_failure(error, 10)
        assert schedule.deadline == 12.25

    @pytest.mark.parametrize(
        ("outcomes", "result", "sleeps"),
        [
            (["good"], "good", []),
            (["poor", LabellerError("", transient=True, retry_after=3), "good"], "good", [0.25, 3.5]),
            (["poor"] * 3, "poor", [0.25, 0.5]),
            ([LabellerError("permanent")], "permanent", []),
            ([LabellerError(text, transient=True) for text in "abc"], "c", [0.25, 0.5]),
        ],
    )
    def test_a_call_is_retried(self, outcomes, result, sleeps):
        remaining, actual_sleeps = iter(outcomes), []

        def call():
            if isinstance(outcome := next(remaining), Exception):
                raise outcome
            return outcome

        try:
            last = call_with_retries(
                call, 2, after_result=lambda outcome: outcome == "poor", sleep=actual_sleeps.append
            )
        except LabellerError as error:
            last = str(error)
        assert (last, actual_sleeps) == (result, sleeps)
