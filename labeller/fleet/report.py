"""The result of a report, and the table format that reports share."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gpuinfo import format_table

Row = Sequence[object]

# One node's long text would otherwise widen its column for all.
_MAX_CELL_WIDTH = 64


class Report(NamedTuple):
    """`text` is for standard output and `note` for standard error. `lists_findings` describes `text`."""

    text: str
    exit_status: int = 0
    note: str = ""
    lists_findings: bool = False


def format_rows(fields: Sequence[str], rows: Iterable[Row]) -> str:
    """Return a table of `rows`, whose values are `fields`."""
    header = [field.upper().replace("_", "-") for field in fields]
    return format_table(header, (list(map(_format_cell, fields, row)) for row in rows))


def _format_cell(field: str, value: object) -> object:
    if isinstance(value, list):
        value = ",".join(value) or None
    if field == "node" or not isinstance(value, str) or len(value) <= _MAX_CELL_WIDTH:
        return value
    return f"{value[: _MAX_CELL_WIDTH - 3]}..."
