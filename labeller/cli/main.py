"""The entry point, which runs before the imports that dominate the start-up time."""

import gc
import sys

from labeller.cli.signals import defer_signals


def main() -> None:
    defer_signals()
    # The imports create no garbage, and collections during them take 13 ms.
    gc.disable()
    from labeller.cli.command import run_command

    status = run_command(sys.argv[1:], on_started=_enable_gc)
    gc.freeze()  # skips the collection at exit, which takes 12 ms
    sys.exit(status)


def _enable_gc() -> None:
    # Objects from the imports are never freed, so the collector needn't visit them.
    gc.freeze()
    gc.enable()
