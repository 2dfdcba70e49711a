"""The k8s-node-labeller command line."""

import math
import os
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import click

from gpuinfo import FindingCode, GpuinfoError, printable
from gpuinfo.cli.options import PATH, add_host_options
from labeller import logs
from labeller.cli import actions, flags
from labeller.cli.host import Host, read_boot_id
from labeller.cli.signals import Shutdown
from labeller.controller.config import CHECKS_TIMEOUT_SECONDS, FAULT_DELAY_SECONDS, GRACE_SECONDS, Config
from labeller.errors import LabellerError
from labeller.labels.definitions import KINDS
from labeller.labels.gpu_selection import MODES
from labeller.outputs.prune_plan import plan_prune
from labeller.state.stored import MAX_GPU_COUNT


def _parse_address(
    _context: click.Context, _option: click.Parameter, text: str | None
) -> tuple[str, int] | None:
    if text is None:
        return None
    match = re.fullmatch(r"(?:\[([0-9a-fA-F:.]+)\]|([A-Za-z0-9.-]*)):([0-9]{1,5})", text)
    if match is None or int(match[3]) > 65535:
        raise click.BadParameter(f"{text!r} is not HOST:PORT, such as :8080, 127.0.0.1:8080 or [::1]:8080")
    return match[1] or match[2], int(match[3])


def _reject_nan(_context: click.Context, _option: click.Parameter, seconds: float) -> float:
    if math.isnan(seconds):
        raise click.BadParameter("it is not a number")
    return seconds


def _validate_node_name(name: str | None) -> str:
    if not name or not name.strip():
        raise click.UsageError("no node name: pass --node-name, or set DS_NODE_NAME to spec.nodeName")
    if not re.fullmatch(r"[a-z0-9][a-z0-9.-]{0,252}", name.strip()):
        raise click.UsageError(f"{name!r} can't be a node's name: use the one that `kubectl get nodes` shows")
    return name.strip()


_add_flag = partial(click.option, is_flag=True)
_add_seconds = partial(click.option, metavar="SECONDS", show_default=True)
_add_duration = partial(_add_seconds, type=click.FloatRange(0, 365 * 24 * 3600), callback=_reject_nan)
_REQUIRED_OPTIONS = {"all_nodes": "prune", "keep_classic": "prune", "selector": "all_nodes"}
_CONFLICTING_OPTIONS = {"output_file": ("all_nodes", "observe", "condition"), "observe": ("condition",)}


def _check_combination(options: dict[str, Any]) -> None:
    def format_flag(name: str) -> str:
        return "--" + name.replace("_", "-")

    if options["selector"] is not None and not options["selector"].strip():
        raise click.UsageError("--selector is empty, which would select every Node")
    for name, required in _REQUIRED_OPTIONS.items():
        if options[name] and not options[required]:
            raise click.UsageError(f"{format_flag(name)} goes with {format_flag(required)}")
    for name, others in _CONFLICTING_OPTIONS.items():
        for other in others:
            if options[name] and options[other]:
                raise click.UsageError(f"{format_flag(other)} doesn't go with {format_flag(name)}")


def get_dev_root(options: dict[str, Any]) -> str | None:
    """Return the /dev directory for `options`, or None to open no device.

    -firmware requests feature versions, as in the Go labeller. A copy of /sys has no devices.
    """
    dev_root: str | None = options["dev_root"]
    is_requested = flags.is_kind_enabled(options, "firmware") and "firmware" not in options["exclude"]
    return dev_root or ("/dev" if is_requested and os.path.realpath(options["root"]) == "/sys" else None)


def _build_config(options: dict[str, Any]) -> Config:
    # A single reading has no later one to wait for.
    is_single_reading = options["once"] or options["dry_run"]
    return Config(
        flags.select_labels(options, options["exclude"], options["driver_type"]),
        grace=options["grace"],
        fault_delay=0 if is_single_reading else options["fault_delay"],
        expect_gpus=options["expect_gpus"],
        ignore=frozenset(options["ignore"]),
        skip_integrated=options["skip_integrated"],
        serials=not options["no_serials"],
        node_name=options["node_name"],
        defer_during_grace=options["once"],
        keeps_condition=options["condition"],
        boot_id=read_boot_id(options["root"]),
        checks_timeout=0 if is_single_reading else CHECKS_TIMEOUT_SECONDS,
    )


