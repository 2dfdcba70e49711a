"""`gpuinfo dump`."""

from dataclasses import replace
from typing import Any

import click

from gpuinfo.api.opening import open_host
from gpuinfo.cli.child_process import call_in_subprocess
from gpuinfo.cli.options import add_format_option, add_host_options
from gpuinfo.cli.output import print_warnings
from gpuinfo.discovery.scan import read_host
from gpuinfo.render.gpu_columns import COLUMNS
from gpuinfo.render.inventory import FORMATS, format_inventory


def _parse_columns(_ctx: click.Context, _param: click.Parameter, lists: tuple[str, ...]) -> list[str]:
    names = " ".join(lists).lower().replace("-", "_").replace(",", " ").split()
    unknown = [name for name in names if name not in COLUMNS]
    if unknown or (lists and not names):
        raise click.BadParameter(f"{(unknown or lists)[0]!r} is not one of {', '.join(COLUMNS)}")
    return names


@click.command(epilog=f"The columns are {', '.join(COLUMNS)}.")
@add_host_options
@add_format_option(*FORMATS)
@click.option(
    "--columns",
    metavar="NAME,...",
    multiple=True,
    callback=_parse_columns,
    help="Show only these, in this order, in a table or CSV.",
)
@click.option("--host", "host_name", metavar="NAME", help="The name on each row.  [default: this host's]")
@click.option("--links", is_flag=True, help="Also read each partition's links, and the RDMA NICs.")
def dump(output_format: str, columns: list[str], host_name: str | None, links: bool, **options: Any) -> None:
    """List the GPUs and their partitions.

    JSON and YAML hold every field and the problems met; `gpuinfo schema` describes them. In the table, ~
    marks memory that is the GPU's total shared out, where KFD's own figure can't be read.
    """
    if columns and output_format not in ("table", "csv"):
        raise click.UsageError(f"--columns is for a table or CSV; {output_format} always has every field")
    host = open_host(**options)
    if host_name:
        host = replace(host, name=click.format_filename(host_name))  # an argument can hold any bytes
    inventory = call_in_subprocess(lambda: read_host(host, links=links or "nics" in columns).inventory)
    click.echo(format_inventory(inventory, output_format, columns))
    print_warnings(inventory.problems)
