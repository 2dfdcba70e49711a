"""Computes a Node's labels and next state from its previous state and an observation. It does no I/O."""

import math

from gpuinfo import FindingCode, Inventory, ProblemCode
from labeller.controller.config import Config
from labeller.controller.gpu_filter import FilteredGpus, filter_gpus
from labeller.controller.health import HealthResult, apply_acknowledgement, update_health
from labeller.controller.observation import Observation
from labeller.labels.gpu_selection import HealthLabels, remove_gpus
from labeller.labels.plan import (
    EXPECTED_COUNT,
    FAULT,
    HEALTHY,
    CurrentMetadata,
    DesiredLabels,
    get_owned_labels,
    parse_count,
)
from labeller.labels.render import Labels, LabelSelection, find_zero_keys, render_labels
from labeller.retry import find_earliest
from labeller.state import existing_labels
from labeller.state.desired import DesiredState
from labeller.state.expected_count import ExpectedCount, find_missing_gpus, update_expected_count
from labeller.state.faults import FaultTable, dismiss_faults, find_next_transition
from labeller.state.gpu_cache import build_gpu_cache
from labeller.state.grace_period import GraceResult, apply_grace_period
from labeller.state.history import find_next_expiry
from labeller.state.node_state import NodeState
from labeller.state.stored import MAX_GPU_COUNT, truncate_time
from labeller.state.stored_labels import ObservedLabels, flatten_labels


def compute_desired_state(
    state: NodeState, observation: Observation, config: Config, now: float
) -> DesiredState:
    """Return what the Node should have at the time `now`. Its `state` is the one to pass to the next call."""
    now = truncate_time(now)
    hardware, metadata = observation.hardware, observation.metadata
    if hardware.inventory is None:
        return _keep_initial_labels(state, observation, config, now)

    # 1. Leave out the GPUs and serial numbers that the options exclude.
    filtered = filter_gpus(hardware.inventory, state, config)
    inventory, old_labels = filtered.inventory, flatten_labels(state.inherited)

    # 2. Substitute the last known good record of each unsettled GPU.
    grace = apply_grace_period(
        filtered.cached_gpus,
        state.drivers,
        inventory,
        now,
        # No label is removed while the bus can't be listed.
        math.inf if hardware.bus_problem else config.grace,
        can_reuse_labels=existing_labels.can_reuse_labels(old_labels, inventory, config.selection),
    )
    # An unreachable GPU is held like any other, but defers no write: it won't settle.
    held_for = tuple(problem for problem in grace.problems if problem.code != ProblemCode.GPU_UNREACHABLE)
    is_deferred = config.defer_during_grace and bool(held_for)

    # 3. Update the expected count, and with it the GPUs that are missing.
    expected = _update_expected_count(state, filtered, metadata, config)
    gpus = grace.gpus + find_missing_gpus(filtered.cached_gpus, grace.gpus, expected.expected_count)
    if expected.expected_count < filtered.expected.expected_count:
        # If a GPU is still missing, step 4 reports that again immediately.
        state = state.copy_with(**dict(dismiss_faults(state, {FindingCode.GPU_MISSING})))
    state = state.copy_with(**dict(expected), observed=None)

    # 4. Run the checks, debounce their findings, and record the hardware errors.
    checks_deadline = hardware.last_read_at + config.checks_timeout
    awaits_checks = state.healthy is None and not hardware.is_checked and now < checks_deadline
    has_had_gpus = bool(gpus or expected.expected_count)
    state, input_error = apply_acknowledgement(state, metadata.acknowledged, now)
    result = HealthResult(state if has_had_gpus else state.copy_with(**dict(FaultTable())))
    if has_had_gpus and not is_deferred:
        result = update_health(state, inventory, gpus, observation, config, now, awaits_checks=awaits_checks)
    state = result.state

    # 5. A GPU that keeps leaving the bus stays missing, or each return would change the labels.
    if flapping := _find_flapping_missing_gpus(state):
        present_gpus = [gpu for gpu in grace.gpus if gpu.record.address not in flapping]
        grace = grace._replace(
            gpus=present_gpus, effective_inventory=remove_gpus(grace.effective_inventory, flapping)
        )
        gpus = present_gpus + find_missing_gpus(filtered.cached_gpus, present_gpus, expected.expected_count)

    # 6. Render the labels.
    health = _get_health_labels(result, metadata) if has_had_gpus else HealthLabels()
    labels, kept_labels = _render_desired_labels(grace, state, health, old_labels, config.selection)
    return DesiredState(
        labels,
        state.copy_with(**dict(build_gpu_cache(gpus, grace.effective_inventory.drivers, kept_labels))),
        inventory,
        held_for=hardware.bus_problems + held_for,
        deadline=find_earliest(
            grace.deadline,
            find_next_transition(state, now, config.fault_delay),
            find_next_expiry(state.history, now),
            checks_deadline if awaits_checks else None,
        ),
        awaits_checks=awaits_checks,
        is_deferred=is_deferred,
        is_withheld=result.is_withheld,
        input_error=input_error,
    )


