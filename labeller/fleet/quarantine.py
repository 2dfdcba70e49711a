"""`quarantine`: taints the Nodes that have a hardware error, once or at an interval."""

import gc
import socket
import time
from http import HTTPStatus
from typing import NamedTuple, NoReturn

import click

from gpuinfo import format_names, printable
from labeller.errors import LabellerError
from labeller.fleet.gpu_node import parse_gpu_node
from labeller.fleet.quarantine_plan import (
    NodeLimit,
    QuarantinePlan,
    TaintChange,
    get_desired_taint,
    plan_quarantine,
)
from labeller.fleet.reader import FleetReader
from labeller.kube.client import ApiClient
from labeller.kube.errors import ApiError
from labeller.kube.taints import TAINT_KEY, set_taint_code
from labeller.logs import ErrorLog, configure_logging, log


class Quarantine(NamedTuple):
    """Acts with `api` on the Nodes that match `selector`. With `dry_run`, it only prints the changes."""

    api: ApiClient
    selector: str
    limit: NodeLimit
    dry_run: bool

    def reconcile(self) -> tuple[QuarantinePlan, list[str]]:
        """Make and print the changes. Returns the plan, and each failure's message. Raises LabellerError."""
        reader = FleetReader(self.api, self.selector, with_status=True)
        desired, gpu_node_count = [], 0
        for item in reader.list_nodes():
            node = parse_gpu_node(item, reader)
            gpu_node_count += node is not None
            desired.append(get_desired_taint(item, node))
        plan, failures = plan_quarantine(desired, self.limit.get_node_count(gpu_node_count)), []
        if reader.pod_error:
            log.warning("%s, so a node whose labeller has stopped may count as healthy", reader.pod_error)
        # A taint that couldn't be removed still counts against the limit.
        tainted_count = sum(change.old_code is not None for change in desired)
        for change in plan.changes:
            if change.old_code is None and tainted_count >= plan.max_count:
                plan.excess_names.append(change.name)
            elif failure := self._apply_change(change):
                failures.append(failure)
            else:
                tainted_count += (change.code is not None) - (change.old_code is not None)
        return plan._replace(tainted_count=tainted_count), failures

    def _apply_change(self, change: TaintChange) -> str | None:
        """Return why `change` failed, if that concerns only its Node."""
        try:
            if not self.dry_run:
                set_taint_code(self.api, change.node_json, change.code, change.reason)
        except ApiError as error:
            if error.status == HTTPStatus.FORBIDDEN:
                raise LabellerError(f"{error.cause}; ask for permission to patch nodes") from error
            if error.status in (0, HTTPStatus.UNAUTHORIZED):
                raise
            return f"node/{change.name}: {error.cause}"
        action = "untainted" if change.code is None else f"tainted {TAINT_KEY}={change.code}"
        click.echo(printable(f"node/{change.name} {action}{' (dry run)' * self.dry_run}: {change.reason}"))
        return None


def run_once(quarantine: Quarantine) -> int:
    """Reconcile `quarantine` once, and return the exit status. Raises LabellerError."""
    configure_logging("text")
    plan, failures = quarantine.reconcile()
    messages = _list_error_messages(plan, failures)
    for message in messages:
        click.echo(printable(f"Error: {message}"), err=True)
    verb = "would have" if quarantine.dry_run else "have"
    click.echo(
        f"Nodes that {verb} the taint: {plan.tainted_count:,}, of at most {plan.max_count:,}.", err=True
    )
    return int(bool(messages))


def run_forever(quarantine: Quarantine, interval: float, metrics_port: int | None) -> NoReturn:
    """Reconcile `quarantine` every `interval` seconds, and serve its metrics on `metrics_port`, if given."""
    from prometheus_client import CollectorRegistry, Gauge, start_http_server

    configure_logging("text")
    gc.enable()
    registry, error_log = CollectorRegistry(), ErrorLog("every node with a hardware error is tainted")
    tainted_gauge, excess_gauge, success_gauge = (
        Gauge(f"amdgpu_quarantine_{name}", summary, registry=registry)
        for name, summary in {
            "tainted_nodes": "Nodes that have the taint.",
            "excess_nodes": "Nodes with a hardware error that the limit leaves without the taint.",
            "last_success_timestamp_seconds": "When a reconciliation last succeeded, or else the start.",
        }.items()
    )
    success_gauge.set_to_current_time()
    try:
        if metrics_port:
            start_http_server(
                metrics_port, "::" if socket.has_dualstack_ipv6() else "0.0.0.0", registry=registry
            )
    except OSError as error:
        raise LabellerError(f"can't listen on port {metrics_port}: {error.strerror}") from error
    while True:
        try:
            plan, failures = quarantine.reconcile()
            tainted_gauge.set(plan.tainted_count)
            excess_gauge.set(len(plan.excess_names))
            if not failures:
                success_gauge.set_to_current_time()
            error_log.update("; ".join(_list_error_messages(plan, failures)) or None, time.monotonic())
        except LabellerError as error:
            error_log.update(error, time.monotonic())
        time.sleep(interval)


def _list_error_messages(plan: QuarantinePlan, failures: list[str]) -> list[str]:
    if not plan.excess_names:
        return failures
    names = format_names(plan.excess_names)
    return [
        *failures,
        f"--max-nodes allows {plan.max_count:,}, so these have a hardware error and no taint: {names}",
    ]
