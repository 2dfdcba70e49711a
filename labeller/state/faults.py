"""Debounces findings into faults.

- gpu-missing, uncorrectable-errors and recurring-fault are reported immediately. A reset can cause any other
  finding, so that is reported once it has lasted for the fault delay.
- A subject's timers start again only when it has no pending error, so alternating errors are reported too.
- The time of a GPU's hardware errors adds up over a window, except while the driver is busy with that GPU.
- A fault is cleared once it has been absent for the fault delay or, if it flaps, for the whole window.
"""

from collections.abc import Sequence, Set
from typing import Annotated, Literal, NamedTuple

from pydantic import BeforeValidator, Field

from gpuinfo import Diagnosis, Finding, FindingCode, Gpu
from labeller.state import spans
from labeller.state.gpu_cache import CachedGpu
from labeller.state.spans import HARDWARE, Span, SpanKey
from labeller.state.stored import StoredModel, Timestamp

# A finding's code and subject.
FaultKey = tuple[str, str | None]

# A fault of any kind flaps once it has ended this often.
MAX_FLAP_COUNT = 3


def _parse_severity(severity: object) -> object:
    """A newer release may add severities. Only an error makes a Node unhealthy."""
    return "warning" if isinstance(severity, str) and severity != "error" else severity


class Fault(Finding, StoredModel):
    """A finding that is reported."""

    # It becomes the value of the fault label.
    code: Annotated[str, Field(pattern=r"^[a-z][a-z0-9-]{0,61}[a-z0-9]$")]
    severity: Annotated[Literal["error", "warning"], BeforeValidator(_parse_severity)]
    message: str = ""
    remedy: str = ""
    # For an error: since when an error with this code has been reported.
    since: Timestamp | None = None
    # When a check first ran without finding it, or else the first start after a reboot.
    gone_since: Timestamp | None = None

    @property
    def summary(self) -> str:
        """One line that names the GPUs and the remedy."""
        subject = f" on {', '.join(self.gpus)}" if self.gpus else ""
        return f"{self.code}{subject}: {self.message.rstrip('.')}. {self.remedy}".strip()

    @property
    def is_hardware_error(self) -> bool:
        """Whether it is an error that a check has read from the hardware."""
        return _is_hardware_error(self)

    def select_gpus(self, gpus: Sequence[CachedGpu]) -> list[Gpu]:
        """Return the records in `gpus` that it names. Another GPU may have a missing one's address."""
        is_about_missing = self.code == FindingCode.GPU_MISSING
        by_priority = sorted(gpus, key=lambda gpu: (gpu.state == "missing") == is_about_missing)
        records = {gpu.record.address: gpu.record for gpu in by_priority}
        return [records[address] for address in self.gpus if address in records]


class PendingFault(NamedTuple):
    """A finding that hasn't lasted for the fault delay yet. Each subject has its own timer for each code."""

    code: str
    subject: str | None
    since: Timestamp


class FaultTable(StoredModel):
    """The reported and the pending faults."""

    # None until an error is reported, or the first checks end or time out with no error pending.
    healthy: bool | None = None
    # Errors first. Faults that differ only in their GPU share an entry.
    findings: tuple[Fault, ...] = ()
    pending: tuple[PendingFault, ...] = ()
    spans: tuple[Span, ...] = ()
    # Stored in place of `spans` while the timers are left out: the keys that flap.
    flapping: tuple[SpanKey, ...] = ()
    # It was read from the annotation, and hasn't been updated since.
    is_restored: bool = Field(default=False, exclude=True)

    @property
    def first_error(self) -> Fault | None:
        """The error that the fault label and the Node condition name."""
        return next((fault for fault in self.findings if fault.severity == "error"), None)

    def list_flapping_keys(self, finding: Finding) -> list[SpanKey]:
        """Return the keys of `finding` that keep coming and going within the window.

        An admin may well cause another kind of error twice in a row, as by reloading the driver.
        """
        is_hardware = _is_hardware_error(finding)
        min_count = MAX_FLAP_COUNT if finding.severity == "error" and not is_hardware else 2
        keys = _list_span_keys(finding, finding.code) + (
            _list_span_keys(finding, HARDWARE) if is_hardware else []
        )
        return [key for key in keys if spans.count_spans(self.spans, key) >= min_count]


