"""Plans the patch from the current labels to the desired ones. It does no I/O."""

import re
from collections.abc import Callable, Mapping, Set
from typing import NamedTuple

from labeller.labels.definitions import PREFIX, get_kind
from labeller.labels.render import Labels

HEALTHY, FAULT, EXPECTED_COUNT = (PREFIX + name for name in ("healthy", "fault", "expected-count"))
# Capacity labels. A value above the discovered one is overwritten, even if another manager set it.
_CAPACITY_KEYS = frozenset(PREFIX + name for name in ("count", "physical-count", "memory", "memory-gib"))
# CurrentMetadata and Patch both have these.
_ANNOTATION_FIELDS = ("owned", "annotation", "history", "acknowledged")


class CurrentMetadata(NamedTuple):
    """The labels and annotations that a Node, or a feature file, has now."""

    labels: Mapping[str, str]
    # The keys that the `owned` annotation lists.
    owned: frozenset[str] = frozenset()
    # The text of the inventory annotation; empty where there is none.
    annotation: str = ""
    # The keys whose values this program set, according to managedFields.
    written: frozenset[str] = frozenset()
    # The text of the other two annotations.
    history: str = ""
    acknowledged: str = ""


class DesiredLabels(NamedTuple):
    """The labels that a Node should have: the last arguments of `plan_patch`."""

    labels: Mapping[str, str]
    excluded: frozenset[str] = frozenset()
    zero: frozenset[str] = frozenset()


class Patch(NamedTuple):
    """The changes that one write makes."""

    # None removes a key.
    labels: dict[str, str | None]
    # The `owned` annotation's new list, or None where it stays as it is.
    owned: frozenset[str] | None = None
    # Desired keys that another manager has set to a different value, which is left as it is.
    conflicts: frozenset[str] = frozenset()
    # Each annotation's new text: empty to remove it, or None where it stays as it is.
    annotation: str | None = None
    history: str | None = None
    acknowledged: str | None = None

    @property
    def is_empty(self) -> bool:
        """Whether there is nothing to write."""
        return not self.labels and all(getattr(self, name) is None for name in _ANNOTATION_FIELDS)

    def is_in(self, current: CurrentMetadata) -> bool:
        """Return whether `current` has all the changes of this patch."""
        has_labels = all(current.labels.get(key) == value for key, value in self.labels.items())
        return has_labels and all(
            getattr(self, name) in (None, getattr(current, name)) for name in _ANNOTATION_FIELDS
        )

    def with_annotations(self, current: CurrentMetadata, annotation: str, history: str) -> "Patch":
        """Return this patch with the changes, if any, from `current` to `annotation` and `history`."""
        return self._replace(
            annotation=None if annotation == current.annotation else annotation,
            history=None if history == current.history else history,
        )


class WriteResult(NamedTuple):
    """A patch that was applied, and the metadata that it was applied to."""

    before: CurrentMetadata
    patch: Patch


# Called again if a write finds that the metadata has changed.
Planner = Callable[[CurrentMetadata], Patch]


def apply_merge_patch(current: Mapping[str, str], changes: Mapping[str, str | None]) -> Labels:
    """Return `current` with `changes` applied, in which None removes a key."""
    return {key: value for key, value in {**current, **changes}.items() if value is not None}


def parse_count(value: str | None) -> int | None:
    """Return the label value `value` as a non-negative integer, or None if it isn't one."""
    return int(value) if value and re.fullmatch(r"[0-9]{1,18}", value) else None


def parse_counters(labels: Mapping[str, str], key_prefix: str) -> dict[str, int]:
    """Return the positive counts in `labels` whose keys start with `key_prefix`, by the rest of the key."""
    return {
        key.removeprefix(key_prefix): count
        for key, value in labels.items()
        if key.startswith(key_prefix) and (count := parse_count(value))
    }


def get_owned_labels(current: CurrentMetadata) -> Labels:
    """Return the labels of `current` that this program may change."""
    return {
        key: value
        for key, value in current.labels.items()
        if (kind := get_kind(key)) and (not kind.tracked or key in current.owned or key in current.written)
    }


def plan_patch(
    current: CurrentMetadata,
    desired: Mapping[str, str],
    excluded: Set[str] = frozenset(),
    zero: Set[str] = frozenset(),
) -> Patch:
    """Return the patch that gives `current` the `desired` labels, and removes the other owned ones.

    The kinds in `excluded` are left alone. `zero` has the capacity keys whose value is known to be zero.
    """

    def is_excluded(key: str) -> bool:
        return (kind := get_kind(key)) is not None and kind.name in excluded

    desired_labels = {key: value for key, value in desired.items() if not is_excluded(key)}
    discovered = dict.fromkeys(zero, "0") | desired_labels
    owned_keys = get_owned_labels(current).keys() | {
        key for key in discovered if _should_overwrite(key, current.labels.get(key), discovered[key])
    }
    conflicts = frozenset(
        key
        for key, value in desired_labels.items()
        if key not in owned_keys and current.labels.get(key, value) != value
    )
    changes: dict[str, str | None] = {
        key: None for key in owned_keys if key not in desired_labels and not is_excluded(key)
    }
    changes |= {
        key: desired_labels[key]
        for key in desired_labels.keys() - conflicts
        if current.labels.get(key) != desired_labels[key]
    }

    owned = frozenset(
        key for key in desired_labels.keys() - conflicts if (kind := get_kind(key)) and kind.tracked
    )
    owned |= frozenset(filter(is_excluded, current.owned & current.labels.keys()))
    return Patch(dict(sorted(changes.items())), None if owned == current.owned else owned, conflicts)


def _should_overwrite(key: str, value: str | None, discovered_value: str) -> bool:
    """Return whether to replace a `value` that another manager set, such as an autoscaler's template.

    That is so for healthy=true, any numeric expected-count, and a capacity above `discovered_value`.
    """
    if key == HEALTHY:
        return value == "true"
    if (amount := parse_count(value)) is None:
        return False
    return key == EXPECTED_COUNT or (key in _CAPACITY_KEYS and amount > (parse_count(discovered_value) or 0))
