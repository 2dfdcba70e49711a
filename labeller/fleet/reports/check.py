"""`check`: every finding, and each node that differs from most of its model."""

from collections.abc import Collection, Iterable

from gpuinfo import Peer, compare, format_fleet_findings
from labeller.fleet.gpu_node import GpuNode
from labeller.fleet.report import Report


def build_report(
    nodes: Iterable[GpuNode], output_format: str, ignore: Collection[str] = (), strict: bool = False
) -> Report:
    """Return the findings of `nodes` in `output_format`, except the codes in `ignore`.

    The exit status is 1 for an error, for no node at all, and with `strict` for a warning.
    Raises GpuinfoError if a code in `ignore` is unknown.
    """
    peers = [Peer(node.name, node.gpus, node.findings) for node in nodes]
    findings = compare(peers, ignore)
    has_failed = not peers or any(strict or finding.severity == "error" for finding, _ in findings)
    text = format_fleet_findings(findings, len(peers), output_format)
    return Report(text, int(has_failed), lists_findings=True)
