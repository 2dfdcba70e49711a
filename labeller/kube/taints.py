"""Reads and writes the quarantine taint of a Node."""

import time
from http import HTTPStatus

from labeller.errors import LabellerError
from labeller.kube.client import ApiClient
from labeller.kube.errors import ApiError
from labeller.kube.node import FIELD_MANAGER, Json
from labeller.logs import log
from labeller.retry import Backoff, call_with_retries
from labeller.timestamps import format_time

TAINT_KEY = "amd.com/gpu-unhealthy"
_EFFECT = "NoSchedule"
_CONFLICT_RETRIES = 8


def get_taint_code(full_node: Json) -> str | None:
    """Return the value of the quarantine taint of `full_node`, or None if it has no such taint."""
    return next((taint.get("value", "") for taint in _list_taints(full_node) if _is_own_taint(taint)), None)


def set_taint_code(api: ApiClient, full_node: Json, code: str | None, reason: str) -> None:
    """Give `full_node` the taint with the value `code`, or remove it for None. Raises LabellerError.

    An Event on the Node records the change, and its `reason`.
    """
    name, cached_nodes = full_node["metadata"]["name"], [full_node]

    def try_patch() -> None:
        node = cached_nodes.pop() if cached_nodes else api.read_full_node(name)
        taints = [taint for taint in _list_taints(node) if not _is_own_taint(taint)]
        taints += [] if code is None else [{"key": TAINT_KEY, "value": code, "effect": _EFFECT}]
        # A patch replaces the whole list, so it must fail if another client has changed that.
        version = {"resourceVersion": node["metadata"]["resourceVersion"]}
        api.patch(name, {"metadata": version, "spec": {"taints": taints or None}})

    call_with_retries(try_patch, _CONFLICT_RETRIES, Backoff(0.02), after_error=_is_conflict)
    try:
        api.create_event(_build_event(full_node["metadata"], code, reason))
    except LabellerError as error:
        log.warning("node %s: the taint is changed, but its Event wasn't created: %s", name, error)


def _list_taints(full_node: Json) -> list[Json]:
    return full_node.get("spec", {}).get("taints") or []


def _is_own_taint(taint: Json) -> bool:
    return (taint.get("key"), taint.get("effect")) == (TAINT_KEY, _EFFECT)


def _is_conflict(error: LabellerError) -> bool:
    return isinstance(error, ApiError) and error.status == HTTPStatus.CONFLICT


def _build_event(metadata: Json, code: str | None, reason: str) -> Json:
    timestamp = format_time(time.time())
    change = f"Removed the taint {TAINT_KEY}" if code is None else f"Tainted {TAINT_KEY}={code}:{_EFFECT}"
    return {
        "metadata": {"generateName": "amdgpu-quarantine-"},
        "involvedObject": {
            "apiVersion": "v1",
            "kind": "Node",
            "name": metadata["name"],
            "uid": metadata["uid"],
        },
        "type": "Normal" if code is None else "Warning",
        "reason": "GPUQuarantineEnded" if code is None else "GPUQuarantined",
        "message": f"{change}: {reason}"[:1024],
        "source": {"component": FIELD_MANAGER},
        "count": 1,
        "firstTimestamp": timestamp,
        "lastTimestamp": timestamp,
    }
