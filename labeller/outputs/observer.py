"""Writes the labels only into the annotation, which it leaves to a running labeller on the same Node."""

import math

from labeller.labels.plan import CurrentMetadata, Patch, WriteResult
from labeller.outputs.base import DesiredStateGetter, OutOfSync
from labeller.outputs.metadata import MetadataOutput, Source
from labeller.outputs.metadata_plan import plan_metadata
from labeller.state.annotation import decode_state, is_from_observer
from labeller.state.desired import DesiredState
from labeller.state.node_state import NodeState

# How long a running labeller may take to report a change that the observer has seen.
_REPORT_DELAY_SECONDS = 8.0
_TAKEOVER_INTERVAL_SECONDS = 1800.0


class Observer(MetadataOutput[Source]):
    """A mixin for a MetadataOutput.

    A running labeller restores its annotation at once, so overwriting it tests whether that labeller is gone.
    The observer does so at its start, when the annotation stays outdated, and at long intervals.
    """

    def start(self, get_desired: DesiredStateGetter) -> None:
        super().start(get_desired)
        self._written_at = self._takeover_deadline = -math.inf
        self._written_summary: object = None

    def reconcile(self, desired: DesiredState) -> OutOfSync | None:
        now = self._status.clock()
        if self._is_annotation_outdated(desired.state):
            self._takeover_deadline = min(self._takeover_deadline, now + _REPORT_DELAY_SECONDS)
            if now < self._takeover_deadline:
                return OutOfSync("waiting for the other labeller to report a change", self._takeover_deadline)
        else:
            self._takeover_deadline = self._written_at + _TAKEOVER_INTERVAL_SECONDS
        return super().reconcile(desired)

    def plan(self, desired: DesiredState, current: CurrentMetadata) -> Patch:
        if self._status.clock() < self._takeover_deadline and is_from_observer(current.annotation) is False:
            return Patch({})
        return plan_metadata(desired, current, observe=True)

    def record_write(self, result: WriteResult) -> None:
        super().record_write(result)
        self._written_at = self._status.clock()
        self._written_summary = _summarize_state(self._get_desired(result.before).state)
        self._takeover_deadline = self._written_at + _TAKEOVER_INTERVAL_SECONDS

    def _is_annotation_outdated(self, observed: NodeState) -> bool:
        """Different options can make the two states differ permanently, so each difference counts once."""
        assert self._source.current is not None
        if is_from_observer(annotation := self._source.current.annotation) is not False:
            return False
        return _summarize_state(observed) not in (
            _summarize_state(decode_state(annotation)),
            self._written_summary,
        )


def _summarize_state(state: NodeState) -> object:
    findings = {(fault.code, fault.gpus) for fault in state.findings}
    gpus = {(gpu.address, gpu.state, state.layouts[gpu.layout].device_count) for gpu in state.gpus}
    return state.healthy, findings, gpus, state.drivers
