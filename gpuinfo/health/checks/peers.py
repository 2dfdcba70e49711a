"""Compares a host's GPUs with their peers, which are the other GPUs of the same model."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from operator import attrgetter

from gpuinfo.health.checks.base import CheckResult, Failure, HealthCheck, HostFacts
from gpuinfo.health.vitals import Skip, SkipReason
from gpuinfo.records import Gpu, Inventory, ProblemCode


def list_initialized_gpus(inventory: Inventory) -> list[Gpu]:
    """Return the functions of `inventory` that amdgpu has finished probing. Others have no valid values."""
    probing = {problem.gpu for problem in inventory.problems if problem.code == ProblemCode.DRIVER_NOT_READY}
    return [gpu for gpu in inventory.functions if gpu.driver == "amdgpu" and gpu.address not in probing]


def compare_peers(
    find_failures: Callable[[list[Gpu], HostFacts], Iterable[Failure]],
    host: HostFacts,
    get_key: Callable[[Gpu], object] = attrgetter("device_id", "revision"),
) -> CheckResult:
    """Call `find_failures` on each group of GPUs of `host` with equal `get_key`. Skip a GPU with no peer."""
    gpus_by_key = defaultdict(list)
    for gpu in list_initialized_gpus(host.inventory):
        if gpu.device_id:
            gpus_by_key[get_key(gpu)].append(gpu)
    groups = [peers for peers in gpus_by_key.values() if len(peers) > 1]
    compared = {gpu.address for peers in groups for gpu in peers}
    unsettled_ids = {gpu.device_id for gpu in host.inventory.functions if gpu.address in host.unsettled_gpus}

    def get_skip(gpu: Gpu) -> Skip | None:
        if gpu.driver != "amdgpu":
            return Skip(SkipReason.NOT_ON_AMDGPU, transient=gpu.address in host.unsettled_gpus)
        if gpu.address in host.unsettled_gpus:
            return Skip(SkipReason.UNSETTLED, transient=True)
        may_gain_peer = gpu.device_id in unsettled_ids
        return None if gpu.address in compared else Skip(SkipReason.NO_PEER, transient=may_gain_peer)

    failures = [failure for peers in groups for failure in find_failures(peers, host)]
    return CheckResult(failures, {gpu.address: get_skip(gpu) for gpu in host.inventory.functions})


def _find_firmware_differences(peers: list[Gpu], _host: HostFacts) -> Iterator[Failure]:
    versions: dict[tuple[str | None, ...], dict[str, str]] = defaultdict(dict)
    for gpu in peers:
        if vbios := gpu.vbios_version:  # each board vendor has its own
            versions["VBIOS", gpu.subsystem_vendor_id, gpu.subsystem_device_id][gpu.address] = vbios
        for firmware in gpu.firmware_files or gpu.firmware:
            # 0 is firmware that isn't loaded, such as XGMI's on a card with no bridge.
            if firmware.version:
                versions[(f"{firmware.block} firmware",)][gpu.address] = f"{firmware.version:#x}"
    # A board with another bundle differs in many files, and is one finding.
    clauses = defaultdict(list)
    for (name, *_), values in versions.items():
        for gpus, clause in find_outliers(str(name), values):
            clauses[gpus].append(clause)
    remedy = "Bring the boards to one firmware bundle, then reload the driver."
    return (Failure("warning", gpus, "; ".join(clauses[gpus]), remedy) for gpus in clauses)


def _find_mode_differences(peers: list[Gpu], _host: HostFacts) -> Iterator[Failure]:
    compute = {gpu.address: gpu.compute_partition for gpu in peers if gpu.compute_partition}
    memory = {gpu.address: gpu.memory_partition for gpu in peers if gpu.memory_partition}
    remedy = "Unless that is intended, give the GPUs one mode with `amd-smi set`."
    for gpus, message in (*find_outliers("compute mode", compute), *find_outliers("memory mode", memory)):
        yield Failure("warning", gpus, message, remedy)


def find_outliers(name: str, values: Mapping[str, str]) -> Iterator[tuple[tuple[str, ...], str]]:
    """Yield the addresses in `values` whose `name` isn't the most common, with a message. In a tie, all."""
    counts = Counter(values.values()).most_common()
    if len(counts) < 2:
        return
    (majority_value, first_count), (_, second_count) = counts[:2]
    if first_count == second_count:
        yield tuple(values), f"like GPUs differ in {name}: {', '.join(value for value, _ in counts)}"
        return
    for outlier, _ in counts[1:]:
        gpus = tuple(address for address, value in values.items() if value == outlier)
        yield gpus, f"its {name} is {outlier}, while like GPUs have {majority_value}"


FIRMWARE_DIFFERS = HealthCheck("firmware-differs", partial(compare_peers, _find_firmware_differences))
MODES_DIFFER = HealthCheck("modes-differ", partial(compare_peers, _find_mode_differences))
