"""The command line of `kubectl amdgpu`."""

import contextlib
import inspect
import os
import signal
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import click

import gpuinfo
from gpuinfo.cli.options import PATH
from gpuinfo.cli.output import handle_output_error
from gpuinfo.render.formats import REPORT_FORMATS
from labeller.errors import LabellerError
from labeller.fleet.acknowledge import acknowledge_node
from labeller.fleet.gpu_node import GpuNode, parse_gpu_node
from labeller.fleet.quarantine import Quarantine, run_forever, run_once
from labeller.fleet.quarantine_plan import NodeLimit
from labeller.fleet.reader import FleetReader
from labeller.fleet.reports import capacity, check, diff, gpus, history, nodes, summary
from labeller.kube.client import MAX_WRITE_TIMEOUT_SECONDS, ApiClient
from labeller.kube.credentials import HOME_KUBECONFIG

_KUBECONFIG_HELP = "Else KUBECONFIG, or ~/.kube/config."
# A report accepts the options that are parameters of its `build_report`.
_REPORTS = {
    "summary": summary,
    "nodes": nodes,
    "gpus": gpus,
    "check": check,
    "capacity": capacity,
    "history": history,
    "diff": diff,
}
_QUARANTINE_OPTIONS = ("max_nodes", "dry_run", "interval", "metrics_port")


class _KubectlChoice(click.Choice):  # type: ignore[type-arg]
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return super().convert(value.removeprefix("="), param, ctx)  # kubectl takes -o=json


def _find_kubeconfig(path: str | None) -> str | None:
    """As in kubectl, ~/.kube/config takes precedence over a pod's service account."""
    return path or (HOME_KUBECONFIG if os.path.exists(os.path.expanduser(HOME_KUBECONFIG)) else None)


def _complete_context(ctx: click.Context, _: click.Parameter, incomplete: str) -> list[str]:
    from labeller.kube.kubeconfig import list_context_names

    try:
        names = list_context_names(_find_kubeconfig(ctx.params.get("kubeconfig")) or "")
    except LabellerError:
        return []
    return [name for name in names if name.startswith(incomplete)]