def _keep_initial_labels(
    state: NodeState, observation: Observation, config: Config, now: float
) -> DesiredState:
    """The bus hasn't been listed since the start, so only the health labels change."""
    labels, result = existing_labels.get_hardware_labels(observation.initial_metadata), HealthResult(state)
    if state.has_had_gpus:
        # The bus problem makes `judge` skip gpu-missing.
        result = update_health(
            state, Inventory(), state.unpack_gpus(), observation, config, now, awaits_checks=True
        )
        labels |= render_labels(
            Inventory(), config.selection, _get_health_labels(result, observation.metadata)
        )
    # An edit of expected-count can only be judged against a reading, and must stay until then.
    desired = DesiredLabels(labels, config.selection.excluded | {"expected-count"})
    # An observer goes on publishing the labels that it had computed from its last reading.
    state = result.state.copy_with(observed=state.observed or ObservedLabels.from_desired(desired))
    deadline = find_next_transition(state, now, config.fault_delay)
    return DesiredState(
        desired, state, None, observation.hardware.bus_problems, deadline, is_withheld=result.is_withheld
    )


def _update_expected_count(
    state: NodeState, filtered: FilteredGpus, metadata: CurrentMetadata, config: Config
) -> ExpectedCount:
    previous, label_excess = filtered.expected, 0
    label_value, owned_labels = parse_count(metadata.labels.get(EXPECTED_COUNT)), get_owned_labels(metadata)
    if not state.gpus and EXPECTED_COUNT in owned_labels:
        # With an empty cache, only the Node's labels show that its expected-count includes a skipped GPU.
        label_excess = existing_labels.count_labelled_gpus(owned_labels, filtered.skipped_gpus)
    if not state.has_had_gpus and label_value is None:
        old_labels, gpus = flatten_labels(state.inherited), filtered.inventory.gpus
        count = existing_labels.get_physical_count(old_labels, gpus, filtered.skipped_gpus)
        previous = previous.copy_with(expected_count=count)
    return update_expected_count(
        previous,
        len(filtered.inventory.gpus),
        label_value=label_value if (label_value or 0) <= MAX_GPU_COUNT else None,
        label_excess=label_excess,
        fixed_count=config.expect_gpus,
    )


def _find_flapping_missing_gpus(faults: FaultTable) -> set[str]:
    missing = (fault for fault in faults.findings if fault.code == FindingCode.GPU_MISSING)
    return {address for fault in missing for _, address in faults.list_flapping_keys(fault) if address}


def _get_health_labels(result: HealthResult, metadata: CurrentMetadata) -> HealthLabels:
    state = result.state
    if state.healthy is not None:
        return HealthLabels(
            state.healthy, state.first_error.code if state.first_error else None, state.expected_count
        )
    # Until there is a health status, the one that this program wrote last stays, unless it is now in doubt.
    owned_labels = get_owned_labels(metadata)
    healthy = {"true": None if result.is_withheld else True, "false": False}.get(
        owned_labels.get(HEALTHY, "")
    )
    return HealthLabels(healthy, owned_labels.get(FAULT) if healthy is False else None, state.expected_count)


def _render_desired_labels(
    grace: GraceResult,
    faults: FaultTable,
    health: HealthLabels,
    old_labels: Labels,
    selection: LabelSelection,
) -> tuple[DesiredLabels, Labels]:
    """Also returns those of `old_labels`, the labels from before the first start, that are still needed."""
    # An unreachable GPU counts in no label. During the fault delay it does only if its grace period keeps it.
    code = FindingCode.GPU_UNREACHABLE
    states = {gpu.record.address: gpu.state for gpu in grace.gpus}
    unreachable = {address for fault in faults.findings if fault.code == code for address in fault.gpus}
    pending = {fault.subject for fault in faults.pending if fault.code == code}
    unreachable |= {address for address in states if address in pending and states[address] == "unsettled"}

    inventory = remove_gpus(grace.effective_inventory, unreachable)
    labels = render_labels(inventory, selection, health)
    if any(state == "inherited" and address not in unreachable for address, state in states.items()):
        return DesiredLabels(
            existing_labels.reuse_labels(old_labels, labels, selection), selection.excluded
        ), old_labels
    features = existing_labels.reuse_feature_labels(old_labels, labels)
    may_need_firmware = features or not {"held", "unsettled"}.isdisjoint(states.values())
    desired = DesiredLabels(labels | features, selection.excluded, find_zero_keys(inventory, selection))
    return desired, existing_labels.get_firmware_labels(old_labels) if may_need_firmware else {}
