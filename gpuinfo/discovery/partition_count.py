"""Decides how many partitions each GPU has, and whether a shortfall of KFD nodes is transient."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gpuinfo.catalog import chips, identity, products
from gpuinfo.kernel.kfd import KfdNode, KfdTopology
from gpuinfo.kernel.pci import PciFunction
from gpuinfo.kernel.sysfs import Sysfs, try_list_directory
from gpuinfo.records import Gpu, Problem, ProblemCode, make_problem

_PARTITIONS_BY_MODE = {"SPX": 1, "DPX": 2, "TPX": 3, "QPX": 4}
# Older kernels have these minors and no more, for all DRM drivers together.
_CARD_MINORS_END, _RENDER_MINORS_END = 64, 192


@dataclass(frozen=True)
class BoundGpu:
    """A GPU that is bound to amdgpu, its matched KFD nodes, and what its partition mode requires."""

    gpu: Gpu
    nodes: Sequence[KfdNode]
    probed: bool
    splittable: bool
    # The number of partitions, if the mode determines it.
    expected_count: int | None
    # The upper bound on that number in CPX.
    max_partitions: int | None
    xcc_count: int | None
    # Any other card may lack a node permanently, as when KFD doesn't support its chip.
    must_have_nodes: bool

    @property
    def missing_node_count(self) -> int:
        """The minimum number of nodes that it should have in addition to the readable ones."""
        return max((self.expected_count or 1) - len(self.nodes), 0)

    @property
    def nodes_lack_xccs(self) -> bool:
        """Whether its nodes together have fewer XCCs than the GPU."""
        counts = [node.properties.get("num_xcc", 0) for node in self.nodes]
        return bool(self.xcc_count and counts and all(counts) and sum(counts) < self.xcc_count)


class PartitionCount(NamedTuple):
    # None if it is unknown.
    number: int | None
    usable: bool = True


class PartitionCounts(NamedTuple):
    by_address: dict[str, PartitionCount]
    problems: list[Problem]


def make_bound_gpu(function: PciFunction, nodes: Sequence[KfdNode]) -> BoundGpu:
    """Return the BoundGpu of `function`, whose matched KFD nodes are `nodes`."""
    gpu = function.gpu
    is_virtual = identity.is_virtual(gpu.device_id, has_parent=function.physical_function is not None)
    board = products.INSTINCT.get(gpu.device_id or "")
    max_xccs = min(filter(None, [function.xcc_count, board.xcc_count if board else None]), default=None)
    # A virtual function may be given fewer XCCs than its ip_discovery lists.
    xcc_count = None if is_virtual else max_xccs
    target = identity.identify_chip(gpu.device_id, function.gc_version).gfx_target
    splittable = function.has_mode_file or target in chips.SPLITTABLE_TARGETS
    if gpu.compute_partition == "CPX":
        expected_count = xcc_count
    elif splittable:
        expected_count = _PARTITIONS_BY_MODE.get(gpu.compute_partition or "")
    else:
        expected_count = max(len(nodes), 1)
    return BoundGpu(
        gpu,
        nodes,
        # The driver link comes before the probe, the render node late in it, and the GTT file after it.
        probed=gpu.render_minor is not None and function.has_gtt_file,
        splittable=splittable,
        expected_count=expected_count,
        max_partitions=max_xccs if gpu.compute_partition == "CPX" else None,
        xcc_count=xcc_count,
        must_have_nodes=splittable or gpu.hive_id is not None,
    )


def count_from_modes(gpus: Sequence[BoundGpu], *, usable: bool) -> PartitionCounts:
    """Return the counts that the modes of `gpus` imply, marked `usable` or not, when KFD lists no node."""
    counts = {bound.gpu.address: PartitionCount(bound.expected_count, usable) for bound in gpus}
    return PartitionCounts(counts, [])


def count_partitions(
    sysfs: Sysfs, gpus: Sequence[BoundGpu], topology: KfdTopology, unmatched: int, *, has_others: bool = False
) -> PartitionCounts:
    """Return the partition count of each of `gpus`, and the mismatches between modes and `topology`.

    `unmatched` is the number of readable nodes whose GPU is unknown. `has_others` is true if the
    host has other GPUs, which may have been bound to amdgpu earlier.
    """
    counts, problems = {}, []
    malformed_count = topology.malformed_count + unmatched
    unassigned = topology.denied_count + malformed_count
    in_probe_order = sorted(gpus, key=lambda bound: bound.gpu.render_minor or 0)
    # Assign the unreadable nodes first to the GPUs that must have nodes.
    for bound in sorted(in_probe_order, key=lambda bound: (not bound.probed, not bound.must_have_nodes)):
        share = min(bound.missing_node_count, unassigned)
        unassigned -= share
        node_count = len(bound.nodes) + share
        usable = node_count > 0 or (bound.probed and not bound.must_have_nodes)
        counts[bound.gpu.address] = PartitionCount(node_count or bound.expected_count, usable)
        if problem := _check_node_count(sysfs, bound, node_count, probed_last=bound is in_probe_order[-1]):
            problems.append(problem)
    if not unassigned:
        return PartitionCounts(counts, problems)

    # Every host has a CPU node. If none can be read, a denied node may be a CPU's too.
    is_certain = unassigned > malformed_count and bool(topology.cpus)
    unknown_mode_gpus = [bound for bound in gpus if bound.expected_count is None]
    # Only a partition switch makes a surplus a fault. An unbound GPU's node stays while a process holds it.
    if is_certain and not (unknown_mode_gpus or has_others) and any(bound.splittable for bound in gpus):
        message = f"KFD has {unassigned} more nodes than the partition modes account for"
        problems.append(make_problem(ProblemCode.PARTITIONS_INCOMPLETE, message, transient=True))
    counts |= _distribute_surplus(unknown_mode_gpus, counts, unassigned if is_certain else None)
    return PartitionCounts(counts, problems)


def _check_node_count(sysfs: Sysfs, bound: BoundGpu, node_count: int, *, probed_last: bool) -> Problem | None:
    gpu, expected = bound.gpu, bound.expected_count
    if node_count == 0:
        if not bound.probed:
            return None  # reported as driver-not-ready
        if not bound.must_have_nodes:
            message = "it has no KFD node: its CU count is unknown"
            return make_problem(ProblemCode.NO_KFD_NODE, message, gpu.address)
        message = "it has no KFD node yet"
    elif expected is not None and expected != node_count:
        message = f"it has {node_count} KFD nodes where its mode has {expected} partitions"
        if probed_last and node_count < expected and node_count == _count_free_minors(sysfs, gpu):
            message += ": the kernel is out of DRM minors"
            return make_problem(ProblemCode.MINOR_LIMIT, message, gpu.address)
    elif expected and node_count == len(bound.nodes) and bound.nodes_lack_xccs:
        message = "its KFD nodes don't match its partition mode yet"
    else:
        return None
    return make_problem(ProblemCode.PARTITIONS_INCOMPLETE, message, gpu.address, transient=True)


def _count_free_minors(sysfs: Sysfs, gpu: Gpu) -> int | None:
    # A kernel without the limit numbers the next card after the last render node.
    has_no_limit = f"card{_RENDER_MINORS_END}" in (try_list_directory(sysfs, "class/drm") or ())
    if has_no_limit or gpu.card_minor is None or gpu.render_minor is None:
        return None
    return min(_CARD_MINORS_END - gpu.card_minor, _RENDER_MINORS_END - gpu.render_minor)


def _distribute_surplus(
    gpus: Sequence[BoundGpu], counts: dict[str, PartitionCount], surplus: int | None
) -> dict[str, PartitionCount]:
    """Assign the `surplus` of unreadable nodes to `gpus`, whose modes are unknown, if that is unambiguous."""
    assigned_count = sum(counts[bound.gpu.address].number or 0 for bound in gpus)
    if surplus and len(gpus) == 1:
        return {gpus[0].gpu.address: PartitionCount(assigned_count + surplus)}
    limits = {bound.gpu.address: bound.max_partitions or 0 for bound in gpus}
    fills_all_gpus = all(limits.values()) and sum(limits.values()) - assigned_count == surplus
    return {address: PartitionCount(limit if fills_all_gpus else None) for address, limit in limits.items()}
