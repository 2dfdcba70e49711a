"""`gpuinfo devices`."""

import os
from typing import Any

import click

from gpuinfo.api.opening import open_host
from gpuinfo.cli.child_process import call_in_subprocess
from gpuinfo.cli.options import add_format_option, add_host_options
from gpuinfo.cli.output import print_warnings
from gpuinfo.discovery.visible import list_visible_devices
from gpuinfo.render.devices import format_devices


@click.command()
@add_host_options
@add_format_option("table", "json")
def devices(output_format: str, **host_options: Any) -> None:
    """List the devices that a HIP process would see, in its order.

    ROCR_VISIBLE_DEVICES applies first, and then HIP_VISIBLE_DEVICES or else CUDA_VISIBLE_DEVICES.
    """
    host = open_host(**host_options)
    listing = call_in_subprocess(lambda: list_visible_devices(host, os.environ))
    print_warnings(listing.warnings)
    click.echo(format_devices(listing.devices, output_format))
