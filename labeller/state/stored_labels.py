"""Labels in their stored form, which names each prefix once."""

import re
from collections.abc import Mapping
from typing import Literal

from labeller.labels.definitions import get_kind
from labeller.labels.plan import DesiredLabels
from labeller.labels.render import Labels
from labeller.state.stored import StoredModel

Prefix = Literal["amd.com/gpu.", "beta.amd.com/gpu."]
# By prefix, then by the rest of the key.
StoredLabels = dict[Prefix, dict[str, str]]

_LABEL_TEXT = re.compile(r"([A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?)?")


class ObservedLabels(StoredModel):
    """The stored form of `DesiredLabels`: what a labeller that writes no label would write."""

    labels: StoredLabels
    excluded: tuple[str, ...] = ()
    zero: tuple[str, ...] = ()

    @classmethod
    def from_desired(cls, desired: DesiredLabels) -> "ObservedLabels":
        """Return the stored form of `desired`."""
        excluded, zero = tuple(sorted(desired.excluded)), tuple(sorted(desired.zero))
        return cls(labels=group_by_prefix(desired.labels), excluded=excluded, zero=zero)

    def to_desired(self) -> DesiredLabels:
        """Return the labels, without any that is invalid or of no known kind."""
        zero = frozenset(filter(get_kind, self.zero))
        return DesiredLabels(flatten_labels(self.labels), frozenset(self.excluded), zero)


def group_by_prefix(labels: Mapping[str, str]) -> StoredLabels:
    """Return the stored form of `labels`, which must all be of known kinds."""
    stored: StoredLabels = {}
    for key, value in sorted(labels.items()):
        prefix: Prefix = "beta.amd.com/gpu." if key.startswith("beta.") else "amd.com/gpu."
        stored.setdefault(prefix, {})[key.removeprefix(prefix)] = value
    return stored


def flatten_labels(stored: StoredLabels) -> Labels:
    """Return the labels in `stored` that are valid and of known kinds, which may be written to a Node."""
    labels = {prefix + name: value for prefix, values in stored.items() for name, value in values.items()}
    return {
        key: value
        for key, value in labels.items()
        if get_kind(key) and _LABEL_TEXT.fullmatch(key.partition("/")[2]) and _LABEL_TEXT.fullmatch(value)
    }