@click.command(context_settings={"help_option_names": ["--help", "--h"], "max_content_width": 110})
@click.option("--node-name", envvar=["DS_NODE_NAME", "NODE_NAME"], show_envvar=True, metavar="NAME")
@click.option(
    "--kubeconfig",
    type=PATH,
    envvar="KUBECONFIG",
    metavar="FILE",
    help="Else KUBECONFIG, the pod's service account, or ~/.kube/config.",
)
@add_host_options
@_add_flag("--once", help="Label and exit.")
@_add_flag("--dry-run", help="Print the labels and exit. Needs no cluster.")
@click.option("--output-file", type=PATH, metavar="FILE", help="Write a Node Feature Discovery file instead.")
@_add_flag("--prune", help="Remove this program's labels and exit.")
@_add_flag("--all-nodes", help="With --prune: on every Node that this program has written to.")
@click.option(
    "--selector", "--l", metavar="SELECTOR", help="With --all-nodes: only on Nodes with these labels."
)
@_add_flag("--keep-classic", help="With --prune: leave the labels that the Go labeller writes.")
@_add_flag("--observe", help="Write no label, only the annotation that `kubectl amdgpu` reads.")
@_add_flag("--condition", help="Also maintain the Node condition AMDGPUHealthy.")
@_add_flag("--skip-integrated", help="Leave out integrated GPUs if there is a discrete one.")
@_add_flag("--no-serials", help="Publish no serial number or unique id.")
@click.option(
    "--expect-gpus",
    type=click.IntRange(0, MAX_GPU_COUNT),
    metavar="N",
    help="Fewer physical GPUs is an error.  [default: the most that the Node has had]",
)
@click.option(
    "--ignore",
    type=click.Choice([code.value for code in FindingCode]),
    multiple=True,
    metavar="CODE",
    help="Leave out the findings with this code. May be repeated.",
)
@_add_duration(
    "--fault-delay",
    default=FAULT_DELAY_SECONDS,
    help="How long a fault that a reset can cause must last, and how long any must be gone.",
)
@click.option(
    "--exclude",
    type=click.Choice(list(KINDS)),
    multiple=True,
    metavar="KIND",
    help="Neither write nor remove this kind. May be repeated.",
)
@click.option(
    "--listen", callback=_parse_address, metavar="HOST:PORT", help="Serve /healthz, /readyz and /metrics."
)
@_add_duration(
    "--grace",
    default=GRACE_SECONDS,
    help="How long a GPU keeps its last known good labels while it is resetting or has no driver.",
)
@_add_seconds(
    "--watch-timeout",
    type=click.IntRange(2, 3600),
    default=90,
    help="The watch is renewed at least this often, which is how a dead connection is found.",
)
@click.option("--log-format", type=click.Choice(["text", "json"]), default="text", show_default=True)
@click.option(
    "--driver-type", "--driver_type", metavar="MODE", help=f"{', '.join(MODES)}.  [default: detected]"
)
@click.version_option(package_name="amdgpu-labeller", prog_name="k8s-node-labeller")
@click.pass_obj
def command(on_started: Callable[[], None], /, **options: Any) -> int:
    """Keep this node's amd.com/gpu.* and beta.amd.com/gpu.* labels in sync with its hardware.

    The options marked [BOOL] are kinds of label. If any is true, only those kinds are written; otherwise
    every kind that isn't set false. As in AMD's Go labeller, one dash is enough: -vram, -firmware=false.
    """
    _check_combination(options)
    logs.configure_logging(options["log_format"])
    prune, dry_run, file = options["prune"], options["dry_run"], options["output_file"]
    needs_node = not (file or options["all_nodes"]) and (prune or not dry_run)
    options["node_name"] = _validate_node_name(options["node_name"]) if needs_node else None
    config, is_daemon = _build_config(options), not (options["once"] or dry_run or prune)
    host = Host(options["root"], get_dev_root(options), options["amdgpu_ids"])
    # start_reading forks, so it must run before the first thread starts.
    hardware_source = host.watch if is_daemon or prune else host.start_reading()
    shutdown = Shutdown(is_daemon=is_daemon)
    shutdown.install_handlers()
    click.get_current_context().call_on_close(lambda: shutdown.clean_up())

    if prune:
        kept_kinds = config.selection.kinds if options["keep_classic"] else frozenset()
        planner = partial(plan_prune, excluded=config.selection.excluded, classic_to_keep=kept_kinds)
        if file:
            actions.prune_file(planner, options)
        else:
            actions.prune_cluster(planner, options, shutdown, on_started)
    elif dry_run:
        actions.print_labels(hardware_source, config)
    else:
        actions.run_labeller(hardware_source, config, options, shutdown, on_started)
    return shutdown.exit_status


command.params += flags.build_go_options()


def run_command(arguments: Sequence[str], on_started: Callable[[], None] = lambda: None) -> int:
    """Run the command with `arguments`, and return its exit status. An expected failure prints one line.

    A long-running mode calls `on_started` after its imports.
    """
    try:
        status: int = command.main(
            flags.normalize_dashes(arguments), "k8s-node-labeller", standalone_mode=False, obj=on_started
        )
    except click.UsageError as error:
        click.echo(f"Error: {printable(error.format_message())} (see --help)", err=True)
        return 2
    except (LabellerError, GpuinfoError) as error:
        logs.log.error("%s", error)
        return 1
    return status
