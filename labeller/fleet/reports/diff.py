"""`diff`: what the labellers that only observe would change."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from gpuinfo import format_names, printable
from gpuinfo.render.formats import format_output
from labeller.fleet.from_labels import select_gpu_labels
from labeller.fleet.gpu_node import GpuNode
from labeller.fleet.report import Report
from labeller.kube.node import Node
from labeller.labels.plan import CurrentMetadata, DesiredLabels, plan_patch

# In the order in which they matter to a selector. `keep` is another manager's value, which stays.
_DISRUPTIVE = ("change", "remove")
_ACTIONS = (*_DISRUPTIVE, "keep", "add")


class Change(NamedTuple):
    action: str
    label: str
    old: str | None
    new: str | None


_Group = tuple[Sequence[Change], list[str]]


def build_report(nodes: Iterable[GpuNode], output_format: str) -> Report:
    """Return the label changes that the observers of `nodes` would make, in `output_format`."""
    names: dict[tuple[Change, ...], list[str]] = defaultdict(list)
    planned: dict[object, tuple[Change, ...]] = {}
    unobserved = []
    for node in nodes:
        entry = node.inventory.observed if node.inventory else None
        # An inventory that was abridged may lack the labels, which would be reported as their removal.
        if not node.inventory or entry is None or (node.inventory.abridged and not entry.labels):
            if node.labeller not in ("labelling", "feature-file", "unreadable"):
                unobserved.append(node.name)
            continue
        current = Node.from_json(node.item).current
        gpu_labels = select_gpu_labels(current.labels)
        cache_key = entry.model_dump_json(), gpu_labels, current.owned, current.written
        if cache_key not in planned:
            planned[cache_key] = _plan_changes(current, entry.to_desired())
        names[planned[cache_key]].append(node.name)

    groups = sorted(((changes, sorted(members)) for changes, members in names.items()), key=_get_sort_key)
    note = f"Not observed, so not shown: {format_names(unobserved)}." if unobserved else ""
    if not groups:
        note = "No labeller is observing; install it with --observe (the chart's observe=true) to see a diff."
    text = format_output(
        output_format,
        ("node", *Change._fields),
        ((name, *change) for changes, names in groups for name in names for change in changes),
        get_table=lambda: "\n".join(map(printable, _format_lines(groups))) if groups else "",
        get_document=lambda: [
            {"nodes": names, "changes": list(map(Change._asdict, changes))} for changes, names in groups
        ],
    )
    return Report(text, note=note)


def _plan_changes(current: CurrentMetadata, observed: DesiredLabels) -> tuple[Change, ...]:
    patch = plan_patch(current, *observed)
    changes = [Change("keep", key, current.labels[key], observed.labels[key]) for key in patch.conflicts]
    for key, new in patch.labels.items():
        old = current.labels.get(key)
        changes.append(Change("remove" if new is None else "add" if old is None else "change", key, old, new))
    return tuple(sorted(changes, key=lambda change: (_ACTIONS.index(change.action), change.label)))


def _get_sort_key(group: _Group) -> tuple[object, ...]:
    changes, names = group
    return _ACTIONS.index(changes[0].action) if changes else len(_ACTIONS), -len(names), names


def _format_lines(groups: Sequence[_Group]) -> Iterator[str]:
    for changes, names in groups:
        yield f"{_format_node_count(len(names))}: {format_names(names)}"
        yield from (f"  {change.action:<7}{_describe_change(change)}" for change in changes)
        if not changes:
            yield "  no change"
        yield ""
    total = sum(len(names) for _, names in groups)
    at_risk = sum(len(names) for changes, names in groups if changes and changes[0].action in _DISRUPTIVE)
    yield f"Observed {_format_node_count(total)}: {at_risk:,} would have a label changed or removed."


def _format_node_count(count: int) -> str:
    return f"{count:,} node{'s' * (count != 1)}"


def _describe_change(change: Change) -> str:
    if change.action == "change":
        return f"{change.label}={change.old} -> {change.new}"
    if change.action == "keep":
        return f"{change.label}={change.old}, which someone else set; the truth is {change.new}"
    return f"{change.label}={change.old if change.new is None else change.new}"
