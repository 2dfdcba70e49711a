"""`nodes`: one row for each GPU node."""

from collections.abc import Iterable

from gpuinfo.render.formats import format_output
from labeller.fleet.gpu_node import HEALTH_ORDER, GpuNode
from labeller.fleet.report import Report, Row, format_rows

_TRAITS = ("model", "mode", "driver")
_FIELDS = ("node", "health", "fault", "gpus", "expected", *_TRAITS, "labeller")


def build_report(nodes: Iterable[GpuNode], output_format: str) -> Report:
    """Return a row for each of `nodes` in `output_format`, unhealthy nodes first."""
    ranked = sorted((HEALTH_ORDER[node.health], node.name, _build_row(node)) for node in nodes)
    rows = [row for *_, row in ranked]
    return Report(format_output(output_format, _FIELDS, rows, get_table=lambda: format_rows(_FIELDS, rows)))


def _build_row(node: GpuNode) -> Row:
    fault = next((finding.code for finding in node.findings if finding.severity == "error"), None)
    gpu_count = sum(node.gpus.values()) if all(node.gpus.values()) else None
    values = (sorted({getattr(traits, name) for traits in node.list_traits()} - {None}) for name in _TRAITS)
    return node.name, node.health, fault, gpu_count, node.expected_count, *values, node.labeller
