"""Tables for a terminal."""

from collections.abc import Iterable, Sequence

import click

from gpuinfo.text import format_table


def format_columns(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return `rows` as aligned columns under `header` in bold."""
    head, newline, body = format_table(header, rows).partition("\n")
    return click.style(head, bold=True) + newline + body


def format_gibibytes(size: int | None) -> str | None:
    """Return `size` in bytes as "24 GiB", or None if it is None."""
    return None if size is None else f"{round(size / 2**30, 1):g} GiB"
