"""Decides which Nodes have the quarantine taint: pure functions."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from gpuinfo import FindingCode, printable
from labeller.fleet.gpu_node import GpuNode
from labeller.kube.node import Json
from labeller.kube.taints import get_taint_code


class NodeLimit(NamedTuple):
    """The maximum number of tainted Nodes: a number, or a percentage of the GPU nodes."""

    amount: int = 10
    is_percentage: bool = True

    @classmethod
    def parse(cls, text: str) -> "NodeLimit":
        """Return the limit in `text`, which is N or N%. Raises ValueError."""
        if not (match := re.fullmatch(r"([0-9]{1,9})|([0-9]{1,2}|100)%", text)):
            raise ValueError(f"{text!r} is neither a number of nodes nor a percentage from 0% to 100%")
        return cls(int(match[1] or match[2]), match[1] is None)

    def get_node_count(self, gpu_node_count: int) -> int:
        """Return the limit for `gpu_node_count` nodes. A percentage above 0 allows at least one."""
        if not (self.is_percentage and self.amount):
            return self.amount
        return max(gpu_node_count * self.amount // 100, 1)


class TaintChange(NamedTuple):
    """A Node's current and desired taint value. None is no taint."""

    name: str
    old_code: str | None
    code: str | None
    reason: str
    # Only what a patch of the taints needs.
    node_json: Json


class QuarantinePlan(NamedTuple):
    # Removals are first, so that the limit also holds between the changes.
    changes: list[TaintChange]
    # The Nodes that have a hardware error, but would exceed the limit.
    excess_names: list[str]
    tainted_count: int
    max_count: int


def get_desired_taint(item: Json, node: GpuNode | None) -> TaintChange:
    """Return the taint that the full Node `item` should have. `node` is None if it shows no AMD GPU."""
    old_code = get_taint_code(item)
    errors = [finding for finding in (node.findings if node else ()) if finding.severity == "error"]
    if error := next((error for error in errors if FindingCode.is_hardware_error(error.code)), None):
        code, reason = error.code, ": ".join(filter(None, (", ".join(error.gpus), error.message)))
    elif node and node.health == "healthy":
        code, reason = None, "the node is healthy"
    elif node and node.is_monitored and {error.code for error in errors} == {FindingCode.NO_DRIVER}:
        code, reason = None, "the node lacks only its driver, whose installer must be able to start"
    else:
        code, reason = old_code, ""
    metadata = {key: item["metadata"][key] for key in ("name", "uid", "resourceVersion")}
    reduced_node = {"metadata": metadata, "spec": item.get("spec", {})}
    return TaintChange(metadata["name"], old_code, code, printable(reason), reduced_node)


def plan_quarantine(desired: Sequence[TaintChange], max_count: int) -> QuarantinePlan:
    """Return the changes in `desired` that keep at most `max_count` Nodes tainted. Existing taints stay."""
    removals = [change for change in desired if change.code is None and change.old_code is not None]
    kept = [change for change in desired if None not in (change.code, change.old_code)]
    additions = [change for change in desired if change.code is not None and change.old_code is None]
    allowed = additions[: max(max_count - len(kept), 0)]
    updates = [change for change in kept if change.code != change.old_code]
    excess_names = [change.name for change in additions[len(allowed) :]]
    return QuarantinePlan(removals + updates + allowed, excess_names, len(kept) + len(allowed), max_count)
