"""Plans the patch that removes this program's labels and annotations. It does no I/O."""

from collections.abc import Set

from labeller.labels.definitions import KINDS, KeyFormat, get_kind
from labeller.labels.gpu_selection import CONTAINER
from labeller.labels.plan import CurrentMetadata, Patch, get_owned_labels, plan_patch
from labeller.state.annotation import is_from_observer


def has_annotations(current: CurrentMetadata) -> bool:
    """Return whether this program wrote to `current`. The Go labeller writes labels, but no annotation."""
    return bool(current.owned or current.annotation or current.history or current.acknowledged)


def plan_prune(
    current: CurrentMetadata, excluded: Set[str] = frozenset(), classic_to_keep: Set[str] = frozenset()
) -> Patch:
    """Return the patch that prunes `current`, except for the `excluded` kinds.

    Of the kinds in `classic_to_keep`, the labels that the Go labeller also writes stay.
    """
    kinds = KINDS.keys() if _is_only_observed(current) else classic_to_keep
    kept = {key: value for key, value in get_owned_labels(current).items() if _should_keep(key, value, kinds)}
    patch = plan_patch(current, kept, excluded)
    # The Go labeller's `mode` stays, but leaves the `owned` annotation.
    owned = (current.owned if patch.owned is None else patch.owned) - kept.keys()
    return patch._replace(owned=None if owned == current.owned else owned).with_annotations(current, "", "")


def _should_keep(key: str, value: str, kinds: Set[str]) -> bool:
    kind = get_kind(key)
    if kind is None or not kinds:
        return False
    if kind.name == "mode":  # only the Go labeller's branch for passthrough writes it
        return value != CONTAINER or (kind.name in kinds and kinds != KINDS.keys())
    is_own_counter = kind.form == KeyFormat.SINGLE_OR_COUNTERS and key not in kind.keys
    return kind.name in kinds and not kind.tracked and not is_own_counter


def _is_only_observed(current: CurrentMetadata) -> bool:
    """If so, the classic labels are another labeller's. An unreadable annotation may be an observer's."""
    observed = is_from_observer(current.annotation)
    return has_annotations(current) and not current.owned if observed is None else observed
