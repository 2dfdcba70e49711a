"""Removes this program's labels, annotations, condition and taint from Nodes."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from http import HTTPStatus

from labeller.errors import LabellerError
from labeller.kube.client import ApiClient, iterate_pages
from labeller.kube.errors import ApiError
from labeller.kube.node import Json, Node
from labeller.kube.taints import get_taint_code, set_taint_code
from labeller.kube.writer import NodeWriter
from labeller.labels.plan import Planner
from labeller.logs import log
from labeller.monitoring.status import Status
from labeller.outputs.condition import ConditionOutput
from labeller.outputs.node_metadata import NodeMetadataOutput
from labeller.outputs.node_source import NodeSource
from labeller.outputs.prune_plan import has_annotations
from labeller.retry import call_with_retries

_RETRY_COUNT = 4


def find_nodes(api: ApiClient, node_name: str | None, selector: str | None) -> list[Node]:
    """Return the Node `node_name`, or else those that match `selector` and have this program's annotations.

    The result is a list, since a continue token would expire during thousands of patches. Raises ApiError.
    """

    def read_nodes() -> list[Node]:
        if node_name:
            return [NodeWriter(api).read(node_name)]
        nodes = (node for node in api.list_nodes(selector) if has_annotations(node.current))
        return [node._replace(managed_fields=node.condition_entries) for node in nodes]

    return call_with_retries(read_nodes, _RETRY_COUNT)


def find_tainted_nodes(api: ApiClient, node_name: str | None, selector: str | None) -> list[Json]:
    """Like `find_nodes`, for the full Nodes that have the quarantine taint. A pod's token finds none."""
    query = (
        {"fieldSelector": f"metadata.name={node_name}"} if node_name else {"labelSelector": selector or ""}
    )

    def read_nodes() -> list[Json]:
        pages = iterate_pages(partial(api.list_full_nodes, query))
        return [node for page in pages for node in page.items if get_taint_code(node) is not None]

    try:
        return call_with_retries(read_nodes, _RETRY_COUNT)
    except ApiError as error:
        if error.status != HTTPStatus.FORBIDDEN:
            raise
        # Only an admin can remove the taint, so that is no failure for a pod.
        if not api.get_pod_account():
            log.warning("not looking for the quarantine's taint: %s", error.cause)
        return []


def prune_nodes(
    api: ApiClient,
    nodes: Sequence[Node],
    tainted_nodes: Sequence[Json],
    planner: Planner,
    stop: threading.Event,
    *,
    fail_fast: bool,
) -> None:
    """Prune `nodes` with `planner`, and untaint `tainted_nodes`, until `stop` is set.

    Raises LabellerError: at once with `fail_fast` or if every Node would fail alike, and else at the end.
    """
    writer, status, failure_count = NodeWriter(api), Status(time.time), 0
    steps: dict[str, list[Callable[[], None]]] = defaultdict(list)
    for full_node in tainted_nodes:
        steps[full_node["metadata"]["name"]].append(partial(set_taint_code, api, full_node, None, "pruned"))
    for node in nodes:
        source = NodeSource(node.name, None, writer, time.time)
        source.update(node)
        metadata_output = NodeMetadataOutput(source, status, prune_planner=planner)
        # The condition is first, because a second run finds the Node by its annotations.
        steps[node.name] += [ConditionOutput(api, source).prune, metadata_output.prune]
    for name, node_steps in steps.items():
        try:
            for step in node_steps:
                call_with_retries(step, _RETRY_COUNT)
        except ApiError as error:
            if fail_fast or error.status in (0, HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
                raise
            if error.status != HTTPStatus.NOT_FOUND:
                log.error("node %s: %s", name, error)
                failure_count += 1
        if stop.is_set():
            return
    if failure_count:
        raise LabellerError(f"{failure_count} of {len(steps)} nodes were not pruned; see the errors above")
