"""Selects the source and the outputs of each mode. Only modes that need the Kubernetes client import it."""

import threading
import time
from collections.abc import Callable, Mapping
from typing import Any

import click

from gpuinfo import Inventory, Vitals, printable
from gpuinfo.cli.output import handle_output_error
from labeller.cli.signals import Shutdown
from labeller.controller.config import Config
from labeller.controller.loop import HardwareSource, Loop
from labeller.controller.observation import HardwareObservation
from labeller.controller.state_tracker import StateTracker
from labeller.errors import LabellerError
from labeller.labels.plan import CurrentMetadata, Planner
from labeller.logs import log
from labeller.monitoring.listener import start_server
from labeller.monitoring.status import Status
from labeller.outputs.base import MetadataSource, Output
from labeller.outputs.feature_file import FeatureFile, FeatureFileOutput
from labeller.outputs.log import LogOutput
from labeller.outputs.metrics import MetricsOutput

# The parsed command line, by parameter name.
Options = Mapping[str, Any]

ONCE_RETRY_SECONDS = 5.0
_EPOCH = time.time() - time.monotonic()


def get_time() -> float:
    """Return Unix time, which is comparable across restarts, but monotonic within this process."""
    return _EPOCH + time.monotonic()


def print_labels(hardware_source: HardwareSource, config: Config) -> None:
    """Print the labels that `config` gives an unlabelled Node for one reading of `hardware_source`."""
    readings: list[Inventory | Vitals] = []
    hardware_source(readings.append)
    hardware, metadata = HardwareObservation(), CurrentMetadata({})
    for reading in readings:
        hardware = hardware.with_reading(reading, 0)
    desired = StateTracker(config, metadata, get_time()).update(hardware, metadata, get_time())
    LogOutput().reconcile(desired)
    _echo_labels(desired.labels.labels)


def run_labeller(
    hardware_source: HardwareSource,
    config: Config,
    options: Options,
    shutdown: Shutdown,
    on_started: Callable[[], None],
) -> None:
    """Label the Node or file in `options` from `hardware_source`, until `shutdown` or for one reading.

    Calls `on_started` after the imports of a long run. Raises LabellerError.
    """
    status, once = Status(get_time), options["once"]
    source, outputs = _create_outputs(options, status, shutdown)
    loop = Loop(source, [*outputs, LogOutput(skip_held=once), MetricsOutput(status)], config, status)
    shutdown.notify = loop.post
    if not once:
        if options["listen"]:
            start_server(options["listen"], status)
        on_started()
        loop.run(hardware_source, shutdown.event)
        return
    run_until_ready(loop, hardware_source, status, shutdown.event)
    if isinstance(source, FeatureFile):
        source.flush()
    if status.held_for and not options["observe"]:
        raise LabellerError(
            f"nothing written to the labels: {status.held_for[0]}; try again when that has passed, "
            "or pass --grace 0 to label what can be read"
        )


def run_until_ready(loop: Loop, source: HardwareSource, status: Status, stop: threading.Event) -> None:
    """Run `loop` on `source` until `status` is ready or `stop` is set.

    Raises a LabellerError that is permanent, or lasts ONCE_RETRY_SECONDS after the first reading.
    """
    for _ in loop.iterate_steps(source, stop):
        if status.not_ready_reason is None:
            return
        if (error := loop.last_error) and loop.hardware.has_been_read:
            deadline = loop.hardware.first_read_at + ONCE_RETRY_SECONDS
            if not (error.transient and status.clock() + error.retry_after < deadline):
                raise error


def prune_cluster(
    planner: Planner, options: Options, shutdown: Shutdown, on_started: Callable[[], None]
) -> None:
    """Apply `planner` to the Nodes in `options` until `shutdown`. Calls `on_started` after the imports."""
    from labeller.kube.client import MAX_WRITE_TIMEOUT_SECONDS, ApiClient
    from labeller.outputs.prune import find_nodes, find_tainted_nodes, prune_nodes

    api = ApiClient(options["kubeconfig"], min_write_timeout=MAX_WRITE_TIMEOUT_SECONDS)
    shutdown.clean_up = api.close
    on_started()
    nodes = find_nodes(api, options["node_name"], options["selector"])
    tainted_nodes = find_tainted_nodes(api, options["node_name"], options["selector"])
    if options["dry_run"]:
        for full_node in tainted_nodes:
            log.info("would remove the quarantine's taint from node %s", full_node["metadata"]["name"])
        for node in nodes:
            _echo_removed_labels(node.current, planner, f"{node.name} " if options["all_nodes"] else "")
    else:
        prune_nodes(api, nodes, tainted_nodes, planner, shutdown.event, fail_fast=not options["all_nodes"])


def prune_file(planner: Planner, options: Options) -> None:
    """Apply `planner` to the feature file in `options`."""
    file = FeatureFile(options["output_file"], expires=False)
    if options["dry_run"]:
        _echo_removed_labels(file.current, planner)
    else:
        FeatureFileOutput(file, Status(get_time), prune_planner=planner).prune()
        file.flush()


def _create_outputs(
    options: Options, status: Status, shutdown: Shutdown
) -> tuple[MetadataSource, list[Output]]:
    name, once = options["node_name"], options["once"]
    if options["output_file"]:
        file = FeatureFile(options["output_file"], expires=not once)
        return file, [FeatureFileOutput(file, status)]

    from labeller.kube.client import MAX_WRITE_TIMEOUT_SECONDS, ApiClient
    from labeller.kube.watch import NodeWatch
    from labeller.kube.writer import NodeWriter
    from labeller.outputs.condition import ConditionOutput
    from labeller.outputs.node_metadata import NodeMetadataOutput, NodeObserverOutput
    from labeller.outputs.node_source import NodeSource

    api = ApiClient(options["kubeconfig"], min_write_timeout=MAX_WRITE_TIMEOUT_SECONDS if once else 0)
    shutdown.clean_up = api.close
    source = NodeSource(name, NodeWatch(api, name, options["watch_timeout"]), NodeWriter(api), get_time)
    if options["observe"]:
        return source, [NodeObserverOutput(source, status)]
    return source, [
        NodeMetadataOutput(source, status),
        ConditionOutput(api, source, enabled=options["condition"]),
    ]


def _echo_removed_labels(current: CurrentMetadata, planner: Planner, prefix: str = "") -> None:
    _echo_labels({key: current.labels[key] for key in planner(current).labels}, prefix)


def _echo_labels(labels: Mapping[str, str], prefix: str = "") -> None:
    lines = [f"{prefix}{printable(f'{key}={value}')}\n" for key, value in sorted(labels.items())]
    try:
        click.echo("".join(lines), nl=False)
    except BrokenPipeError:  # click exits silently on EPIPE
        raise
    except OSError as error:
        raise LabellerError(handle_output_error(error)) from error