@click.command(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.argument("report", metavar="COMMAND", type=click.Choice([*_REPORTS, "acknowledge", "quarantine"]))
@click.argument("node_names", metavar="[NODE]...", nargs=-1)
@click.option("--kubeconfig", envvar="KUBECONFIG", type=PATH, metavar="FILE", help=_KUBECONFIG_HELP)
@click.option("--context", metavar="NAME", shell_complete=_complete_context, help="Else the current context.")
@click.option("-l", "--selector", default="", metavar="SELECTOR", help="Only nodes with these labels.")
@click.option("-o", "--output", type=_KubectlChoice(REPORT_FORMATS), default="table", show_default=True)
@click.option("--ignore", metavar="CODE", multiple=True, help="For check: leave out findings with this code.")
@click.option("--strict", is_flag=True, help="For check: exit 1 on a warning too.")
@click.option(
    "--max-nodes", type=NodeLimit.parse, metavar="N|N%", help="For quarantine: the limit.  [default: 10%]"
)
@click.option("--dry-run", is_flag=True, help="For quarantine: only print the changes.")
@click.option(
    "--interval",
    type=click.FloatRange(0.1, 86400),
    metavar="SECONDS",
    help="For quarantine: repeat until stopped.",
)
@click.option(
    "--metrics-port",
    type=click.IntRange(1, 65535),
    metavar="PORT",
    help="For quarantine with --interval: serve /metrics.",
)
@click.version_option(gpuinfo.__version__)
def amdgpu(
    report: str,
    node_names: Sequence[str],
    kubeconfig: str | None,
    context: str | None,
    selector: str,
    output: str,
    **options: Any,
) -> None:
    """Report on a cluster's AMD GPUs. A report needs only to list nodes and pods. COMMAND is one of:

    \b
      summary      How many nodes and GPUs of each model, mode and driver, and how many are unhealthy.
      nodes        One row for each GPU node.
      gpus         One row for each GPU, with its serial number.
      check        Every finding, and each node that differs from most of its model. Exits 1 on an error.
      capacity     How many devices of each model and mode are allocatable, requested and free.
      history      One row for each episode of hardware errors in the last 30 days.
      diff         The labels that labellers running with --observe would change.
      acknowledge  End recurring-fault on each NODE, and keep its history. It patches those nodes.
      quarantine   Taint the nodes that have a hardware error, and untaint the healthy ones.
    """
    options = {name: value for name, value in options.items() if value}
    for option in options:
        if report not in (owners := _find_reports_with(option)):
            raise click.UsageError(f"--{option.replace('_', '-')} is only for {', '.join(owners)}")
    if report == "acknowledge":
        if selector or not node_names:
            raise click.UsageError("acknowledge takes the names of nodes, and no selector")
        raise SystemExit(_acknowledge_nodes(node_names, _find_kubeconfig(kubeconfig), context))
    if node_names:
        raise click.UsageError(
            f"{report} takes no names; select nodes with -l, as in -l kubernetes.io/hostname=NAME"
        )
    kubeconfig, selector = _find_kubeconfig(kubeconfig), selector.removeprefix("=")
    if report == "quarantine":
        raise SystemExit(_run_quarantine(kubeconfig, context, selector, options))
    # The names of the GPU nodes, by why their annotation is unreadable; None if it isn't.
    names_by_error: dict[str | None, list[str]] = defaultdict(list)

    def read_nodes() -> Iterator[GpuNode]:
        for node in filter(None, (parse_gpu_node(item, reader) for item in reader.list_nodes())):
            message = node.findings[-1].message if node.labeller == "unreadable" else None
            names_by_error[message].append(node.name)
            yield node

    with _translate_errors():
        reader = FleetReader(ApiClient(kubeconfig, context), selector, with_status=report == "capacity")
        if report == "capacity":
            options["pods"] = reader.list_active_pods()
        result = _REPORTS[report].build_report(read_nodes(), output, **options)

    if not names_by_error:
        ending = "match the selector." if selector else "found; is the labeller installed?"
        _print_note(f"No GPU nodes {ending}")
    elif result.note:
        _print_note(result.note)
    for message, names in names_by_error.items():
        if message and not result.lists_findings:
            _print_note(f"Warning: {gpuinfo.format_names(names)}: {message}")
    if reader.pod_error:
        effect = (
            "requests are unknown"
            if options.get("pods", ()) is None
            else "a node whose labeller has stopped may be shown as healthy"
        )
        _print_note(f"Warning: {reader.pod_error}, so {effect}.")
    if result.text and (names_by_error or output != "table"):
        _print_report(result.text)
    raise SystemExit(1 if reader.pod_error and "strict" in options else result.exit_status)


def _acknowledge_nodes(node_names: Sequence[str], kubeconfig: str | None, context: str | None) -> int:
    """Return the exit status. As with kubectl, a Node that fails doesn't stop the others."""
    with _translate_errors():
        api = ApiClient(kubeconfig, context, min_write_timeout=MAX_WRITE_TIMEOUT_SECONDS)
    exit_status = 0
    for name in dict.fromkeys(name.removeprefix("node/") for name in node_names):
        try:
            acknowledge_node(api, name)
            click.echo(gpuinfo.printable(f"node/{name} acknowledged"))
        except LabellerError as error:
            _print_note(f"Error: node/{name}: {error}")
            exit_status = 1
    return exit_status


def _run_quarantine(
    kubeconfig: str | None, context: str | None, selector: str, options: dict[str, Any]
) -> int:
    if "metrics_port" in options and "interval" not in options:
        raise click.UsageError("--metrics-port needs --interval")
    with _translate_errors():
        api = ApiClient(kubeconfig, context, min_write_timeout=MAX_WRITE_TIMEOUT_SECONDS)
        quarantine = Quarantine(api, selector, options.get("max_nodes", NodeLimit()), "dry_run" in options)
        if "interval" in options:
            run_forever(quarantine, options["interval"], options.get("metrics_port"))
        return run_once(quarantine)


@contextlib.contextmanager
def _translate_errors() -> Iterator[None]:
    """Raise an expected error as a ClickException, which prints one line and exits with status 1."""
    try:
        yield
    except (LabellerError, gpuinfo.GpuinfoError) as error:
        raise click.ClickException(gpuinfo.printable(str(error))) from error


def _find_reports_with(option: str) -> list[str]:
    if option in _QUARANTINE_OPTIONS:
        return ["quarantine"]
    return [name for name in _REPORTS if option in inspect.signature(_REPORTS[name].build_report).parameters]


def _print_note(text: str) -> None:
    click.echo(gpuinfo.printable(text), err=True)


def _print_report(text: str) -> None:
    # A closed pipe ends the command quietly. If set earlier, a closed socket would end it too.
    if hasattr(signal, "SIGPIPE"):  # not on Windows
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        click.echo(text)
    except OSError as error:
        raise click.ClickException(handle_output_error(error)) from error
