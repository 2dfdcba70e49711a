"""Formats text for terminals and spreadsheets. Control characters and formulas in it are escaped."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

# Where the list separator is a semicolon, a spreadsheet starts a new cell at each.
_FORMULA_START = re.compile(r'(?:^|(?<=;))(?=[ "]*[=+\-@])')


def printable(text: str) -> str:
    """Return `text` with control characters escaped, so that it can't move the cursor or start a line."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return `header` and `rows` as aligned columns, with a dash for None and no trailing newline."""
    cells = [["-" if cell is None else printable(_to_text(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def format_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return `header` and `rows` as CSV, with formulas escaped and no trailing newline."""
    output = io.StringIO()
    csv.writer(output, lineterminator="\n").writerows(map(_format_csv_cell, row) for row in (header, *rows))
    return output.getvalue().removesuffix("\n")


def _to_text(cell: object) -> str:
    if isinstance(cell, str):
        return cell
    if isinstance(cell, bool):
        return "true" if cell else "false"
    return " ".join(map(str, cell)) if isinstance(cell, (tuple, list)) else str(cell)


def _format_csv_cell(cell: object) -> object:
    if cell is None or type(cell) in (int, float):
        return cell
    text = printable(_to_text(cell))
    could_be_formula = ";" in text or text[:1] in ' "=+-@'
    return _FORMULA_START.sub("'", text) if could_be_formula else text
