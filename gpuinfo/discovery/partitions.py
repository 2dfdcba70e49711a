"""Builds partition records from KFD's nodes, or from the GPU's totals where nodes can't be read."""

from collections.abc import Sequence
from typing import Literal

from gpuinfo.discovery.kfd_matching import FUNCTION_BITS
from gpuinfo.discovery.partition_count import BoundGpu, PartitionCount
from gpuinfo.kernel import drm
from gpuinfo.kernel.kfd import KfdLink, KfdNode
from gpuinfo.kernel.sysfs import Sysfs
from gpuinfo.records import Gpu, Link, Partition, skip_validation

_LINK_KINDS: dict[int, Literal["pcie", "xgmi"]] = {2: "pcie", 11: "xgmi"}
# The clock that KFD reports for a GPU that has no power management.
_PLACEHOLDER_CLOCK_MHZ = 100


class PartitionBuilder:
    """Builds the partitions of `gpus`. It indexes all their nodes and `cpu_nodes` to resolve links."""

    def __init__(self, sysfs: Sysfs, gpus: Sequence[BoundGpu], cpu_nodes: Sequence[int]) -> None:
        self._sysfs = sysfs
        self._cpu_nodes = frozenset(cpu_nodes)
        self._partitions_by_node = {
            node.number: (bound.gpu.address, index)
            for bound in gpus
            for index, node in _index_nodes(bound).items()
        }

    def build_partitions(
        self, bound: BoundGpu, count: PartitionCount, *, integrated: bool | None
    ) -> tuple[Partition, ...]:
        """Return `count` partitions of `bound`.

        Unless it is `integrated`, missing VRAM sizes are estimated.
        """
        if count.number is None:
            return ()
        gpu = bound.gpu
        # An APU's total is only its carve-out. A partition lost to the minor limit still takes its share.
        vram_share = None
        if gpu.vram_bytes and integrated is False:
            vram_share = gpu.vram_bytes // max(bound.expected_count or 1, count.number)

        nodes = _index_nodes(bound)
        partitions = [self._build_partition(gpu, index, node, vram_share) for index, node in nodes.items()]
        free_indices = sorted(set(range(count.number)) - nodes.keys())
        partitions += [
            skip_validation(Partition)(
                index=index,
                render_minor=None if index else gpu.render_minor,
                card_minor=None if index else gpu.card_minor,
                vram_bytes=vram_share,
                vram_estimated=vram_share is not None,
                usable=count.usable,
            )
            for index in free_indices[: count.number - len(partitions)]
        ]
        return tuple(sorted(partitions, key=lambda partition: partition.index))

    def _build_partition(self, gpu: Gpu, index: int, node: KfdNode, vram_share: int | None) -> Partition:
        get_property = node.properties.get
        simd_count, simd_per_cu = get_property("simd_count"), get_property("simd_per_cu")
        unique_id, clock = get_property("unique_id"), get_property("max_engine_clk_fcompute")
        card_minor = None
        if (minor := get_property("drm_render_minor")) is not None:
            is_primary = minor == gpu.render_minor
            card_minor = gpu.card_minor if is_primary else drm.find_card_minor(self._sysfs, minor)
        return skip_validation(Partition)(
            index=index,
            kfd_node=node.number,
            render_minor=minor,
            vram_bytes=node.vram_bytes or vram_share,
            vram_estimated=node.vram_bytes is None and vram_share is not None,
            simd_count=simd_count,
            cu_count=(simd_count // simd_per_cu or None) if simd_count and simd_per_cu else None,
            xcc_count=get_property("num_xcc") or None,
            links=None if node.links is None else tuple(map(self._build_link, node.links)),
            uuid=f"GPU-{unique_id:016x}" if unique_id else None,
            card_minor=card_minor,
            kfd_gpu_id=node.gpu_id or None,
            wavefront_size=get_property("wave_front_size") or None,
            lds_bytes=get_property("lds_size_in_kb", 0) * 1024 or None,
            max_clock_mhz=None if clock in (0, _PLACEHOLDER_CLOCK_MHZ) else clock,
        )

    def _build_link(self, link: KfdLink) -> Link:
        target_node = link.properties["node_to"]
        to_gpu, to_partition = self._partitions_by_node.get(target_node, (None, None))
        return Link(
            kind=_LINK_KINDS.get(link.properties["type"], "other"),
            direct=link.direct,
            to_gpu=to_gpu,
            to_partition=to_partition,
            to_cpu=target_node if target_node in self._cpu_nodes else None,
            weight=link.properties.get("weight") or None,
            max_bandwidth_mb_per_s=link.properties.get("max_bandwidth") or None,
        )


def _index_nodes(bound: BoundGpu) -> dict[int, KfdNode]:
    """Return the nodes by partition index, which location_id holds unless the PCI function isn't 0."""
    by_location = {node.properties.get("location_id", 0) & FUNCTION_BITS: node for node in bound.nodes}
    if bound.gpu.address.endswith(".0") and len(by_location) == len(bound.nodes):
        return by_location
    return dict(enumerate(bound.nodes))
