"""Formats results as Markdown."""

from statistics import median


def format_range(values, scale=1.0, digits=0):
    """Format `values`, multiplied by `scale`, as "median (minimum to maximum)"."""
    low, middle, high = (f"{scale * aggregate(values):.{digits}f}" for aggregate in (min, median, max))
    return f"{middle} ({low} to {high})" if len(values) > 1 else middle


def format_milliseconds(seconds):
    return format_range(seconds, 1000, digits=1 if median(seconds) < 0.02 else 0)


def print_table(title, header, rows):
    lines = [header, ["---"] * len(header), *rows]
    print(f"\n### {title}\n\n" + "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines), flush=True)
