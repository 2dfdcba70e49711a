"""`capacity`: how many devices of each model and mode are free."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gpuinfo import Traits, format_names
from gpuinfo.render.formats import format_output
from labeller.fleet.gpu_node import GpuNode
from labeller.fleet.pod_requests import count_requests, select_gpu_resources
from labeller.fleet.report import Report, format_rows
from labeller.kube.node import Json
from labeller.kube.taints import get_taint_code
from labeller.labels.definitions import PREFIX
from labeller.labels.plan import parse_count

_POD_TOTALS = ("requested", "free", "idle_nodes")
_TOTALS = ("nodes", "devices", "allocatable", *_POD_TOTALS)
_FIELDS = ("model", "mode", *_TOTALS)


class _Pool(NamedTuple):
    """The devices of one Node that the same resources offer."""

    model: str
    mode: str | None
    device_count: int
    resources: Counter[str]


def build_report(nodes: Iterable[GpuNode], output_format: str, pods: Iterable[Json] | None) -> Report:
    """Return the capacity of `nodes`, which have their status, in `output_format`.

    `pods` are the unfinished pods that are bound to a Node, or None if they can't be listed.
    """
    requests: dict[str, Counter[str]] = defaultdict(Counter)
    nodes_with_claims = set()
    for spec in (pod["spec"] for pod in pods or ()):
        requests[spec["nodeName"]].update(count_requests(spec))
        if spec.get("resourceClaims"):
            nodes_with_claims.add(spec["nodeName"])

    groups: dict[tuple[str, str | None], Counter[str]] = defaultdict(Counter)
    total, mismatched_nodes, uncounted_nodes = Counter[str](), [], []
    for node in nodes:
        pools, is_usable = list(_list_pools(node, requests[node.name])), _is_usable(node)
        for pool in pools:
            groups[pool.model, pool.mode].update(_count_devices([pool], requests[node.name], is_usable))
        total.update(counts := _count_devices(pools, requests[node.name], is_usable))
        if counts["devices"] and counts["allocatable"] != counts["devices"]:
            mismatched_nodes.append(f"{node.name} ({counts['allocatable']} of {counts['devices']})")
        uncounted_nodes += [node.name] if node.name in nodes_with_claims else []

    def list_values(counts: Counter[str]) -> list[int | None]:
        return [None if pods is None and name in _POD_TOTALS else counts[name] for name in _TOTALS]

    keys = sorted(groups, key=lambda key: (-groups[key]["devices"], str(key)))
    rows = [(*key, *list_values(groups[key])) for key in keys]
    warnings = {
        "allocatable differs from the device count on {}; check the device plugin": mismatched_nodes,
        "pods on {} have DRA claims, which aren't counted": uncounted_nodes,
    }
    notes = [message.format(format_names(names)) for message, names in warnings.items() if names]
    document = dict(zip(_TOTALS, list_values(total), strict=True))
    details = {"groups": [dict(zip(_FIELDS, row, strict=True)) for row in rows], "warnings": notes}
    table = format_rows(_FIELDS, [*rows, ("total", "", *document.values())])
    text = format_output(
        output_format, _FIELDS, rows, get_table=lambda: table, get_document=lambda: document | details
    )
    return Report(text, note=" ".join(f"Warning: {note}." for note in notes))


def _is_usable(node: GpuNode) -> bool:
    is_schedulable = not node.item.get("spec", {}).get("unschedulable") and get_taint_code(node.item) is None
    return node.item["cells"]["Status"].startswith("Ready") and is_schedulable and node.health != "unhealthy"


def _count_devices(pools: list[_Pool], requests: Counter[str], is_usable: bool) -> dict[str, int]:
    offered = {name: amount for pool in pools for name, amount in pool.resources.items()}
    requested = sum(requests[name] for name in offered)
    free = sum(max(amount - requests[name], 0) for name, amount in offered.items()) if is_usable else 0
    devices = sum(pool.device_count for pool in pools)
    values = 1, devices, sum(offered.values()), requested, free, int(free > 0 and not requests.total())
    return dict(zip(_TOTALS, values, strict=True))


def _list_pools(node: GpuNode, requests: Counter[str]) -> Iterator[_Pool]:
    """Yield a pool for each mode that has a resource of its own, and one for all other GPUs."""
    resources = select_gpu_resources(node.item.get("status", {}).get("allocatable"))
    resources.update(dict.fromkeys(requests, 0))  # pods keep a resource that the device plugin has withdrawn
    devices = _count_devices_by_traits(node)
    members: dict[str | None, list[Traits]] = defaultdict(list)
    for traits in devices:
        mode_resource = f"amd.com/{traits.mode}"
        members[mode_resource if resources[mode_resource] else None].append(traits)
    shared = Counter({name: amount for name, amount in resources.items() if name not in members})
    for name in sorted(members, key=bool):
        model = "+".join(sorted({traits.model for traits in members[name]}))
        mode = "+".join(sorted({traits.mode for traits in members[name] if traits.mode})) or None
        pool_resources = Counter({name: resources[name]} if name else {})
        pool_resources.update(shared)
        shared.clear()
        count = sum(devices[traits] for traits in members[name])
        label_count = parse_count((node.item["metadata"].get("labels") or {}).get(f"{PREFIX}count"))
        yield _Pool(model, mode, label_count or count if len(members) == 1 else count, pool_resources)


def _count_devices_by_traits(node: GpuNode) -> dict[Traits, int]:
    """A count is 0 where it is unknown, as for partitions that only the Go labeller has labelled."""
    counts = dict.fromkeys(node.list_traits(), 0)
    if not node.inventory or not node.inventory.gpus:
        is_whole = all(traits.mode is None or traits.mode.startswith("spx") for traits in counts)
        return counts | dict(node.gpus) if is_whole else counts
    for gpu in (gpu for gpu in node.inventory.gpus if gpu.state != "missing"):
        partitions = node.inventory.layouts[gpu.layout].partitions
        counts[node.traits_by_index[gpu.model, gpu.layout]] += sum(group.count for group in partitions)
    return counts
