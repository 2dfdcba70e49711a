"""The GPUs of a Node that has labels and no inventory: pure functions."""

import functools
import re
from collections import Counter
from collections.abc import Mapping

from gpuinfo import Driver, Firmware, Gpu, Traits
from labeller.labels.definitions import BETA_PREFIX, OPERATOR_NFD_KEYS, PREFIX, get_kind
from labeller.labels.plan import parse_count, parse_counters

# A larger count is treated as unknown.
MAX_GPU_COUNT = 256

_FIRMWARE = re.compile(rf"{re.escape(BETA_PREFIX)}firmware\.(\w+)\.fw\.([0-9]{{1,18}})")
# The GPU Operator's rule, and NFD's own labels for display controllers and accelerators. Class 0300 is left
# out, since a server's console chip has it.
_NFD_LABELS = [
    *OPERATOR_NFD_KEYS,
    "feature.node.kubernetes.io/pci-0380_1002.present",
    "feature.node.kubernetes.io/pci-1200_1002.present",
]


def select_gpu_labels(labels: Mapping[str, str]) -> frozenset[tuple[str, str]]:
    """Return the items of `labels` that have a GPU prefix, in a form that can be a cache key."""
    return frozenset(item for item in labels.items() if item[0].startswith((PREFIX, BETA_PREFIX)))


def has_gpu_labels(labels: Mapping[str, str]) -> bool:
    """Return whether `labels` has a label of a kind that a GPU labeller writes."""
    return any(get_kind(key) for key in labels if key.startswith((PREFIX, BETA_PREFIX)))


def is_marked_by_nfd(labels: Mapping[str, str]) -> bool:
    """Return whether `labels` show that NFD has found an AMD GPU."""
    return any(labels.get(key) == "true" for key in _NFD_LABELS)


def count_labelled_gpus(labels: Mapping[str, str]) -> Mapping[Traits, int]:
    """Return the number of physical GPUs in `labels` for each set of traits; 0 if it is unknown."""
    return _count_gpus(select_gpu_labels(labels))


@functools.cache
def _count_gpus(items: frozenset[tuple[str, str]]) -> Mapping[Traits, int]:
    labels = dict(sorted(items))
    ids, names = _get_counts(labels, "device-id"), _get_counts(labels, "product-name")
    if len(ids) > 1:  # no label says which name or firmware belongs to which id
        return {_build_traits(labels, device_id): count for device_id, count in ids.items()}
    device_id = next(iter(ids), None)
    if len(names) > 1:
        return {_build_traits(labels, device_id, name): count for name, count in names.items()}
    physical_count = _check_count(parse_count(labels.get(f"{PREFIX}physical-count")))
    counts = [*ids.values(), *names.values(), physical_count]
    count = next(filter(None, counts), 0) or sum(_get_counts(labels, "family").values())
    return {_build_traits(labels, device_id, next(iter(names), None), is_uniform=True): count}


def _get_counts(labels: Mapping[str, str], kind: str) -> dict[str, int]:
    """The Go labeller leaves stale counters, so the single-value label of `kind` overrides them."""
    counters = parse_counters(labels, f"{BETA_PREFIX}{kind}.")
    single = labels.get(PREFIX + kind) or labels.get(BETA_PREFIX + kind)
    return {value: _check_count(counters.get(value)) for value in ([single] if single else counters)}


def _check_count(count: int | None) -> int:
    return count if count and count <= MAX_GPU_COUNT else 0


def _build_traits(
    labels: Mapping[str, str], device_id: str | None, name: str | None = None, *, is_uniform: bool = False
) -> Traits:
    version = labels.get(f"{PREFIX}driver-version")
    mode = labels.get(f"{PREFIX}mode", "container")
    driver = {"container": "amdgpu", "vf-passthrough": "gim"}.get(mode, "vfio-pci")
    pairs = [match.groups() for key in labels if is_uniform and (match := _FIRMWARE.fullmatch(key))]
    # If a block has two versions, one may be stale since an upgrade.
    counts = Counter(block for block, _ in pairs)
    firmware = (Firmware(block=block, version=int(text)) for block, text in pairs if counts[block] == 1)
    gpu = Gpu(
        address="",
        device_id=device_id and device_id.removeprefix("0x"),
        product=labels.get(f"{PREFIX}product"),
        product_name=name and name.replace("_", " "),
        driver=driver,
        firmware=tuple(firmware),
    )
    traits = Traits.of(gpu, [] if version is None else [Driver(name=driver, version=version)])
    return traits._replace(mode=labels.get(f"{PREFIX}compute-memory-partition") if is_uniform else None)
