"""What a health check is, what it is given and what it returns."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import replace
from functools import partial
from typing import Literal, NamedTuple

from gpuinfo.health.baseline import Baseline, Feature
from gpuinfo.health.collectors.base import Collector
from gpuinfo.health.vitals import NOT_READ, GpuVitals, Skip, SkipReason, Vitals
from gpuinfo.records import Gpu, Inventory, ProblemCode

Severity = Literal["error", "warning"]
# By PCI address, when each episode of hardware errors began, in seconds.
Episodes = Mapping[str, Sequence[float]]


class HostFacts(NamedTuple):
    """The input of every check."""

    inventory: Inventory
    vitals: Vitals
    # By PCI address, for the GPUs that the inventory has on amdgpu.
    gpu_vitals: Mapping[str, GpuVitals]
    # The addresses of the GPUs that have a transient problem.
    unsettled_gpus: Set[str | None]
    expected_gpu_count: int | None
    known_gpus: Sequence[Gpu]
    # These two are None for a single reading.
    baseline: Baseline | None
    episodes: Episodes | None

    def has_had(self, gpu: Gpu, feature: Feature) -> bool:
        """Return whether `gpu` is known to have had `feature`."""
        return self.baseline is not None and gpu.address in self.baseline.list_addresses(feature)

    def list_hive_vitals(self, gpu: Gpu) -> list[GpuVitals]:
        """Return the vitals of `gpu` and of the other GPUs in its hive."""
        members = (peer for peer in self.inventory.functions if peer.hive_id == gpu.hive_id)
        addresses = [peer.address for peer in members] if gpu.hive_id else [gpu.address]
        return [self.gpu_vitals[address] for address in addresses if address in self.gpu_vitals]

    def count_problems(self, code: ProblemCode) -> int:
        """Return how many of the inventory's problems have `code`."""
        return sum(problem.code == code for problem in self.inventory.problems)

    def get_skip(self, gpu: Gpu, topic: str) -> Skip | None:
        """Return why there is no current reading of `topic` for `gpu`, or None if there is one."""
        is_unsettled = gpu.address in self.unsettled_gpus
        if gpu.driver != "amdgpu":
            return Skip(SkipReason.NOT_ON_AMDGPU, transient=is_unsettled)
        if gpu.address not in self.gpu_vitals:
            return NOT_READ
        skip = self.gpu_vitals[gpu.address].not_checked.get(topic)
        return skip and replace(skip, transient=skip.transient or is_unsettled)


class Failure(NamedTuple):
    """The fields of a Finding except its code. The text must not change while the fault lasts."""

    severity: Severity
    gpus: tuple[str, ...]
    message: str
    remedy: str
    nic: str | None = None


class CheckResult(NamedTuple):
    """The outcome for each subject, which is a PCI address or None for the host.

    A subject has failed if one of `failures` is about it, was skipped if `subjects` maps it to a Skip, and
    otherwise has passed. A skipped subject can also fail, on a value that is retained from an earlier read.
    """

    failures: Iterable[Failure]
    subjects: Mapping[str | None, Skip | None]


class HealthCheck(NamedTuple):
    """One entry of the registry. `evaluate` is pure: only `collectors` read the host."""

    code: str
    evaluate: Callable[[HostFacts], CheckResult]
    collectors: tuple[type[Collector], ...] = ()
    # A reset or a partition switch can cause its findings, so the labeller waits for the fault delay.
    is_debounced: bool = True
    # The subject of its findings is the host, even where they name GPUs.
    is_host_wide: bool = False
    # The code of a check whose findings make this one's redundant.
    superseded_by: str | None = None
    # Its errors show failing hardware. The labeller adds up their time, and keeps a history of them.
    is_hardware_error: bool = False


GpuFailureFinder = Callable[[Gpu, GpuVitals, HostFacts], Iterable[Failure]]


def evaluate_each_gpu(find_failures: GpuFailureFinder, topic: str, host: HostFacts) -> CheckResult:
    """Call `find_failures` for each GPU of `host` on amdgpu. One with no current `topic` is skipped."""
    gpus, failures = host.inventory.functions, list[Failure]()
    for gpu in gpus:
        if gpu.address in host.gpu_vitals:
            failures += find_failures(gpu, host.gpu_vitals[gpu.address], host)
    return CheckResult(failures, {gpu.address: host.get_skip(gpu, topic) for gpu in gpus})


def make_gpu_check(
    code: str,
    find_failures: GpuFailureFinder,
    collector: type[Collector],
    topic: str,
    *,
    is_hardware_error: bool = False,
) -> HealthCheck:
    """Return a check `code` that calls `find_failures` for each GPU, once `collector` has read `topic`."""
    evaluate = partial(evaluate_each_gpu, find_failures, topic)
    return HealthCheck(code, evaluate, (collector,), is_hardware_error=is_hardware_error)
