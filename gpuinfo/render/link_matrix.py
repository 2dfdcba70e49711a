"""The GPU-to-GPU link matrix. A partitioned GPU is one row, so that 64 partitions still fit a terminal."""

import itertools
import string
from collections.abc import Iterator, Set

from gpuinfo.records import Gpu, Inventory
from gpuinfo.render.inventory import format_partition_mode
from gpuinfo.render.table import format_columns

_LEGEND = "xgmi: Infinity Fabric   pcie: PCI Express   -: KFD lists no link   ?: KFD's links can't be read"
_NIC_LEGEND = "PIX: one PCIe switch   PXB: several switches   PHB: the host bridge   SYS: another NUMA node"
_LINK_PRIORITY = ("xgmi", "pcie", "other")


def format_link_matrix(inventory: Inventory) -> str:
    """Return the link matrix of `inventory`, which must have been read with its links."""
    bound_gpus = [gpu for gpu in inventory.functions if gpu.driver == "amdgpu"]
    if not bound_gpus:
        return "No GPU is bound to amdgpu."
    # Letters, since a number would be taken for HIP's, which follows another order.
    gpus = dict(zip(_generate_letters(), bound_gpus, strict=False))
    hives = list(dict.fromkeys(gpu.hive_id for gpu in bound_gpus if gpu.hive_id))
    rows = []
    for letter, gpu in gpus.items():
        links = {(link.to_gpu, link.kind) for part in gpu.partitions for link in part.links or ()}
        hive_index = hives.index(gpu.hive_id) if gpu.hive_id else None
        details = format_partition_mode(gpu), len(gpu.partitions) or None, gpu.numa_node, hive_index
        kinds = (_get_link_kind(gpu, peer, links) for peer in bound_gpus)
        rows.append([letter, gpu.address, *details, *kinds])
    header = ["GPU", "ADDRESS", "MODE", "PARTS", "NUMA", "HIVE", *gpus]
    lines = [format_columns(header, rows), "", _LEGEND]
    lines += [f"hive {number}: id {hive}" for number, hive in enumerate(hives)]
    if nic_rows := [[letter, *_find_nearest_nics(gpu)] for letter, gpu in gpus.items() if gpu.nics]:
        lines += ["", format_columns(["GPU", "DISTANCE", "NEAREST NICS"], nic_rows), "", _NIC_LEGEND]
    return "\n".join(lines)


def _generate_letters() -> Iterator[str]:
    """A to Z, then AA, AB..."""
    for length in itertools.count(1):
        yield from map("".join, itertools.product(string.ascii_uppercase, repeat=length))


def _get_link_kind(gpu: Gpu, peer: Gpu, links: Set[tuple[str | None, str]]) -> str | None:
    if peer is gpu:
        return "self"
    if not all(any(part.links is not None for part in end.partitions) for end in (gpu, peer)):
        return "?"
    return next((kind for kind in _LINK_PRIORITY if (peer.address, kind) in links), None)


def _find_nearest_nics(gpu: Gpu) -> tuple[str | None, list[str]]:
    distance, nearest = next(itertools.groupby(gpu.nics or (), key=lambda nic: nic.distance))
    return distance, [nic.name for nic in nearest]
