"""Checks that no GPU is left in a failed reset, and that its firmware responds."""

from gpuinfo.health.checks.base import CheckResult, Failure, HealthCheck, HostFacts
from gpuinfo.health.collectors.hang import HangCollector
from gpuinfo.health.vitals import Skip, SkipReason
from gpuinfo.records import Gpu

_MESSAGES = {"reset": "a reset of it has failed or hasn't ended", "firmware": "its firmware doesn't respond"}
_REMEDY = "See `dmesg | grep amdgpu`. If it stays so, drain the node and power-cycle it."


def _evaluate(host: HostFacts) -> CheckResult:
    """A value that is retained from an earlier read fails no GPU, since that may have been a reset."""
    skips = {gpu.address: _get_skip(gpu, host) for gpu in host.inventory.functions}
    failures = [
        Failure("error", (address,), _MESSAGES[vitals.hang or "reset"], _REMEDY)
        for address, vitals in host.gpu_vitals.items()
        if (vitals.hang or vitals.is_resetting) and not skips[address]
    ]
    return CheckResult(failures, dict(skips.items()))


def _get_skip(gpu: Gpu, host: HostFacts) -> Skip | None:
    is_unsettled = gpu.address in host.unsettled_gpus
    return host.get_skip(gpu, "hang") or (
        Skip(SkipReason.UNSETTLED, transient=True) if is_unsettled else None
    )


GPU_HUNG = HealthCheck("gpu-hung", _evaluate, (HangCollector,), is_hardware_error=True)
