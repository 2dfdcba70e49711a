"""The doctor's diagnosis as text."""

from collections import defaultdict

import click

from gpuinfo.health.diagnosis import Diagnosis
from gpuinfo.health.findings import Finding
from gpuinfo.health.registry import FindingCode
from gpuinfo.health.vitals import SkipReason
from gpuinfo.text import format_table, printable

_COLOURS = {"error": "red", "warning": "yellow"}
_RAS_STATES = {True: "enabled", False: "disabled", None: None}


def format_diagnosis(diagnosis: Diagnosis, *, with_ras: bool = False) -> str:
    """Return the findings and checks of `diagnosis`, after its RAS error counts if `with_ras`."""
    paragraphs = [_format_ras_table(diagnosis)] if with_ras and diagnosis.ras else []
    paragraphs += map(_format_finding, diagnosis.findings)
    count = diagnosis.gpu_count
    if not diagnosis.findings:
        summary = f"{count} AMD GPU{'s' * (count > 1)}, nothing wrong." if count else "No AMD GPU found."
        paragraphs.append(click.style(summary, fg="green"))
    if count:
        paragraphs.append(_format_checks(diagnosis))
    return "\n\n".join(paragraphs)


def _format_finding(finding: Finding) -> str:
    severity = click.style(finding.severity, fg=_COLOURS[finding.severity], bold=True)
    subject = f"{', '.join(finding.gpus)}: " if finding.gpus else ""
    message = printable(subject + finding.message)
    return f"{severity}: {message} [{finding.code}]\n  {printable(finding.remedy)}"


def _format_checks(diagnosis: Diagnosis) -> str:
    addresses = {address for check in diagnosis.checks for address in check.gpus}
    ran = [check.code for check in diagnosis.checks if check.ran]
    skipped = defaultdict(list)
    for check in diagnosis.checks:
        if not check.ran:
            scope = f" on {', '.join(check.gpus)}" if 0 < len(check.gpus) < len(addresses) else ""
            skipped[scope, check.reason].append(check.code)
    lines = [f"Checked: {', '.join(ran)}"] if ran else []
    lines += [
        f"Not checked{scope}: {', '.join(codes)} ({reason})" for (scope, reason), codes in skipped.items()
    ]
    return "\n".join(map(printable, lines))


def _format_ras_table(diagnosis: Diagnosis) -> str:
    reasons = {
        address: check.reason
        for check in diagnosis.checks
        if check.code == FindingCode.UNCORRECTABLE_ERRORS
        for address in check.gpus
    }
    rows: list[list[object]] = []
    for address, blocks in diagnosis.ras.items():
        rows += [
            [address, row.block, _RAS_STATES[row.enabled], row.uncorrectable, row.correctable, row.deferred]
            for row in blocks
        ]
        if not blocks:
            state = "no RAS" if reasons[address] == SkipReason.NO_RAS else reasons[address]
            rows.append([address, None, state, None, None, None])
    return format_table(["ADDRESS", "BLOCK", "STATE", "UNCORRECTABLE", "CORRECTABLE", "DEFERRED"], rows)
