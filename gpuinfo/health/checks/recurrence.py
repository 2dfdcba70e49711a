"""Checks each GPU's history for hardware errors that keep returning."""

from collections.abc import Iterable

from gpuinfo.health.checks.base import CheckResult, Failure, HealthCheck, HostFacts
from gpuinfo.health.vitals import NO_HISTORY

EPISODE_COUNT = 3
WINDOW_DAYS = 14


def _evaluate(host: HostFacts) -> CheckResult:
    if host.episodes is None:
        return CheckResult([], {None: NO_HISTORY})
    message = f"it has had {EPISODE_COUNT} episodes of hardware errors within {WINDOW_DAYS} days"
    remedy = "See `kubectl amdgpu history`. Replace the GPU, or run `kubectl amdgpu acknowledge` on its node."
    addresses = [address for address, episodes in host.episodes.items() if _is_recurring(episodes)]
    return CheckResult([Failure("error", (address,), message, remedy) for address in addresses], {None: None})


def _is_recurring(episode_times: Iterable[float]) -> bool:
    starts = sorted(episode_times)
    pairs = zip(starts, starts[EPISODE_COUNT - 1 :], strict=False)
    return any(last - first <= WINDOW_DAYS * 24 * 3600 for first, last in pairs)


RECURRING_FAULT = HealthCheck("recurring-fault", _evaluate, is_debounced=False, is_hardware_error=True)
