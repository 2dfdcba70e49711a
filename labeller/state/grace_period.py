"""Keeps the labels of an unsettled GPU for the grace period, through a reset, a driver reload or a reboot.

A GPU that is absent from the bus has no grace period. The fault delay runs at the same time, not after it.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from gpuinfo import Driver, Gpu, Inventory, Problem
from labeller.labels.gpu_selection import remove_gpus, remove_serials
from labeller.state.gpu_cache import CachedGpu, GpuState


class GraceResult(NamedTuple):
    """The result of `apply_grace_period`."""

    # One for each GPU on the bus.
    gpus: list[CachedGpu]
    # The reading, with the last known good record in place of each held GPU.
    effective_inventory: Inventory
    # The transient problems of the GPUs that are within their grace period.
    problems: tuple[Problem, ...]
    # When the next grace period ends.
    deadline: float | None


def apply_grace_period(
    cached_gpus: Sequence[CachedGpu],
    cached_drivers: Sequence[Driver],
    inventory: Inventory,
    now: float,
    grace_seconds: float,
    *,
    can_reuse_labels: bool,
) -> GraceResult:
    """Return the state of each GPU in `inventory`, given what was cached before.

    A GPU's grace period starts when it is first found unsettled, and lasts `grace_seconds`. With an empty
    cache, `can_reuse_labels` says whether the Node's existing labels are kept instead of a record.
    """
    previous_by_address = _match_cached_gpus(cached_gpus, inventory)
    initial_state: GpuState = "unsettled" if cached_gpus else "inherited"
    gpus, effective_gpus, held_addresses, gpus_in_grace, deadlines = [], [], set(), [], []
    for gpu in inventory.gpus:
        previous = previous_by_address.get(gpu.address)
        if previous and gpu.device_id in (None, previous.record.device_id):
            gpu = _fill_unreadable_fields(gpu, previous.record)
        else:
            previous = CachedGpu(gpu, initial_state)
        updated = CachedGpu(gpu)
        if find_transient_problems(inventory, [gpu]):
            # A start in the future means that the clock was set back.
            since = now if previous.unsettled_since is None else min(previous.unsettled_since, now)
            state = (
                _get_state_in_grace(previous.state, can_reuse_labels)
                if now < since + grace_seconds
                else "unsettled"
            )
            updated = CachedGpu(previous.record, state, since)
            if state != "unsettled":
                gpus_in_grace.append(gpu)
                deadlines.append(since + grace_seconds)
            if state == "held":
                held_addresses.add(gpu.address)
        gpus.append(updated)
        effective_gpus.append(updated.record if updated.state == "held" else gpu)

    loaded = {driver.name for driver in inventory.drivers}
    unloaded = tuple(driver for driver in cached_drivers if held_addresses and driver.name not in loaded)
    update = {"gpus": tuple(effective_gpus), "drivers": inventory.drivers + unloaded}
    return GraceResult(
        gpus,
        remove_gpus(inventory, held_addresses).model_copy(update=update),
        find_transient_problems(inventory, gpus_in_grace),
        min(filter(math.isfinite, deadlines), default=None),
    )


def find_transient_problems(inventory: Inventory, gpus: Sequence[Gpu]) -> tuple[Problem, ...]:
    """Return the problems of `inventory` that unsettle any of `gpus`. A host-wide one unsettles them all."""
    addresses = {function.address for gpu in gpus for function in (gpu, *gpu.virtual_functions)}
    return tuple(
        problem
        for problem in inventory.problems
        if problem.passing and gpus and (problem.gpu is None or problem.gpu in addresses)
    )


def _get_state_in_grace(previous: GpuState, can_reuse_labels: bool) -> GpuState:
    if previous in ("settled", "held"):
        return "held"
    return "inherited" if previous == "inherited" and can_reuse_labels else "unsettled"


def _match_cached_gpus(cached_gpus: Sequence[CachedGpu], inventory: Inventory) -> dict[str, CachedGpu]:
    """Return `cached_gpus` by current address. A record that may be another board's has no serial number."""
    present = sorted(
        (gpu for gpu in cached_gpus if gpu.state != "missing"), key=lambda gpu: gpu.record.address
    )
    # A missing GPU's address may go to its replacement, or to another GPU.
    missing = (
        gpu._replace(record=remove_serials(gpu.record)) for gpu in cached_gpus if gpu.state == "missing"
    )
    by_address = {gpu.record.address: gpu for gpu in (*missing, *present)}
    # A reboot can renumber the bus, but keeps its order.
    for device_id in {gpu.device_id for gpu in inventory.gpus}:
        previous = [gpu for gpu in present if gpu.record.device_id == device_id]
        addresses = sorted(gpu.address for gpu in inventory.gpus if gpu.device_id == device_id)
        if len(previous) != len(addresses):
            continue
        for gpu, address in zip(previous, addresses, strict=True):
            if gpu.record.address != address:
                moved = remove_serials(gpu.record).model_copy(update={"address": address})
                by_address[address] = gpu._replace(record=moved)
    return by_address


def _fill_unreadable_fields(gpu: Gpu, previous: Gpu) -> Gpu:
    """Take unknown ids from `previous`, and unknown feature versions too if the firmware is the same."""
    known = {(item.block, item.version): item for item in previous.firmware}
    firmware = tuple(
        known.get((item.block, item.version), item) if item.feature is None else item for item in gpu.firmware
    )
    has_ids = gpu.serial_number or gpu.unique_id
    ids = {} if has_ids else {"serial_number": previous.serial_number, "unique_id": previous.unique_id}
    return gpu.model_copy(update={"firmware": firmware, **ids})
