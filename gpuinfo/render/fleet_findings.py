"""A fleet's findings as a table, JSON or CSV."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import attrgetter

from gpuinfo.fleet.compare import FleetFinding, HostFinding
from gpuinfo.render.formats import format_output
from gpuinfo.text import format_table, printable

_MAX_NAMES = 3
_MAX_ROWS_PER_CODE = 20
_MAX_LENGTH = 400


def format_fleet_findings(findings: Sequence[FleetFinding], host_count: int, output_format: str) -> str:
    """Return `findings` about `host_count` hosts in `output_format`: json, csv, or table, which abridges."""
    entries = ({**finding._asdict(), "nodes": hosts} for finding, hosts in findings)
    return format_output(
        output_format,
        ("node", *HostFinding._fields),
        ((host, *finding) for finding, hosts in findings for host in hosts or [""]),
        get_table=lambda: _format_table(findings, host_count),
        get_document=lambda: {"nodes": host_count, **_count_hosts(findings), "findings": list(entries)},
    )


def _format_table(findings: Sequence[FleetFinding], host_count: int) -> str:
    checked = f"Checked {host_count:,} node{'s' * (host_count != 1)}"
    if not findings:
        return f"{checked}: nothing is wrong."
    table = format_table(("SEVERITY", "CODE", "NODES", "DETAIL"), _build_rows(findings))
    remedies: dict[str, str] = {}
    for finding, _ in findings:
        if finding.severity == "error" and finding.remedy:
            remedies.setdefault(finding.code, printable(f"{finding.code}: {finding.remedy[:_MAX_LENGTH]}"))
    return "\n".join([table, "", *remedies.values(), f"{checked}: {_format_totals(findings)}."])


def format_names(names: Sequence[str]) -> str:
    """Return the first three of `names`, and the number of the others."""
    omitted_count = len(names) - _MAX_NAMES
    return ", ".join(names[:_MAX_NAMES]) + (f" +{omitted_count:,} more" if omitted_count > 0 else "")


def _count_hosts(findings: Sequence[FleetFinding]) -> dict[str, int]:
    with_errors = {host for finding, hosts in findings if finding.severity == "error" for host in hosts}
    affected = {host for _, hosts in findings for host in hosts}
    return {"nodes_with_errors": len(with_errors), "nodes_with_only_warnings": len(affected - with_errors)}


def _format_totals(findings: Sequence[FleetFinding]) -> str:
    errors, warnings = _count_hosts(findings).values()
    tie_count = sum(not hosts for _, hosts in findings)
    totals = [f"{errors:,} with errors"]
    if warnings or not tie_count:
        totals.append(f"{warnings:,} with only warnings")
    if tie_count:
        totals.append(f"and {tie_count:,} warning{'s' * (tie_count > 1)} about nodes that are evenly split")
    return ", ".join(totals)


def _build_rows(findings: Sequence[FleetFinding]) -> Iterator[tuple[str, str, str | None, str]]:
    for (severity, code), group in groupby(findings, attrgetter("finding.severity", "finding.code")):
        entries = list(group)
        for finding, hosts in entries[:_MAX_ROWS_PER_CODE]:
            yield severity, code, format_names(hosts) or None, _format_detail(finding)
        if omitted := sorted({host for _, hosts in entries[_MAX_ROWS_PER_CODE:] for host in hosts}):
            yield (
                severity,
                code,
                format_names(omitted),
                "more of the same kind, which JSON and CSV list in full",
            )


def _format_detail(finding: HostFinding) -> str:
    unnamed = [address for address in finding.gpus if address not in finding.message]
    text = f"{format_names(unnamed)}: {finding.message}" if unnamed else finding.message
    return text if len(text) <= _MAX_LENGTH else f"{text[:_MAX_LENGTH]}..."
