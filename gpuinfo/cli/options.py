"""The options that several commands share, the labeller included."""

from collections.abc import Callable
from typing import TypeVar

import click

F = TypeVar("F", bound=Callable[..., object])

# Missing or unreadable paths are failures with a remedy, not usage errors, so click doesn't check them.
PATH = click.Path(readable=False)

_OPTIONS = (
    click.option(
        "--sysfs-root",
        "root",
        type=PATH,
        default="/sys",
        show_default=True,
        metavar="DIR",
        help="The directory to read as /sys, or an archive from `gpuinfo snapshot`.",
    ),
    click.option(
        "--dev-root",
        type=PATH,
        metavar="DIR",
        help="Open the render nodes in this /dev for firmware feature versions, which queues GPU work.",
    ),
    click.option(
        "--amdgpu-ids",
        type=PATH,
        metavar="FILE",
        help="A table of product names.  [default: the built-in names, and then libdrm's table]",
    ),
)


def add_format_option(*formats: str) -> Callable[[F], F]:
    """Return a decorator that adds --format, as `output_format`. The first of `formats` is the default."""
    choice = click.Choice(formats)
    return click.option("--format", "output_format", type=choice, default=formats[0], show_default=True)


def add_host_options(command: F) -> F:
    """Return `command` with the options that select the host to read."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return command
