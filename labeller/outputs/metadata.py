"""What the Node's and the feature file's outputs share: planning, rate limiting and logging of writes."""

import contextlib
import math
from abc import ABC, abstractmethod
from typing import Generic, TypeVar

from labeller.errors import LabellerError
from labeller.labels.plan import CurrentMetadata, Patch, Planner, WriteResult
from labeller.logs import log
from labeller.monitoring.status import Status
from labeller.outputs.base import DesiredStateGetter, MetadataSource, OutOfSync, Output
from labeller.outputs.gpu_operator import (
    OPERATOR_ADVICE,
    OPERATOR_DELAY_SECONDS,
    OperatorConflict,
    is_operator_removal,
)
from labeller.outputs.metadata_plan import plan_metadata
from labeller.outputs.prune_plan import plan_prune
from labeller.outputs.rate_limiter import RepairLimiter
from labeller.state.annotation import UnreadableAnnotationError, decode_state
from labeller.state.desired import DesiredState

Source = TypeVar("Source", bound=MetadataSource)

# Two releases on one Node differ in these fields of the annotation. So that they don't keep reverting each
# other, a write that changes nothing else is made at most once in this interval.
_WRITER_FIELDS = {"pod_account", "keeps_condition"}
_CLAIM_INTERVAL_SECONDS = 1800.0


