"""`gpuinfo topology`."""

from typing import Any

import click

from gpuinfo.api.opening import open_host
from gpuinfo.cli.child_process import call_in_subprocess
from gpuinfo.cli.options import add_host_options
from gpuinfo.cli.output import print_warnings
from gpuinfo.discovery.scan import read_host
from gpuinfo.render.link_matrix import format_link_matrix


@click.command()
@add_host_options
def topology(**host_options: Any) -> None:
    """Show the links between GPUs, with hives, NUMA nodes and the nearest RDMA NICs."""
    host = open_host(**host_options)
    inventory = call_in_subprocess(lambda: read_host(host, links=True).inventory)
    click.echo(format_link_matrix(inventory))
    print_warnings(inventory.problems)