def update_faults(
    previous: FaultTable,
    diagnosis: Diagnosis,
    now: float,
    *,
    delay_seconds: float,
    busy_addresses: Set[str],
    awaits_checks: bool,
    is_first_start: bool,
) -> FaultTable:
    """Return the table after `previous`, given `diagnosis` and a fault delay of `delay_seconds`.

    The driver is resetting, switching or probing the GPUs at `busy_addresses`. With `awaits_checks`, a Node
    that has no health status yet gets one only if it has an error. Until it has one, warnings aren't delayed
    if `is_first_start`: most are permanent, and would cost every Node a second write.
    """
    previous_faults = [part for fault in previous.findings for part in fault.split()]
    findings = [part for finding in diagnosis.findings for part in finding.split()]
    persisting = _find_persisting(previous_faults, findings, diagnosis)
    table = FaultTable(
        spans=_update_spans(previous, findings, persisting, busy_addresses, now, delay_seconds)
    )

    reported = {(fault.key, fault.severity) for fault in previous_faults}
    delays_warnings = not (is_first_start and previous.healthy is None)
    debounced = [
        finding
        for finding in findings
        if (finding.key, finding.severity) not in reported
        and FindingCode.is_debounced(finding.code)
        and (finding.severity == "error" or delays_warnings)
        and (
            finding.subject in busy_addresses
            or not _is_hardware_error(finding)
            or spans.get_remaining_seconds(table.spans, (HARDWARE, finding.subject), now, delay_seconds) > 0
        )
    ]
    pending, has_pending_error = _update_pending(previous.pending, findings, debounced, now, delay_seconds)

    faults = [
        _create_fault(finding, previous_faults, table, now)
        for finding in findings
        if finding.key not in pending
    ]
    active_keys = {fault.key for fault in faults}
    for fault in previous_faults:
        if fault.key in active_keys:
            continue
        if fault.key in persisting:
            faults.append(fault)
            continue
        gone_since = now if fault.gone_since is None else min(fault.gone_since, now)
        # While another error is pending, clearing this one would make the Node healthy for a moment.
        is_needed = table.list_flapping_keys(fault) or (has_pending_error and fault.severity == "error")
        if is_needed or now < gone_since + delay_seconds:
            faults.append(fault.copy_with(gone_since=gone_since))

    has_error = any(fault.severity == "error" for fault in faults)
    is_undecided = previous.healthy is None and not has_error and (awaits_checks or has_pending_error)
    return table.copy_with(
        healthy=None if is_undecided else not has_error,
        findings=tuple(Fault.group(faults)),
        pending=tuple(PendingFault(*key, since) for key, since in pending.items()),
    )


def dismiss_faults(table: FaultTable, codes: Set[str]) -> FaultTable:
    """Return `table` without the reported faults that have one of `codes`, with no delay."""
    return FaultTable.from_attributes(
        table, findings=tuple(fault for fault in table.findings if fault.code not in codes)
    )


def omit_fault_timers(table: FaultTable) -> FaultTable:
    """Return `table` without what changes at each flap."""
    faults = [part.copy_with(gone_since=None) for fault in table.findings for part in fault.split()]
    keys = {key for fault in faults for key in table.list_flapping_keys(fault)}
    return FaultTable(
        healthy=table.healthy,
        findings=tuple(Fault.group(sorted(faults, key=lambda fault: str(fault.key)))),
        flapping=tuple(sorted({*keys, *table.flapping}, key=str)),
    )


def find_next_transition(table: FaultTable, now: float, delay_seconds: float) -> float | None:
    """Return the first time after `now` at which a fault of `table` is due to be reported or cleared."""
    starts = (*(fault.since for fault in table.pending), *(fault.gone_since for fault in table.findings))
    ends = [start + delay_seconds for start in starts if start is not None]
    ends += spans.list_deadlines(table.spans, now, delay_seconds)
    return min((end for end in ends if end > now), default=None)


