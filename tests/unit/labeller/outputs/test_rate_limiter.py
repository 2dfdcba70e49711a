import pytest

from labeller.labels.plan import CurrentMetadata, Patch
from labeller.outputs import rate_limiter
from labeller.outputs.gpu_operator import is_operator_removal
from labeller.outputs.rate_limiter import RepairLimiter


@pytest.fixture
def get_delays(monkeypatch):
    """The delay of each repair, given how long each write before it lasted."""
    monkeypatch.setattr(rate_limiter, "apply_jitter", lambda seconds: seconds)

    def get_delays(*lifetimes):
        limiter, now, delays = RepairLimiter(0), 0, []
        for lifetime in lifetimes:
            now += lifetime
            delays.append(round(limiter.schedule_repair(now) - now, 2))
            limiter.record_write(now := now + round(delays[-1] + 0.49))
        return delays

    return get_delays


def test_immediate_reverts_are_throttled_to_two_repairs_a_minute(get_delays):
    assert get_delays(*[0.75] * 10) == [0] * 6 + [4, 16, 30, 30]


def test_slower_reverts_are_throttled_later(get_delays):
    assert get_delays(*[1] * 26) == [0] * 24 + [1.41, 2]


def test_score_resets_after_a_minute(get_delays):
    assert get_delays(*[0] * 20, 60, 60.5, *[0] * 6)[20:] == [30, 0, 0, 0, 0, 0, 0, 1.41]


def test_one_removed_label_is_not_an_operator_removal():
    desired = {"amd.com/gpu.driver-version": "1"}
    assert not is_operator_removal(CurrentMetadata({}), desired, Patch(desired))


def test_two_removed_labels_without_counters_are_an_operator_removal():
    desired = {"amd.com/gpu.driver-version": "1", "amd.com/gpu.driver-src-version": "2"}
    assert is_operator_removal(CurrentMetadata({}), desired, Patch(desired))
