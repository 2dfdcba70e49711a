"""Finds labels, or a condition, that contradict a Node's inventory annotation: pure functions."""

from collections.abc import Callable

from labeller.kube.node import CONDITION_TYPE, FIELD_MANAGER, Json, Node, find_condition_entries
from labeller.labels.definitions import get_kind
from labeller.labels.plan import EXPECTED_COUNT, FAULT, HEALTHY
from labeller.state.node_state import NodeState


def find_stale_labels(inventory: NodeState, item: Json) -> dict[str, str]:
    """Return the labels of the Node JSON `item` that contradict `inventory`.

    Someone else's label isn't stale, unless it calls an unhealthy node healthy.
    """
    labels = item["metadata"].get("labels") or {}
    expected: dict[str, str | None] = {}
    if inventory.observed and inventory.observed.labels:
        observed = inventory.observed.to_desired()
        kinds = {get_kind(key) for key in (*observed.labels, *observed.zero)}
        kinds = {kind for kind in kinds if kind and kind.name not in observed.excluded}
        expected |= {key: observed.labels.get(key) for key in labels if get_kind(key) in kinds}
        expected.pop(EXPECTED_COUNT, None)  # an admin sets it
    if inventory.healthy is not None:
        expected[HEALTHY] = str(inventory.healthy).lower()
        expected[FAULT] = inventory.first_error.code if inventory.first_error else None
    different = {key: labels[key] for key, value in expected.items() if labels.get(key, value) != value}
    if not different:
        return {}
    current = Node.from_json(item).current
    own_keys = current.owned | current.written
    return {
        key: value for key, value in different.items() if key in own_keys or (key, value) == (HEALTHY, "true")
    }


def find_stale_condition(
    inventory: NodeState, item: Json, get_status: Callable[[str], str | None]
) -> dict[str, str]:
    """Return the GPU condition's type and status if those of the Node JSON `item` contradict `inventory`.

    `get_status` reads that status by node name. It is called only for a condition that nothing maintains.
    """
    metadata = item["metadata"]
    managers = {entry["manager"] for entry in find_condition_entries(metadata.get("managedFields") or [])}
    if inventory.healthy is None or managers <= ({FIELD_MANAGER} if inventory.keeps_condition else set()):
        return {}
    opposite = str(not inventory.healthy)
    return {CONDITION_TYPE: opposite} if get_status(metadata["name"]) == opposite else {}
