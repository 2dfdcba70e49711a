"""`gpuinfo doctor`."""

import json
from typing import Any

import click

from gpuinfo.api.health import diagnose
from gpuinfo.cli.child_process import call_in_subprocess
from gpuinfo.cli.options import add_format_option, add_host_options
from gpuinfo.health.registry import FindingCode
from gpuinfo.render.diagnosis import format_diagnosis


@click.command()
@add_host_options
@add_format_option("text", "json")
@click.option(
    "--expect-gpus", type=click.IntRange(min=0), metavar="N", help="Fewer physical GPUs is an error."
)
@click.option(
    "--ignore",
    type=click.Choice([code.value for code in FindingCode]),
    multiple=True,
    metavar="CODE",
    help="Leave out the findings with this code. May be given more than once.",
)
@click.option("--strict", is_flag=True, help="Exit 1 for a warning too.")
@click.option("--ras", is_flag=True, help="Also show each block's error counts, which are always judged.")
def doctor(output_format: str, strict: bool, ras: bool, **arguments: Any) -> None:
    """Say what is wrong, and what to do about it.

    Exits 1 if it finds an error, and 0 if it finds only warnings or nothing.
    """
    diagnosis = call_in_subprocess(lambda: diagnose(**arguments))
    if output_format == "json":
        click.echo(json.dumps(diagnosis.model_dump(mode="json", exclude=None if ras else {"ras"}), indent=2))
    else:
        click.echo(format_diagnosis(diagnosis, with_ras=ras))
    if not diagnosis.healthy or (strict and diagnosis.findings):
        raise SystemExit(1)
