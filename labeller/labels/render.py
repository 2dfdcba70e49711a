"""Renders an inventory as labels. It does no I/O."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpuinfo import Inventory
from labeller.labels.definitions import BETA_PREFIX, KINDS, PREFIX, KeyFormat, LabelKind
from labeller.labels.gpu_selection import CONTAINER, HealthLabels, select_gpus
from labeller.labels.values import NOT_APPLICABLE, count_devices, count_physical_gpus

Labels = dict[str, str]

# Of a label's value, and of its key after the slash.
MAX_LENGTH = 63
_DIGEST_LENGTH = 10
_NO_HEALTH_LABELS = HealthLabels()


class LabelSelection(NamedTuple):
    """The kinds of label and the mode that the flags select."""

    kinds: frozenset[str] = frozenset(KINDS)
    # Neither written nor removed.
    excluded: frozenset[str] = frozenset()
    mode: str | None = None


def render_labels(
    inventory: Inventory, selection: LabelSelection, health: HealthLabels = _NO_HEALTH_LABELS
) -> Labels:
    """Return the labels of `inventory` and `health` whose kinds are in `selection`."""
    selected = select_gpus(inventory, selection.mode, health)
    # The GPU Operator passes no -mode flag, yet expects that label on passthrough nodes.
    kind_names = selection.kinds if selected.mode == CONTAINER else selection.kinds | {"mode"}
    return {
        key: value
        for kind in KINDS.values()
        if kind.name in kind_names and kind.name not in selection.excluded and selected.mode in kind.modes
        for key, value in _render_kind(kind, kind.values(selected))
    }


def find_zero_keys(inventory: Inventory, selection: LabelSelection) -> frozenset[str]:
    """Return the capacity keys in `selection` that have no label because `inventory` makes them zero."""
    selected = select_gpus(inventory, selection.mode, _NO_HEALTH_LABELS)
    devices = count_devices(selected)
    capacities: dict[str, int | None] = dict.fromkeys(("count", "memory", "memory-gib"), devices)
    capacities["physical-count"] = count_physical_gpus(selected)
    return frozenset(
        PREFIX + name for name in selection.kinds - selection.excluded if capacities.get(name) == 0
    )


def _render_kind(kind: LabelKind, values: Sequence[object]) -> Iterator[tuple[str, str]]:
    by_value = Counter(values)
    applies_to_all = by_value.pop(NOT_APPLICABLE, 0) == 0
    counts: Counter[str] = Counter()
    for value, count in by_value.items():
        counts[_sanitize(value)] += count
    # A single-valued label describes every device, so one unknown value rules it out.
    unanimous = len(counts) == 1 and "" not in counts
    del counts[""]

    single, _ = _PREFIXES[kind.form][unanimous]
    _, counters = _PREFIXES[kind.form][unanimous and applies_to_all]
    for text, count in counts.items():
        for prefix in single:
            yield prefix + kind.name, _shorten(text, MAX_LENGTH)
        for prefix in counters:
            stem = f"{prefix}{kind.name}."
            yield stem + _shorten(text, MAX_LENGTH - len(stem.partition("/")[2])), str(count)


_BOTH = (PREFIX, BETA_PREFIX)
# By form, and by whether all devices agree: the prefixes of the single label, and those of the counters.
_PREFIXES: dict[KeyFormat, dict[bool, tuple[Sequence[str], Sequence[str]]]] = {
    KeyFormat.COUNTED: {True: (_BOTH, [BETA_PREFIX]), False: ([], _BOTH)},
    KeyFormat.SINGLE: {True: ([PREFIX], []), False: ([], [])},
    KeyFormat.SINGLE_OR_COUNTERS: {True: ([PREFIX], []), False: ([], [PREFIX])},
    KeyFormat.SINGLE_AND_COUNTERS: {True: ([PREFIX], [PREFIX]), False: ([], [PREFIX])},
    KeyFormat.BETA_COUNTERS: {True: ([], [BETA_PREFIX]), False: ([], [BETA_PREFIX])},
    KeyFormat.BOTH_PREFIXES: {True: (_BOTH, []), False: ([], [])},
}


def _sanitize(value: object) -> str:
    """Return `value` in the characters that a label allows, as the Go labeller does. None is empty."""
    if value is None:
        return ""
    text = str(value).lower() if isinstance(value, bool) else str(value)
    return re.sub(r"[^A-Za-z0-9_.-]", "_", re.sub(r"[()]", "", text)).strip("_.-")


def _shorten(text: str, max_length: int) -> str:
    """The digest keeps two names distinct that differ only after `max_length`."""
    if len(text) <= max_length:
        return text
    digest = hashlib.sha256(text.encode()).hexdigest()[:_DIGEST_LENGTH]
    return f"{text[: max_length - _DIGEST_LENGTH - 1]}-{digest}"