class MetadataOutput(Output, ABC, Generic[Source]):
    """Writes the labels and annotations that `source` caches, and counts the writes in `status`.

    `prune_planner` plans what `prune` removes.
    """

    def __init__(self, source: Source, status: Status, *, prune_planner: Planner = plan_prune) -> None:
        self._source, self._status, self._prune_planner = source, status, prune_planner

    @abstractmethod
    def write(self, planner: Planner) -> WriteResult:
        """Apply the patch that `planner` returns for the newest metadata. Raises LabellerError."""

    def plan(self, desired: DesiredState, current: CurrentMetadata) -> Patch:
        """Return the patch from `current` to `desired`."""
        return plan_metadata(desired, current, observe=False)

    def renew_labels(self) -> None:
        """Keep the labels, which are in sync, from expiring. Raises LabellerError."""

    def find_conflicting_managers(self, patch: Patch) -> str:
        """Return who may have reverted the labels that `patch` restores."""
        return "another program"

    def record_write(self, result: WriteResult) -> None:
        """Count and log the successful write of `result`."""
        self._limiter.record_write(self._status.clock())
        self._status.writes += not result.patch.is_empty
        _log_write(self._source.name, result)

    def start(self, get_desired: DesiredStateGetter) -> None:
        self._get_desired = get_desired
        self._limiter, self._operator = RepairLimiter(self._status.clock()), OperatorConflict()
        # The goal when last in sync. A write for the same goal is a repair.
        self._synced_goal: object = None
        self._claim_deadline = -math.inf

    def reconcile(self, desired: DesiredState) -> OutOfSync | None:
        current = self._source.current
        assert current is not None
        patch, is_repair = self._plan(current), _get_goal(desired) == self._synced_goal
        if is_repair and self._limiter.deadline is None and not patch.is_empty:
            self._schedule_repair(desired, current, patch)
            patch = self._plan(current)
        self._report_conflicts(desired, current, patch)
        if patch.is_empty or not is_repair:
            self._limiter.deadline = None
        elif self._status.clock() < (self._limiter.deadline or 0):
            return OutOfSync("the labels keep being reverted", self._limiter.deadline)
        try:
            if patch.is_empty:
                self.renew_labels()
            else:
                self._write_with_fallback(patch, is_repair)
        except LabellerError:
            self._status.errors += 1
            raise
        if (latest := self._source.current) and latest is not current:
            # Another client may have changed a label meanwhile. The write's watch event triggers the repair.
            desired, patch = self._get_desired(latest), self._plan(latest)
            self._report_conflicts(desired, latest, patch)
        self._synced_goal = _get_goal(desired)
        if (now := self._status.clock()) >= self._claim_deadline:
            self._claim_deadline = now + _CLAIM_INTERVAL_SECONDS
        return None if patch.is_empty else OutOfSync("the labels keep being reverted")

    def is_in_sync(self) -> bool:
        return self._source.current is not None and self._plan(self._source.current).is_empty

    def prune(self) -> None:
        _log_write(self._source.name, result := self.write(self._prune_planner))
        if result.before.acknowledged:
            try:
                self.write(lambda _: Patch({}, acknowledged=""))
            except LabellerError as error:
                if error.transient:
                    raise
                log.warning(
                    "leaving the acknowledgement of %s, which only an admin can remove", self._source.name
                )

    def _plan(self, current: CurrentMetadata) -> Patch:
        desired = self._get_desired(current)
        patch = self.plan(_replace_state(desired, pod_account=self._source.get_pod_account()), current)
        if patch.annotation and self._status.clock() < self._claim_deadline:
            with contextlib.suppress(UnreadableAnnotationError):
                writer = decode_state(current.annotation).model_dump(include=_WRITER_FIELDS)
                if (shared_patch := self.plan(_replace_state(desired, **writer), current)).is_empty:
                    patch = shared_patch
        return self._operator.omit_suspended_labels(patch, current, desired.labels.labels)

    def _report_conflicts(self, desired: DesiredState, current: CurrentMetadata, patch: Patch) -> None:
        for key in sorted((patch.conflicts - self._status.conflicts) & current.labels.keys()):
            value, desired_value = current.labels[key], desired.labels.labels[key]
            log.warning("leaving %s=%s as someone set it; it would be %s", key, value, desired_value)
        self._status.conflicts = patch.conflicts

    def _schedule_repair(self, desired: DesiredState, current: CurrentMetadata, patch: Patch) -> None:
        now, was_throttling = self._status.clock(), self._limiter.is_throttling
        by_operator = is_operator_removal(current, desired.labels.labels, patch)
        self._limiter.schedule_repair(now, OPERATOR_DELAY_SECONDS if by_operator else 0)
        if by_operator and self._operator.record_removal(current, now):
            log.warning("%s", OPERATOR_ADVICE)
        elif self._limiter.is_throttling and not was_throttling:
            name = self.find_conflicting_managers(patch)
            log.warning("slowing repairs, which keep being reverted, probably by %s", name)

    def _write_with_fallback(self, patch: Patch, is_repair: bool) -> None:
        try:
            self._write_and_verify(self._plan, is_repair)
        except LabellerError as error:
            if error.transient:
                raise
            # An admission policy or the size limit may reject only an annotation.
            if patch.history is not None and (patch.labels or patch.annotation is not None):
                with contextlib.suppress(LabellerError):
                    self._write_and_verify(
                        lambda latest: self._plan(latest)._replace(history=None), is_repair
                    )
                    patch = Patch({})
            if patch.labels:
                self._write_and_verify(
                    lambda latest: self._plan(latest)._replace(annotation=None, history=None), is_repair
                )
            raise

    def _write_and_verify(self, planner: Planner, is_repair: bool) -> None:
        result, source = self.write(planner), self._source
        if source.current and not result.patch.is_in(source.current):
            raise LabellerError(f"{source.name} accepted the patch but lacks it; look for a mutating webhook")
        self.record_write(result)
        self._status.repairs += is_repair and not result.patch.is_empty


def _replace_state(desired: DesiredState, **fields: object) -> DesiredState:
    return desired._replace(state=desired.state.copy_with(**fields))


def _get_goal(desired: DesiredState) -> object:
    return desired.labels.labels, desired.stored_state.copy_with(label_count=None)


def _log_write(name: str, result: WriteResult) -> None:
    """Log each label's old and new value in one line. An update of only the stored state isn't logged."""
    before, patch = result
    if patch.is_empty or (not patch.labels and before.annotation and (patch.annotation or patch.history)):
        return
    changes = {key: {"old": before.labels.get(key), "new": new} for key, new in patch.labels.items()}
    parts = [f"{key}: {' -> '.join(map(_format_value, change.values()))}" for key, change in changes.items()]
    summary = ", ".join(parts) or "no label, only its annotations"
    log.info("updated %s: %s", name, summary, extra={"fields": {"changes": changes}})


def _format_value(value: str | None) -> str:
    return "(none)" if value is None else value or '""'
