"""Checks that every expected GPU is on the bus, and responds there."""

from dataclasses import replace

from gpuinfo.health.checks.base import CheckResult, Failure, HealthCheck, HostFacts
from gpuinfo.health.collectors.status import StatusCollector
from gpuinfo.health.vitals import Skip, SkipReason
from gpuinfo.kernel.guards import describe_unreachable
from gpuinfo.records import Gpu, ProblemCode

# A GPU that refuses a read isn't dead, so an earlier finding must be cleared. A suspended GPU may be dead:
# older drivers suspend a GPU that has fallen off the bus, and report success. vfio-pci binds to one too.
_INCONCLUSIVE_REASONS = (
    SkipReason.NOT_READ,
    SkipReason.READ_PENDING,
    SkipReason.SUSPENDED,
    SkipReason.NOT_ON_AMDGPU,
)


def _evaluate_reachability(host: HostFacts) -> CheckResult:
    """Fail each GPU that is unreachable, according to its vitals or else to the inventory."""
    messages = {
        problem.gpu: problem.message
        for problem in host.inventory.problems
        if problem.code == ProblemCode.GPU_UNREACHABLE and problem.gpu
    }
    skips = {gpu.address: _get_skip(gpu, host) for gpu in host.inventory.functions}
    # The monitor goes on reading an unreachable GPU that has left amdgpu.
    for vitals in host.vitals.gpus:
        if vitals.address in skips and vitals.reachable is not None:
            messages[vitals.address], skips[vitals.address] = (
                describe_unreachable(vitals.runtime_status),
                None,
            )
            if vitals.reachable:
                del messages[vitals.address]
    remedy = "Drain the node and power-cycle it. If that recurs, check the GPU's seating and power."
    failures = [Failure("error", (address,), messages[address], remedy) for address in sorted(messages)]
    return CheckResult(failures, dict(skips.items()))


def _get_skip(gpu: Gpu, host: HostFacts) -> Skip | None:
    if (skip := host.get_skip(gpu, "reachable")) is None:
        return None
    return replace(skip, transient=skip.reason in _INCONCLUSIVE_REASONS or gpu.address in host.unsettled_gpus)


def _evaluate_gpu_count(host: HostFacts) -> CheckResult:
    gpus, expected_count = host.inventory.gpus, host.expected_gpu_count
    if expected_count is None:
        return CheckResult([], {None: Skip(SkipReason.NO_EXPECTED_COUNT)})
    if host.count_problems(ProblemCode.BUS_UNREADABLE):
        return CheckResult([], {None: Skip(SkipReason.BUS_UNREADABLE, transient=True)})
    if len(gpus) >= expected_count:
        return CheckResult([], {None: None})
    if len(gpus) + host.count_problems(ProblemCode.UNIDENTIFIED_DEVICE) >= expected_count:
        return CheckResult([], {None: Skip(SkipReason.UNIDENTIFIED_DEVICE, transient=True)})
    missing = [known for known in host.known_gpus if not any(_is_same_gpu(known, gpu) for gpu in gpus)]
    serials = ", ".join(gpu.serial_number for gpu in missing if gpu.serial_number)
    message = f"the bus has {len(gpus)} of {expected_count} expected GPUs"
    failure = Failure(
        "error",
        tuple(gpu.address for gpu in missing),
        f"{message}; lost serial {serials}" if serials else message,
        "See `dmesg` and the BMC's log, then power-cycle the node. If a GPU was taken out on purpose, "
        "lower the expected count.",
    )
    return CheckResult([failure], {None: None})


def _is_same_gpu(first: Gpu, second: Gpu) -> bool:
    """After a reboot another GPU may have the missing one's address, so ids take precedence."""
    if first.unique_id and second.unique_id:
        return first.unique_id == second.unique_id
    if first.serial_number and second.serial_number:
        return first.serial_number == second.serial_number
    return first.address == second.address


GPU_UNREACHABLE = HealthCheck(
    "gpu-unreachable", _evaluate_reachability, (StatusCollector,), is_hardware_error=True
)
# Its finding is about the host's GPU count, and only names the likeliest GPUs.
GPU_MISSING = HealthCheck(
    "gpu-missing", _evaluate_gpu_count, is_debounced=False, is_host_wide=True, is_hardware_error=True
)
