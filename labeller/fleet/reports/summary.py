"""`summary`: totals for each model, mode and driver."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from gpuinfo.render.formats import format_output
from labeller.fleet.gpu_node import GpuNode
from labeller.fleet.report import Report, format_rows

_TOTALS = ("nodes", "gpus", "unhealthy", "unknown")
_FIELDS = ("model", "mode", "driver", *_TOTALS)
_Group = tuple[str, str | None, str | None]


def build_report(nodes: Iterable[GpuNode], output_format: str) -> Report:
    """Return the totals of `nodes` in `output_format`. A node counts once in each group of its GPUs."""
    groups: dict[_Group, Counter[str]] = defaultdict(Counter)
    total: Counter[str] = Counter()
    for node in nodes:
        counts: Counter[_Group] = Counter()
        for traits in node.list_traits():
            counts[traits.model, traits.mode, traits.driver] += node.gpus.get(traits, 0)
        for row, count in [(total, counts.total()), *((groups[key], counts[key]) for key in counts)]:
            row["nodes"] += 1
            row["gpus"] += count
            row[node.health] += 1

    keys = sorted(groups, key=lambda key: (-groups[key]["unhealthy"], -groups[key]["gpus"], str(key)))
    rows = [(*key, *(groups[key][name] for name in _TOTALS)) for key in keys]
    totals = {name: total[name] for name in _TOTALS}
    document = {**totals, "groups": [dict(zip(_FIELDS, row, strict=True)) for row in rows]}
    table = format_rows(_FIELDS, [*rows, ("total", "", "", *totals.values())])
    text = format_output(output_format, _FIELDS, rows, get_table=lambda: table, get_document=lambda: document)
    return Report(text)
