"""Maintains the Node condition AMDGPUHealthy, for tools that drain or replace nodes."""

import contextlib
import time
from http import HTTPStatus

from labeller.errors import LabellerError
from labeller.kube.client import ApiClient
from labeller.kube.errors import ApiError
from labeller.kube.node import CONDITION_TYPE, Json, Node, get_gpu_condition
from labeller.logs import log
from labeller.outputs.base import DesiredStateGetter, Output
from labeller.outputs.node_source import NodeSource
from labeller.state.annotation import UnreadableAnnotationError, decode_state
from labeller.state.desired import DesiredState
from labeller.state.node_state import NodeState
from labeller.timestamps import format_time

_MAX_MESSAGE_LENGTH = 1024
_PENDING_CONDITION = {
    "type": CONDITION_TYPE,
    "status": "Unknown",
    "reason": "Pending",
    "message": "A check has found an error, which has not lasted for the fault delay yet.",
}


def build_condition(state: NodeState) -> Json | None:
    """Return the condition for `state` without its timestamps, or None if it has no health status."""
    error = state.first_error
    condition = {
        "type": CONDITION_TYPE,
        "status": "False" if error else "True",
        "reason": error.code if error else "Healthy",
        "message": error.summary[:_MAX_MESSAGE_LENGTH] if error else "No check has found an error.",
    }
    return None if state.healthy is None else condition


class ConditionOutput(Output):
    """Unless it is `enabled`, it only removes a condition that an earlier run wrote."""

    def __init__(self, api: ApiClient, source: NodeSource, *, enabled: bool = False) -> None:
        self._api, self._source, self._enabled = api, source, enabled
        self._synced: object = None
        self._was_enabled = False

    def start(self, get_desired: DesiredStateGetter) -> None:
        # managedFields doesn't always show the condition, since the server can drop it when merging entries.
        with contextlib.suppress(UnreadableAnnotationError):
            current = self._source.current
            self._was_enabled = current is not None and decode_state(current.annotation).keeps_condition

    def reconcile(self, desired: DesiredState) -> None:
        node, state = self._source.node, desired.state
        has_no_gpus = desired.inventory is not None and not state.has_had_gpus
        if node is None or desired.is_deferred:
            return
        is_withdrawn = desired.is_withheld and node.has_owned_condition
        if state.healthy is None and not (has_no_gpus or is_withdrawn):
            return
        condition = (
            (_PENDING_CONDITION if is_withdrawn else build_condition(state)) if self._enabled else None
        )
        may_exist = node.has_owned_condition or self._was_enabled
        if (condition or may_exist) and self._synced != (condition, _get_revision(node)):
            try:
                node = self._set_condition(condition)
            except ApiError as error:
                if error.status != HTTPStatus.FORBIDDEN:
                    raise
                if self._enabled:
                    remedy = (
                        "--condition needs the right to patch nodes/status, from the chart's nodeCondition"
                    )
                    raise LabellerError(f"{remedy}: {error}") from error
                log.warning("the condition %s is stale; see docs/install.md to remove it", CONDITION_TYPE)
            self._synced, self._was_enabled = (condition, _get_revision(node)), False

    def prune(self) -> None:
        try:
            self._set_condition(None)
        except ApiError as error:
            node = self._source.node
            if error.status != HTTPStatus.FORBIDDEN or (node and node.has_owned_condition):
                raise

    def _set_condition(self, desired: Json | None) -> Node:
        """Write `desired` if it differs, and return the resulting Node. None removes the condition."""
        # An empty patch returns the status, and needs no `get` permission.
        body = self._api.patch_status(self._source.node_name, {})
        current, change = get_gpu_condition(body), None
        if desired is None and current:
            change = {"type": CONDITION_TYPE, "$patch": "delete"}
        elif desired and not desired.items() <= current.items():
            timestamp = format_time(time.time())
            since = current.get("lastTransitionTime") if current.get("status") == desired["status"] else None
            change = desired | {"lastHeartbeatTime": timestamp, "lastTransitionTime": since or timestamp}
        if change:
            body = self._api.patch_status(self._source.node_name, {"status": {"conditions": [change]}})
        self._source.update(node := Node.from_json(body))
        return node


def _get_revision(node: Node) -> object:
    """The watch has only metadata. If managedFields lacks the condition, any update may have changed it."""
    return node.uid, node.condition_entries or node.version
