"""Label flags, and the rest of the Go labeller's command line."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import click

from labeller.labels.definitions import KINDS
from labeller.labels.gpu_selection import MODES
from labeller.labels.render import LabelSelection
from labeller.logs import log

_GLOG_SWITCHES = ("logtostderr", "alsologtostderr")
_GLOG_VALUES = ("v", "vmodule", "log_dir", "log_link", "logbuflevel", "log_backtrace_at", "stderrthreshold")


def normalize_dashes(arguments: Sequence[str]) -> list[str]:
    """Return `arguments` with Go's -vram as --vram, which click would parse as -v -r -a -m."""
    return [f"-{argument}" if re.match(r"-[A-Za-z]", argument) else argument for argument in arguments]


def _get_parameter_name(kind_name: str) -> str:
    return "kind_" + kind_name.replace("-", "_")


def build_go_options() -> list[click.Option]:
    """Return an option for each label kind, and glog's options, which are ignored."""
    switch = {"type": bool, "is_flag": False, "flag_value": "true", "default": None, "metavar": "[BOOL]"}
    ignored = {"hidden": True, "expose_value": False}
    config: list[tuple[list[str], dict[str, Any]]] = [
        *(
            ([f"--{name}", _get_parameter_name(name)], switch | {"help": kind.summary})
            for name, kind in KINDS.items()
        ),
        *(([f"--{name}"], switch | ignored) for name in _GLOG_SWITCHES),
        *(([f"--{name}"], ignored) for name in _GLOG_VALUES),
    ]
    return [click.Option(names, **options) for names, options in config]


def is_kind_enabled(flags: Mapping[str, bool | None], kind_name: str) -> bool:
    """Return whether `flags` sets the label kind `kind_name` to true."""
    return bool(flags[_get_parameter_name(kind_name)])


def select_labels(
    flags: Mapping[str, bool | None], excluded: Sequence[str], driver_type: str | None
) -> LabelSelection:
    """Return the selection for `flags`, the `excluded` kinds and the mode `driver_type`.

    If any flag is true, only those kinds are selected; otherwise every kind that isn't set false.
    """
    values = {name: flags[_get_parameter_name(name)] for name in KINDS}
    kinds = [name for name in KINDS if values[name]] or [name for name in KINDS if values[name] is None]
    if driver_type and driver_type not in MODES:
        log.warning("--driver-type %s is none of %s, so the mode is detected", driver_type, ", ".join(MODES))
    return LabelSelection(
        frozenset(kinds), frozenset(excluded), driver_type if driver_type in MODES else None
    )
