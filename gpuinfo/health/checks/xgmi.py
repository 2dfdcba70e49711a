"""Checks the XGMI (Infinity Fabric) hives. Several hives on one host are normal."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

from gpuinfo.health.checks.base import Failure, HealthCheck, HostFacts
from gpuinfo.health.checks.peers import compare_peers, list_initialized_gpus
from gpuinfo.records import Gpu, Inventory

# Baseboards join four or eight GPUs, and a guest may be given two. An MI250's two dies are two GPUs.
_INVALID_HIVE_SIZES = frozenset({3, 5, 6, 7})


def _get_hive_sizes(peers: list[Gpu], inventory: Inventory) -> dict[str, int]:
    """Return the size of each peer's hive by address, without the peers whose hive id is unreadable."""
    sizes = Counter(gpu.hive_id for gpu in list_initialized_gpus(inventory))
    readable = (gpu for gpu in peers if "hive_id" not in gpu.unreadable)
    return {gpu.address: sizes[gpu.hive_id] if gpu.hive_id else 1 for gpu in readable}


def _find_isolated_gpus(peers: list[Gpu], host: HostFacts) -> Iterator[Failure]:
    sizes = _get_hive_sizes(peers, host.inventory)
    isolated = {address for address, size in sizes.items() if size == 1}
    members = host.baseline.list_addresses("hive") if host.baseline else set()
    # A GPU is rightly alone once the others of its hive are missing or have left amdgpu, as for passthrough.
    initialized = {gpu.address for gpu in list_initialized_gpus(host.inventory)}
    lost = isolated & members if members <= initialized else set()
    message = "it is outside the Infinity Fabric hive of its peers, so their traffic goes over PCIe"
    remedy = "Check its bridge or seating, and see `dmesg | grep -i xgmi`."
    is_oam = all(gpu.board_type == "oam" for gpu in peers)
    for address in sorted(isolated if len(isolated) < len(sizes) else lost):
        yield Failure("error" if is_oam or address in lost else "warning", (address,), message, remedy)


def _find_incomplete_hives(peers: list[Gpu], host: HostFacts) -> Iterator[Failure]:
    sizes = _get_hive_sizes(peers, host.inventory)
    # A GPU that is isolated, or whose hive is unknown, may be the one that a hive lacks.
    model_count = sum(gpu.device_id == peers[0].device_id for gpu in host.inventory.functions)
    if len(sizes) < model_count or 1 in sizes.values() or any(gpu.board_type != "oam" for gpu in peers):
        return
    for size in sorted(_INVALID_HIVE_SIZES.intersection(sizes.values())):
        message = f"no system joins {size} GPUs by Infinity Fabric, so some may be missing"
        remedy = "Count the GPUs with `lspci -d 1002:`, and see `dmesg` and the BMC's log."
        yield Failure("warning", tuple(gpu for gpu in sizes if sizes[gpu] == size), message, remedy)


# One hive can join boards of several revisions.
_compare_by_device_id = partial(compare_peers, get_key=lambda gpu: gpu.device_id)
OUTSIDE_HIVE = HealthCheck(
    "outside-hive", partial(_compare_by_device_id, _find_isolated_gpus), is_hardware_error=True
)
HIVE_INCOMPLETE = HealthCheck(
    "hive-incomplete", partial(_compare_by_device_id, _find_incomplete_hives), superseded_by="gpu-missing"
)
