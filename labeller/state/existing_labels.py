"""Decides how far the labels that a Node had at the first start can replace what can't be read."""

from collections.abc import Iterable, Mapping, Sequence

from gpuinfo import Gpu, Inventory
from labeller.labels.definitions import BETA_PREFIX, PREFIX, get_kind
from labeller.labels.gpu_selection import VF_PASSTHROUGH, remove_gpus
from labeller.labels.plan import (
    EXPECTED_COUNT,
    FAULT,
    HEALTHY,
    CurrentMetadata,
    get_owned_labels,
    parse_count,
    parse_counters,
)
from labeller.labels.render import Labels, LabelSelection, render_labels
from labeller.state.grace_period import find_transient_problems
from labeller.state.stored import MAX_GPU_COUNT

_FIRMWARE = f"{BETA_PREFIX}firmware."
# The counters of these kinds count each GPU once, or each of its partitions.
_PER_GPU_KINDS = ("device-id", "family", "product-name")
_PER_PARTITION_KINDS = ("vram", "cu-count", "simd-count")


def get_hardware_labels(metadata: CurrentMetadata) -> Labels:
    """Return the labels in `metadata` that this program owns, without the health labels."""
    owned_labels = get_owned_labels(metadata)
    return {key: value for key, value in owned_labels.items() if key not in (HEALTHY, FAULT, EXPECTED_COUNT)}


def get_firmware_labels(labels: Mapping[str, str]) -> Labels:
    """Return the firmware counters among `labels`."""
    return {key: value for key, value in labels.items() if key.startswith(_FIRMWARE)}


def count_labelled_gpus(labels: Mapping[str, str], gpus: Iterable[Gpu]) -> int:
    """Return how many of `gpus` have a counter in `labels`."""
    keys = ((f"{PREFIX}arch.{gpu.gfx_target}", f"{BETA_PREFIX}device-id.{gpu.device_id}") for gpu in gpus)
    return sum(not labels.keys().isdisjoint(pair) for pair in keys)


def get_physical_count(existing: Mapping[str, str], gpus: Sequence[Gpu], skipped: Sequence[Gpu]) -> int:
    """Return the physical-count in `existing` without the `skipped` GPUs, or 0 if there is none.

    It is 0 too if the counters in `existing` are of another machine than that with `gpus` and `skipped`.
    """
    has_counters = any(key.startswith((f"{PREFIX}arch.", f"{BETA_PREFIX}device-id.")) for key in existing)
    if has_counters and gpus and not count_labelled_gpus(existing, [*gpus, *skipped]):
        return 0
    count = parse_count(existing.get(f"{PREFIX}physical-count")) or 0
    return max(count - count_labelled_gpus(existing, skipped), 0) if count <= MAX_GPU_COUNT else 0


def can_reuse_labels(existing: Mapping[str, str], inventory: Inventory, selection: LabelSelection) -> bool:
    """Return whether `existing` could be true once `inventory` settles, and says more than can be read."""
    unsettled = {gpu.address for gpu in inventory.gpus if find_transient_problems(inventory, [gpu])}
    if not unsettled or not any((kind := get_kind(key)) and not kind.tracked for key in existing):
        return False
    counters = _parse_beta_counters(existing, _PER_GPU_KINDS + _PER_PARTITION_KINDS)
    gpu_counts = [parse_count(existing.get(f"{PREFIX}physical-count")) or 0]
    if existing.get(f"{PREFIX}mode") != VF_PASSTHROUGH:
        gpu_counts += [
            sum(count for (kind, _), count in counters.items() if kind == name) for name in _PER_GPU_KINDS
        ]
    if max(gpu_counts) > len(inventory.gpus):
        return False

    kinds = frozenset(kind for kind, _ in counters)
    settled_labels = render_labels(
        remove_gpus(inventory, unsettled), LabelSelection(kinds, mode=selection.mode)
    )
    settled_counters = _parse_beta_counters(settled_labels, kinds)
    if any(count > counters.get(key, 0) for key, count in settled_counters.items()):
        return False
    # Labels that already leave out the unsettled GPUs show that the host always runs without them.
    return not settled_counters or settled_counters != counters


def reuse_labels(existing: Mapping[str, str], readable: Labels, selection: LabelSelection) -> Labels:
    """Return the selected kinds of `existing`, and the other kinds of `readable` that need no driver."""
    names = (selection.kinds | {"mode"}) - selection.excluded - {"physical-count"}
    kept = {key: value for key, value in existing.items() if (kind := get_kind(key)) and kind.name in names}
    kept_kinds = set(map(get_kind, kept))
    return kept | {
        key: value
        for key, value in readable.items()
        if (kind := get_kind(key)) and None in kind.modes and kind not in kept_kinds
    }


def reuse_feature_labels(existing: Mapping[str, str], readable: Labels) -> Labels:
    """Return the `feat` counters of `existing` that `readable` lacks, where the firmware is the same."""
    labels = {}
    for block in {key.removeprefix(_FIRMWARE).partition(".")[0] for key in get_firmware_labels(existing)}:
        version_prefix, feature_prefix = f"{_FIRMWARE}{block}.fw.", f"{_FIRMWARE}{block}.feat."
        versions, features = (
            parse_counters(readable, version_prefix),
            parse_counters(readable, feature_prefix),
        )
        old_versions = parse_counters(existing, version_prefix)
        # A counter of more GPUs than had any firmware was never true.
        old_features = {
            value: count
            for value, count in parse_counters(existing, feature_prefix).items()
            if count <= sum(old_versions.values())
        }
        gpu_count = sum(versions.values())
        if sum(features.values()) >= gpu_count or not old_features.keys() >= features.keys():
            continue
        if len(versions) == len(old_features) == 1 and versions.keys() == old_versions.keys():
            labels[feature_prefix + next(iter(old_features))] = str(gpu_count)  # a GPU may have come or gone
        elif versions.items() <= old_versions.items() and sum(old_features.values()) == gpu_count:
            labels |= {feature_prefix + value: str(count) for value, count in old_features.items()}
    return labels


def _parse_beta_counters(labels: Mapping[str, str], kinds: Iterable[str]) -> dict[tuple[str, str], int]:
    return {
        (kind, value): count
        for kind in kinds
        for value, count in parse_counters(labels, f"{BETA_PREFIX}{kind}.").items()
    }
