"""Decides how much of the stored state still holds: after a restart, a reboot or a change of machine."""

import contextlib
from collections.abc import Iterable
from typing import TypeVar

from gpuinfo import Inventory, Vitals
from labeller.labels.plan import CurrentMetadata
from labeller.state.annotation import NewerAnnotationError, UnreadableAnnotationError, decode_state
from labeller.state.existing_labels import get_hardware_labels
from labeller.state.faults import Fault
from labeller.state.grace_period import find_transient_problems
from labeller.state.history import EMPTY_HISTORY, Episode, apply_reboot, has_same_id
from labeller.state.history_annotation import decode_history
from labeller.state.node_state import EMPTY_STATE, NodeState
from labeller.state.stored_labels import group_by_prefix

WithMessage = TypeVar("WithMessage", Fault, Episode)

_NO_IDS = {"serial_number": None, "unique_id": None}


def restore_state(metadata: CurrentMetadata, node_name: str | None) -> NodeState:
    """Return the state in `metadata`. An annotation that is unreadable or not of `node_name` is ignored."""
    state = EMPTY_STATE.copy_with(inherited=group_by_prefix(get_hardware_labels(metadata)))
    with contextlib.suppress(UnreadableAnnotationError):
        stored = decode_state(metadata.annotation)
        state = stored if stored.node in (None, node_name) else state
    # Release 0.2.0 stored no baseline, but the cache shows what the GPUs had.
    if state.gpus and not state.baseline.gpus:
        cached_inventory = Inventory(gpus=tuple(gpu.record for gpu in state.unpack_gpus()))
        state = state.copy_with(baseline=state.baseline.update(cached_inventory, Vitals()))
    history, newer_history = EMPTY_HISTORY, ""
    try:
        stored_history = decode_history(metadata.history)
        history = stored_history if stored_history.node in (None, node_name) else history
    except UnreadableAnnotationError as error:
        newer_history = metadata.history if isinstance(error, NewerAnnotationError) else ""
    return state.copy_with(
        node=node_name,
        pod_account=None,
        history=history.copy_with(node=node_name, gpus=tuple(gpu for gpu in history.gpus if gpu.episodes)),
        newer_history=newer_history,
        is_restored=True,
        # It is stored only where it differs.
        label_count=state.expected_count if state.label_count is None else state.label_count,
        abridged=False,
    )


def apply_boot_id(state: NodeState, boot_id: str | None, now: float) -> NodeState:
    """Return `state` for the boot `boot_id`, at the time `now`.

    After a reboot the host's downtime doesn't count, `healthy` must be established again, and an error must
    be seen again to stay.
    """
    if None in (boot_id, state.boot_id) or boot_id == state.boot_id:
        return state.copy_with(boot_id=boot_id)
    return state.copy_with(
        boot_id=boot_id,
        gpus=tuple(gpu.copy_with(unsettled_since=gpu.unsettled_since and now) for gpu in state.gpus),
        healthy=False if state.first_error else None,
        findings=tuple(
            fault.copy_with(gone_since=now) if fault.severity == "error" else fault
            for fault in state.findings
        ),
        pending=(),
        spans=(),
        flapping=(),
        history=apply_reboot(state.history, now),
    )


def remove_stored_serials(state: NodeState) -> NodeState:
    """Return `state` without serial numbers and unique ids, and without the messages that quote one."""
    serials = {gpu.serial_number for gpu in state.gpus} | {gpu.serial_number for gpu in state.history.gpus}

    def redact(items: Iterable[WithMessage]) -> tuple[WithMessage, ...]:
        return tuple(
            item.copy_with(message="")
            if any(serial and serial in item.message for serial in serials)
            else item
            for item in items
        )

    entries = (gpu.copy_with(**_NO_IDS, episodes=redact(gpu.episodes)) for gpu in state.history.gpus)
    return state.copy_with(
        gpus=tuple(gpu.copy_with(**_NO_IDS) for gpu in state.gpus),
        findings=redact(state.findings),
        newer_history="",
        history=state.history.copy_with(gpus=tuple(entries)),
    )


def is_same_machine(state: NodeState, inventory: Inventory) -> bool | None:
    """Return whether any GPU of `inventory` is one of those in `state`, or None if that can't be told yet.

    A GPU has ids only once its driver has loaded. Where there are none to compare, the device id decides.
    """
    stored_gpus = [gpu.record for gpu in state.unpack_gpus()]
    if not stored_gpus:
        return True
    is_undecided = not inventory.gpus
    for gpu in inventory.gpus:
        candidates = (
            old for old in stored_gpus if gpu.device_id in (None, old.device_id) or not old.device_id
        )
        matches = {has_same_id(old, gpu) for old in candidates}
        if None in matches and find_transient_problems(inventory, [gpu]):
            is_undecided = True
        elif matches - {False} or gpu.device_id in state.skipped:
            return True
    return None if is_undecided else False


def clear_hardware_state(state: NodeState) -> NodeState:
    """Return an empty state for the Node of `state`. Its expected-count label doesn't count as an edit."""
    return EMPTY_STATE.copy_with(
        node=state.node,
        boot_id=state.boot_id,
        keeps_condition=state.keeps_condition,
        label_count=state.label_count,
        history=state.history.copy_with(gpus=()),
    )
