"""Finds the GPU that each KFD node belongs to."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from gpuinfo.kernel.kfd import KfdNode
from gpuinfo.records import Gpu

# On a split GPU, the partition's index is ORed into these bits of location_id.
FUNCTION_BITS = 7


def get_kfd_location(address: str) -> tuple[int, int]:
    """Return the PCI `address` as KFD's domain and location_id."""
    domain, bus, device, function = (int(part, 16) for part in address.replace(".", ":").split(":"))
    return domain, bus << 8 | device << 3 | function


class Assignment(NamedTuple):
    nodes_by_address: dict[str, list[KfdNode]]
    # Nodes whose GPU is ambiguous. A node of a device that isn't among the GPUs is in neither field.
    unmatched: list[KfdNode]


def assign_nodes(gpus: Sequence[Gpu], nodes: Sequence[KfdNode]) -> Assignment:
    """Match each of `nodes` to one of `gpus`, by render minor or else by PCI location."""
    by_minor = {gpu.render_minor: gpu for gpu in gpus if gpu.render_minor is not None}
    by_slot: dict[tuple[int, int], list[Gpu]] = defaultdict(list)
    for gpu in gpus:
        domain, location_id = get_kfd_location(gpu.address)
        by_slot[domain, location_id & ~FUNCTION_BITS].append(gpu)

    assigned: dict[str, list[KfdNode]] = {gpu.address: [] for gpu in gpus}
    unmatched = []
    owners: dict[int, Gpu] = {}
    for node in nodes:
        # The minor matches only a whole GPU or partition 0: the others' belong to platform devices.
        owner = by_minor.get(node.properties.get("drm_render_minor", -1))
        if owner is None and "location_id" in node.properties and "domain" in node.properties:
            slot = node.properties["domain"], node.properties["location_id"] & ~FUNCTION_BITS
            if slot not in by_slot:
                continue
            owner = _find_owner_in_slot(by_slot[slot], node, previous=owners.get(node.number - 1))
        if owner is None:
            unmatched.append(node)
        else:
            owners[node.number] = owner
            assigned[owner.address].append(node)
    return Assignment({gpu.address: _drop_stale_nodes(gpu, assigned[gpu.address]) for gpu in gpus}, unmatched)


def _drop_stale_nodes(gpu: Gpu, nodes: list[KfdNode]) -> list[KfdNode]:
    """Drop the nodes of earlier bindings, which come first and remain while a process holds the device."""
    minors = [node.properties.get("drm_render_minor", -1) for node in nodes]
    return nodes[minors.index(gpu.render_minor) :] if gpu.render_minor in minors else nodes


def _find_owner_in_slot(gpus: list[Gpu], node: KfdNode, previous: Gpu | None) -> Gpu | None:
    location_id = node.properties["location_id"]
    candidates = [gpu for gpu in gpus if get_kfd_location(gpu.address)[1] | location_id == location_id]
    if len(candidates) == 1:
        return candidates[0]
    for gpu in candidates:
        if gpu.render_minor is None and get_kfd_location(gpu.address)[1] == location_id:
            return gpu
    # Split GPUs that are functions of one slot: each adds consecutive nodes.
    return previous if previous in candidates else None
