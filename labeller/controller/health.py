"""Runs the checks on an observation, and updates the baseline, the faults and the history. It does no I/O."""

from collections.abc import Sequence
from typing import NamedTuple

import gpuinfo
from gpuinfo import Baseline, Diagnosis, FindingCode, Inventory, ProblemCode, Vitals
from labeller.controller.config import Config
from labeller.controller.observation import Observation
from labeller.labels.definitions import ACKNOWLEDGED_ANNOTATION
from labeller.state.faults import dismiss_faults, update_faults
from labeller.state.gpu_cache import CachedGpu
from labeller.state.history import History, list_counted_episodes, update_history
from labeller.state.history_annotation import parse_acknowledgement
from labeller.state.node_state import NodeState


class HealthResult(NamedTuple):
    """The result of `update_health`."""

    state: NodeState
    # There is no health status yet, and an error is waiting for the fault delay.
    is_withheld: bool = False


def apply_acknowledgement(state: NodeState, text: str, now: float) -> tuple[NodeState, str | None]:
    """Return `state` after the acknowledgement `text`, and an error message if that isn't a time.

    A new one ends recurring-fault, and accepts the loss of anything in the baseline.
    """
    history = state.history
    if not text:
        is_obsolete = history.acknowledged is not None and not history.gpus
        return state.copy_with(history=History(version=1, node=history.node)) if is_obsolete else state, None
    try:
        time = parse_acknowledgement(text)
    except ValueError:
        return (
            state,
            f"ignoring {ACKNOWLEDGED_ANNOTATION}={text[:40]!r}: use a time like 2027-01-31T12:00:00Z",
        )
    if time == history.acknowledged:
        return state, None
    covered_until = max(min(time, int(now)), history.acknowledged_until or 0)
    history = history.copy_with(acknowledged=time, acknowledged_until=covered_until)
    faults = dismiss_faults(state, {FindingCode.RECURRING_FAULT})
    return state.copy_with(**dict(faults), history=history, baseline=Baseline()), None


def update_health(
    state: NodeState,
    inventory: Inventory,
    gpus: Sequence[CachedGpu],
    observation: Observation,
    config: Config,
    now: float,
    *,
    awaits_checks: bool,
) -> HealthResult:
    """Return `state` with its baseline, faults and history updated for `inventory`, whose cache is `gpus`."""
    hardware = observation.hardware
    vitals = hardware.vitals or Vitals()
    missing_gpus = [gpu.record for gpu in gpus if gpu.state == "missing"]
    baseline = state.baseline
    if hardware.inventory is not None:
        baseline = baseline.update(inventory, vitals, [gpu.address for gpu in missing_gpus])
    previous_faults = dismiss_faults(state, config.ignore)

    def diagnose(history: History) -> Diagnosis:
        return gpuinfo.judge(
            inventory.model_copy(update={"problems": inventory.problems + hardware.bus_problems}),
            vitals,
            expect_gpus=state.expected_count,
            known_gpus=missing_gpus,
            baseline=baseline,
            episodes=list_counted_episodes(history, gpus),
            ignore=config.ignore,
        )

    history, busy_addresses = state.history, _find_busy_addresses(inventory, vitals)
    # A new episode can be the one that makes a recurring-fault, so the checks then run once more.
    for _ in range(2):
        diagnosis, diagnosed_history = diagnose(history), history
        faults = update_faults(
            previous_faults,
            diagnosis,
            now,
            delay_seconds=config.fault_delay,
            busy_addresses=busy_addresses,
            awaits_checks=awaits_checks,
            is_first_start=not observation.initial_metadata.annotation,
        )
        history = update_history(
            state.history, faults, gpus, now, busy_addresses=busy_addresses, is_checked=hardware.is_checked
        )
        if history == diagnosed_history:
            break
    updated = state.copy_with(**dict(faults), baseline=baseline, history=history)
    return HealthResult(updated, is_withheld=faults.healthy is None and not diagnosis.healthy)


def _find_busy_addresses(inventory: Inventory, vitals: Vitals) -> set[str]:
    """Return the GPUs that are in a reset, a partition switch or a driver reload."""
    problems = (problem for problem in inventory.problems if problem.code != ProblemCode.GPU_UNREACHABLE)
    unsettled = {problem.gpu for problem in problems if problem.passing and problem.gpu}
    return unsettled | {gpu.address for gpu in vitals.gpus if gpu.is_resetting}
