"""`gpuinfo snapshot`."""

from typing import Any

import click

from gpuinfo.api.opening import open_host
from gpuinfo.cli.child_process import call_in_subprocess
from gpuinfo.cli.options import PATH, add_host_options
from gpuinfo.snapshot.record import take_snapshot
from gpuinfo.snapshot.save import save_snapshot


@click.command()
@click.argument("file", type=PATH)
@add_host_options
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
def snapshot(file: str, force: bool, **host_options: Any) -> None:
    """Save a small .tar.gz of the host's GPUs, for a bug report.

    Serial numbers, unique ids and hive ids are replaced, and the host's name is left out. Any command reads
    it back with --sysfs-root FILE. A FILE of - is standard output.
    """
    host = open_host(**host_options)
    archive = call_in_subprocess(lambda: take_snapshot(host))
    if file == "-":
        click.echo(archive, nl=False)
    else:
        save_snapshot(archive, file, replace=force)
