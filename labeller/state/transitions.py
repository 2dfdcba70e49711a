"""Compares two fault tables, for outputs that report changes."""

from labeller.state.faults import Fault, FaultTable


def find_transitions(previous: FaultTable, current: FaultTable) -> tuple[list[Fault], list[Fault]]:
    """Return the faults raised in `current`, and those cleared from `previous`, for any of their subjects."""
    return _subtract_faults(current, previous), _subtract_faults(previous, current)


def _subtract_faults(table: FaultTable, other: FaultTable) -> list[Fault]:
    other_keys = {part.key for fault in other.findings for part in fault.split()}
    return [fault for fault in table.findings if any(part.key not in other_keys for part in fault.split())]
