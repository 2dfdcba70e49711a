"""The gpuinfo command. A subcommand is imported when it is called, which saves about 65 ms."""

import atexit
import gc
import pkgutil
import signal
from importlib import import_module
from typing import Any

import click

from gpuinfo import __version__
from gpuinfo.cli import commands
from gpuinfo.cli.output import handle_output_error
from gpuinfo.errors import GpuinfoError
from gpuinfo.text import printable


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name for module in pkgutil.iter_modules(commands.__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = getattr(import_module(f"{commands.__name__}.{cmd_name}"), cmd_name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except GpuinfoError as error:
            raise click.ClickException(printable(str(error))) from error
        except OSError as error:  # from a write; reads raise GpuinfoError
            raise click.ClickException(handle_output_error(error)) from error


@click.group(
    cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(__version__)
def gpuinfo() -> None:
    """Show this host's AMD GPUs, from sysfs, with no ROCm installed.

    \b
    For shell completion:
      bash  eval "$(_GPUINFO_COMPLETE=bash_source gpuinfo)"
      zsh   eval "$(_GPUINFO_COMPLETE=zsh_source gpuinfo)"
      fish  _GPUINFO_COMPLETE=fish_source gpuinfo | source
    """


def main() -> None:
    """Run the command with the process's arguments."""
    # A closed pipe ends the command quietly, as it does any other filter.
    if hasattr(signal, "SIGPIPE"):  # not on Windows
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    # Skip the garbage collection at exit, which takes about 15 ms.
    atexit.register(gc.freeze)
    gpuinfo()
