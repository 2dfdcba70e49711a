"""Selects between a table, JSON and CSV, for every command that has them."""

import json
from collections.abc import Callable, Iterable, Sequence

from gpuinfo.text import format_csv

REPORT_FORMATS = ("table", "json", "csv")


def format_output(
    output_format: str,
    fields: Sequence[str] = (),
    rows: Iterable[Sequence[object]] = (),
    *,
    get_table: Callable[[], str],
    get_document: Callable[[], object] | None = None,
) -> str:
    """Return a command's output in `output_format`, one of REPORT_FORMATS. Only that format is computed.

    CSV is `rows` under the header `fields`. The table is the result of `get_table`. JSON is the result of
    `get_document`, or without one, an object for each row.
    """
    if output_format == "table":
        return get_table()
    if output_format == "csv":
        return format_csv(fields, rows)
    # JSON is escaped to ASCII, or control characters above 0x7f would reach a terminal.
    if get_document:
        return json.dumps(get_document(), default=vars, indent=2)
    # One object on each line is many times faster to encode than indented JSON.
    lines = ",\n".join(json.dumps(dict(zip(fields, row, strict=True))) for row in rows)
    return f"[\n{lines}\n]" if lines else "[]"
