"""Plans the patch that gives a Node or a feature file its desired labels and annotation. It does no I/O."""

from labeller.labels.plan import EXPECTED_COUNT, CurrentMetadata, Patch, plan_patch
from labeller.state.annotation import encode_state, is_from_observer
from labeller.state.desired import DesiredState
from labeller.state.history_annotation import encode_history
from labeller.state.stored_labels import ObservedLabels


def plan_metadata(desired: DesiredState, current: CurrentMetadata, *, observe: bool) -> Patch:
    """Return the patch from `current` to `desired`. With `observe`, labels go only into the annotation."""
    state, labels = desired.stored_state, desired.labels
    if desired.inventory is None and not state.has_had_gpus:
        return Patch({})
    writes_labels = not (observe or desired.is_deferred)
    # --prune takes a Node's classic labels for this program's, unless the annotation is an observer's.
    is_observer = observe or (
        desired.is_deferred and not current.owned and is_from_observer(current.annotation) is not False
    )
    writes_count = (
        writes_labels and EXPECTED_COUNT in labels.labels and "expected-count" not in labels.excluded
    )
    stored = state.copy_with(
        observed=(state.observed or ObservedLabels.from_desired(labels)) if is_observer else None,
        label_count=None if writes_count or state.label_count == state.expected_count else state.label_count,
    )
    patch = plan_patch(current, *labels) if writes_labels else Patch({})
    history = encode_history(state.history) or state.newer_history
    return patch.with_annotations(current, encode_state(stored), history)
