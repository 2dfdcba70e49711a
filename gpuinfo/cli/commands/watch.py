"""`gpuinfo watch`."""

import json
import signal
from typing import Any

import click

from gpuinfo.api import inventory as api
from gpuinfo.cli.options import add_format_option, add_host_options
from gpuinfo.cli.output import print_warnings
from gpuinfo.render.inventory import format_inventory


@click.command()
@add_host_options
@add_format_option("table", "json")
def watch(output_format: str, **host_options: Any) -> None:
    """List the GPUs now, and again at each change. JSON is one line for each inventory."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    for inventory in api.watch(**host_options):
        if output_format == "json":
            click.echo(json.dumps(inventory, default=vars))
        else:
            click.echo(f"{format_inventory(inventory, output_format)}\n")
        print_warnings(inventory.problems)
