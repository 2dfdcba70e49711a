"""The entry points that kubectl finds on the PATH."""

import gc
import os
import signal
import sys


def main() -> None:
    """Run `kubectl amdgpu` with the process's arguments."""
    # A report makes millions of objects and no cycles, so collecting would only cost time.
    gc.disable()
    # Otherwise pydantic reads every installed package's metadata in search of plugins.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    from labeller.fleet.command import amdgpu

    # The default action would skip the atexit handler that kills a running credential plugin.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    amdgpu(prog_name="kubectl amdgpu")


def complete() -> None:
    """Print a completion on each line, and then a directive, for the words that kubectl passes."""
    from click.shell_completion import ShellComplete

    from labeller.fleet.command import amdgpu

    *words, incomplete = sys.argv[1:] or [""]
    choices = ShellComplete(amdgpu, {}, "kubectl amdgpu", "").get_completions(words, incomplete)
    for choice in choices:
        if choice.type == "plain":
            print(choice.value)
    offer_files, offer_no_files = ":0", ":4"
    print(offer_files if any(choice.type == "file" for choice in choices) else offer_no_files)
