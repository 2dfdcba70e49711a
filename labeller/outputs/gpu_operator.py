"""Recognizes the removal of labels by AMD's GPU Operator, and stops restoring them. It does no I/O."""

import math
from collections.abc import Mapping

from labeller.labels.definitions import BETA_PREFIX, OPERATOR_NFD_KEYS, PREFIX
from labeller.labels.plan import CurrentMetadata, Patch

# The operator also removes the labels just after it deletes the DaemonSet, while this pod still runs.
OPERATOR_DELAY_SECONDS = 10.0
OPERATOR_ADVICE = (
    "omitting the classic labels, since AMD's GPU Operator keeps removing them. It does that on each Node "
    "that its DeviceConfig selects, unless enableNodeLabeller is true and the Node has the label "
    "feature.node.kubernetes.io/amd-gpu=true. Add that label to this Node, or set enableNodeLabeller and "
    "restart this pod; see docs/install.md"
)
_MAX_REPAIR_COUNT = 2
# A removal that comes later than this after the last one is counted as the first.
_RESET_INTERVAL_SECONDS = 600.0
_KINDS = "firmware family driver-version driver-src-version device-id product-name vram simd-count cu-count"


class OperatorConflict:
    """Counts the operator's removals, and suspends the labels that it keeps removing."""

    def __init__(self) -> None:
        self._removal_count, self._removed_at = 0, -math.inf
        # While they are suspended, the Node's values of OPERATOR_NFD_KEYS.
        self._nfd_labels: Mapping[str, str] | None = None

    def record_removal(self, current: CurrentMetadata, now: float) -> bool:
        """Record that `current` lacks the labels at the time `now`, and return whether that suspends them."""
        if self._nfd_labels is not None:
            # The NFD labels have changed, so try once more.
            self._nfd_labels, self._removal_count, self._removed_at = None, _MAX_REPAIR_COUNT, now
            return False
        is_repeated = now - self._removed_at < _RESET_INTERVAL_SECONDS
        self._removal_count, self._removed_at = self._removal_count + 1 if is_repeated else 1, now
        if self._removal_count > _MAX_REPAIR_COUNT:
            self._nfd_labels = _get_nfd_labels(current)
        return self._nfd_labels is not None

    def omit_suspended_labels(
        self, patch: Patch, current: CurrentMetadata, desired: Mapping[str, str]
    ) -> Patch:
        """Return `patch` without the `desired` labels that the operator would remove from `current` again."""
        if self._nfd_labels is None or self._nfd_labels != _get_nfd_labels(current):
            return patch
        keys = frozenset().union(*_find_operator_keys(desired)).intersection(patch.labels)
        labels = {
            key: value for key, value in patch.labels.items() if key not in keys or key in current.labels
        }
        return patch._replace(
            labels=labels, conflicts=patch.conflicts | (patch.labels.keys() - labels.keys())
        )


def is_operator_removal(current: CurrentMetadata, desired: Mapping[str, str], repair: Patch) -> bool:
    """Return whether `repair` adds to `current` just the `desired` keys that AMD's GPU Operator removes."""
    keys, counters = _find_operator_keys(desired)
    return len(keys) > 1 and keys <= repair.labels.keys() - current.labels.keys() <= keys | counters


def _find_operator_keys(desired: Mapping[str, str]) -> tuple[set[str], set[str]]:
    """Return the plain keys of `desired` that the operator removes, and their counters."""
    keys = {prefix + name for prefix in (PREFIX, BETA_PREFIX) for name in _KINDS.split()} & desired.keys()
    return keys, {f"{key}.{desired[key]}" for key in keys if key.startswith(BETA_PREFIX)}


def _get_nfd_labels(current: CurrentMetadata) -> Mapping[str, str]:
    return {key: value for key, value in current.labels.items() if key in OPERATOR_NFD_KEYS}