def _is_hardware_error(finding: Finding) -> bool:
    is_derived = finding.code == FindingCode.RECURRING_FAULT
    return finding.severity == "error" and FindingCode.is_hardware_error(finding.code) and not is_derived


def _list_span_keys(finding: Finding, kind: str) -> list[SpanKey]:
    return [(kind, subject) for subject in finding.gpus or (finding.nic,)]


def _find_persisting(
    faults: Sequence[Fault], findings: Sequence[Finding], diagnosis: Diagnosis
) -> set[FaultKey]:
    """Return those of `faults` that aren't known to be gone: they are found, or their check can't run now."""
    keys = {finding.key for finding in findings}
    keys |= {
        (check.code, gpu) for check in diagnosis.checks if check.transient for gpu in check.gpus or (None,)
    }
    return {
        fault.key
        for fault in faults
        if fault.gone_since is None and (fault.key in keys or (fault.nic and (fault.code, None) in keys))
    }


def _update_spans(
    previous: FaultTable,
    findings: Sequence[Finding],
    persisting: Set[FaultKey],
    busy_addresses: Set[str],
    now: float,
    delay_seconds: float,
) -> tuple[Span, ...]:
    faults = [part for fault in previous.findings if fault.gone_since is None for part in fault.split()]
    failing = {fault.key: fault for fault in faults if fault.key in persisting} | {
        finding.key: finding
        for finding in findings
        if finding.subject not in busy_addresses or finding.key in persisting
    }
    errors = filter(_is_hardware_error, failing.values())
    failing_keys = {key for error in errors for key in _list_span_keys(error, HARDWARE)}
    # Nothing shows when a span ended while the labeller wasn't running, so its time doesn't count.
    known_spans = [
        span._replace(end=span.start)
        if previous.is_restored and span.end is None and span[:2] not in failing_keys
        else span
        for span in previous.spans
    ]
    # Of each code, only the ends are stored, since most warnings are permanent.
    ended = (fault for fault in faults if fault.key not in persisting)
    end_keys = [key for fault in ended for key in _list_span_keys(fault, fault.code)]
    end_keys += previous.flapping * MAX_FLAP_COUNT
    known_spans += (Span(*key, now, now) for key in end_keys)
    return spans.update_spans(known_spans, failing_keys, now, delay_seconds)


def _update_pending(
    previous: Sequence[PendingFault],
    findings: Sequence[Finding],
    debounced: Sequence[Finding],
    now: float,
    delay_seconds: float,
) -> tuple[dict[FaultKey, float], bool]:
    """Return the start of each timer, and whether an error among `debounced` must wait longer."""
    starts = {(fault.code, fault.subject): min(fault.since, now) for fault in previous}
    waiting = [finding for finding in debounced if now < starts.get(finding.key, now) + delay_seconds]
    error_subjects = {finding.subject for finding in waiting if finding.severity == "error"}
    found_keys = {finding.key for finding in findings}
    pending = {
        key: start for key, start in starts.items() if key[1] in error_subjects and key not in found_keys
    }
    return pending | {finding.key: starts.get(finding.key, now) for finding in waiting}, bool(error_subjects)


def _create_fault(finding: Finding, previous_faults: Sequence[Fault], table: FaultTable, now: float) -> Fault:
    related = [fault for fault in previous_faults if fault.code == finding.code]
    for fault in related:
        # Each flap may have another text, such as another link width, and each text would be a write.
        is_same = (fault.key, fault.severity) == (finding.key, finding.severity)
        if is_same and set(finding.gpus) <= set(fault.gpus) and table.list_flapping_keys(fault):
            return fault.copy_with(gone_since=None)
    starts = filter(None, (fault.since for fault in related))
    since = min(starts, default=now) if finding.severity == "error" else None
    return Fault.from_attributes(finding, since=since, gone_since=None)
