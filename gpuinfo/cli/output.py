"""Warnings, and the handling of a failed write to standard output, for all commands."""

import contextlib
import sys
from collections.abc import Iterable

import click

from gpuinfo.text import printable


def print_warnings(problems: Iterable[object]) -> None:
    """Print each of `problems` on standard error."""
    for problem in problems:
        click.echo(printable(f"warning: {problem}"), err=True)


def handle_output_error(error: OSError) -> str:
    """Close standard output, and return the error message for `error`."""
    with contextlib.suppress(OSError):
        sys.stdout.close()  # or the interpreter would flush it again on exit, and change the exit status
    return f"can't write the output: {error.strerror}"
