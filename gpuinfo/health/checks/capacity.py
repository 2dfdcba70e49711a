"""Checks that the Instincts of one product have the same memory and compute units."""

from collections.abc import Iterator
from functools import partial
from operator import attrgetter

from gpuinfo.catalog import identity
from gpuinfo.health.checks.base import Failure, HealthCheck, HostFacts
from gpuinfo.health.checks.peers import compare_peers, find_outliers
from gpuinfo.records import Gpu

_GIB = 1 << 30


def _find_capacity_differences(peers: list[Gpu], host: HostFacts) -> Iterator[Failure]:
    # Radeons of one name come in several sizes, and a virtual function has the share that it was given.
    gpus = [gpu for gpu in peers if gpu.series == "Instinct" and not identity.is_virtual(gpu.device_id)]
    # Firmware versions reserve different amounts of memory, which rounding hides.
    memory = {gpu.address: f"{round(gpu.vram_bytes / _GIB)} GiB" for gpu in gpus if gpu.vram_bytes}
    # A GPU with a problem, such as minor-limit, may lack some of its partitions.
    incomplete = {problem.gpu for problem in host.inventory.problems}
    cu_counts = {
        gpu.address: str(sum(partition.cu_count or 0 for partition in gpu.partitions))
        for gpu in gpus
        if gpu.address not in incomplete and gpu.partitions and all(part.cu_count for part in gpu.partitions)
    }
    remedy = "See `dmesg | grep amdgpu`, and power-cycle the node. If it stays so, replace the GPU."
    for addresses, message in (*find_outliers("memory", memory), *find_outliers("CU count", cu_counts)):
        yield Failure("warning", addresses, message, remedy)


CAPACITY_DIFFERS = HealthCheck(
    "capacity-differs",
    partial(compare_peers, _find_capacity_differences, get_key=attrgetter("device_id", "product")),
)
