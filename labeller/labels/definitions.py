"""Every kind of label. A kind's flag, its ownership, its row in the docs and the policy follow from here."""

from collections.abc import Callable, Sequence
from enum import Enum
from typing import NamedTuple

from labeller.labels import targets, values
from labeller.labels.gpu_selection import CONTAINER, MODES, GpuSelection

PREFIX = "amd.com/gpu."
BETA_PREFIX = "beta.amd.com/gpu."
# Lists the keys of tracked kinds that this program owns.
OWNED_ANNOTATION = "amd.com/gpu-labeller.owned"
# Stores the NodeState.
INVENTORY_ANNOTATION = "amd.com/gpu-labeller.inventory"
# Stores the History. It is apart from the NodeState, which an older release would rewrite without it.
HISTORY_ANNOTATION = "amd.com/gpu-labeller.history"
# A time that an admin sets. The admission policy doesn't let the labeller write it.
ACKNOWLEDGED_ANNOTATION = "amd.com/gpu-labeller.acknowledged"
# The labels that the GPU Operator's NFD rule gives a Node with an AMD GPU.
OPERATOR_NFD_KEYS = ("feature.node.kubernetes.io/amd-gpu", "feature.node.kubernetes.io/amd-vgpu")


class KeyFormat(Enum):
    """How a kind's values become keys."""

    COUNTED = "counted"
    SINGLE = "single"
    SINGLE_OR_COUNTERS = "single, or counters"
    SINGLE_AND_COUNTERS = "single, and counters"
    BETA_COUNTERS = "beta counters"
    BOTH_PREFIXES = "single, both prefixes"


class LabelKind(NamedTuple):
    """One row of the label table."""

    name: str
    form: KeyFormat
    summary: str
    # One value for each device, or one for the node.
    values: Callable[[GpuSelection], Sequence[object]]
    modes: Sequence[str | None] = (CONTAINER,)
    # Admins also set these keys, so this program owns one only if the `owned` annotation lists it.
    tracked: bool = False

    @property
    def keys(self) -> tuple[str, ...]:
        """Its plain keys, which are also the prefixes of its counters."""
        one_prefix = self.tracked and self.form != KeyFormat.BOTH_PREFIXES
        return (PREFIX + self.name,) if one_prefix else (PREFIX + self.name, BETA_PREFIX + self.name)

    @property
    def owns_counters(self) -> bool:
        """Whether keys that extend its plain keys belong to this kind."""
        return not self.tracked or self.form == KeyFormat.SINGLE_AND_COUNTERS


_ALWAYS = (*MODES, None)

# fmt: off
_TABLE = (
    LabelKind("device-id", KeyFormat.COUNTED, "Each GPU's PCI device id: 74a1.",
              lambda s: [gpu.device_id for gpu in s.gpus], MODES),
    LabelKind("product-name", KeyFormat.COUNTED, "Each GPU's marketing name: AMD_Instinct_MI300X_OAM.",
              lambda s: [gpu.product_name for gpu in s.gpus]),
    LabelKind("family", KeyFormat.COUNTED, "Each GPU's driver family: AI, NV, GC_11_0_0.",
              lambda s: [gpu.family for gpu in s.gpus]),
    LabelKind("vram", KeyFormat.COUNTED, "Each partition's memory, rounded to GiB: 192G.",
              lambda s: [values.format_vram(part) for part in s.partitions]),
    LabelKind("simd-count", KeyFormat.COUNTED, "Each partition's SIMD units: 1216.",
              lambda s: [part.simd_count for part in s.partitions]),
    LabelKind("cu-count", KeyFormat.COUNTED, "Each partition's compute units: 304.",
              lambda s: [part.cu_count for part in s.partitions]),
    LabelKind("firmware", KeyFormat.BETA_COUNTERS, "Each GPU's firmware and feature versions: MEC.fw.177.",
         values.list_firmware_versions),
    LabelKind("driver-version", KeyFormat.SINGLE, "The version of amdgpu or gim: 6.12.12.",
              lambda s: [values.get_driver_version(s)], MODES),
    LabelKind("driver-src-version", KeyFormat.SINGLE, "The source checksum of amdgpu or gim.",
              lambda s: [s.driver.src_version], MODES),
    LabelKind("compute-memory-partition", KeyFormat.SINGLE_OR_COUNTERS, "The partition modes: spx_nps1.",
         values.list_partition_modes),
    LabelKind("compute-partitioning-supported", KeyFormat.SINGLE, "Whether every GPU offers compute modes.",
              lambda s: [values.all_have_file(s, "available_compute_partitions")]),
    LabelKind("memory-partitioning-supported", KeyFormat.SINGLE, "Whether every GPU offers memory modes.",
              lambda s: [values.all_have_file(s, "available_memory_partitions")]),
    LabelKind("mode", KeyFormat.BOTH_PREFIXES, "container, vf-passthrough or pf-passthrough.",
              lambda s: [s.mode], MODES, tracked=True),
    LabelKind("present", KeyFormat.SINGLE, "true where an AMD GPU is on the bus, with a driver or without.",
              lambda s: [True for _ in s.gpus], _ALWAYS, tracked=True),
    LabelKind("count", KeyFormat.SINGLE,
              "Devices that a pod can be given: partitions, or passthrough functions.",
              lambda s: [values.count_devices(s) or None], MODES, tracked=True),
    LabelKind("physical-count", KeyFormat.SINGLE, "GPUs on the bus, without the VFs of a visible GPU.",
              lambda s: [values.count_physical_gpus(s) or None], _ALWAYS, tracked=True),
    LabelKind("memory", KeyFormat.SINGLE, "Whole MiB of the smallest device: 196592.",
              lambda s: [values.get_min_memory_mib(s)], tracked=True),
    LabelKind("memory-gib", KeyFormat.SINGLE, "The smallest device's memory, rounded to GiB: 192.",
              lambda s: [values.get_min_memory_gib(s)], tracked=True),
    LabelKind("arch", KeyFormat.SINGLE_AND_COUNTERS, "The compiler's target: gfx942.",
              lambda s: [gpu.gfx_target for gpu in s.physical_gpus], _ALWAYS, tracked=True),
    LabelKind("generation", KeyFormat.SINGLE, "The architecture's generation: CDNA3, RDNA4, GCN5.",
              lambda s: [targets.get_generation(gpu) for gpu in s.gpus], _ALWAYS, tracked=True),
    LabelKind("fp8", KeyFormat.SINGLE, "The FP8 encoding of the matrix units: fnuz or ocp.",
              lambda s: [targets.get_fp8_encoding(gpu) for gpu in s.gpus], _ALWAYS, tracked=True),
    LabelKind("product", KeyFormat.SINGLE_AND_COUNTERS, "The short model: MI300X, RX7900XTX, W7900.",
              lambda s: [gpu.product for gpu in s.physical_gpus], _ALWAYS, tracked=True),
    LabelKind("series", KeyFormat.SINGLE_AND_COUNTERS, "Instinct, Radeon or Radeon_PRO.",
              lambda s: [gpu.series for gpu in s.physical_gpus], _ALWAYS, tracked=True),
    LabelKind("integrated", KeyFormat.SINGLE, "true for APUs, false for cards.",
              lambda s: [gpu.integrated for gpu in s.gpus], _ALWAYS, tracked=True),
    LabelKind("xgmi", KeyFormat.SINGLE,
              "With several GPUs: whether all the cards are in one Infinity Fabric hive.",
              lambda s: [values.is_single_hive(s)], tracked=True),
    LabelKind("healthy", KeyFormat.SINGLE, "false while there is an error finding, and otherwise true.",
              lambda s: [s.health.healthy], _ALWAYS, tracked=True),
    LabelKind("fault", KeyFormat.SINGLE, "The code of the first error finding: gpu-missing.",
              lambda s: [s.health.fault], _ALWAYS, tracked=True),
    LabelKind("expected-count", KeyFormat.SINGLE, "The most physical GPUs that this Node has had.",
              lambda s: [s.health.expected_count], _ALWAYS, tracked=True),
)
# fmt: on

KINDS = {kind.name: kind for kind in _TABLE}
_BY_KEY = {key: kind for kind in _TABLE for key in kind.keys}


def get_kind(key: str) -> LabelKind | None:
    """Return the kind of the label `key`, or None for a key of no kind, such as amd.com/gpu.rack."""
    if key in _BY_KEY:
        return _BY_KEY[key]
    prefix, slash, name = key.partition("/")
    kind = _BY_KEY.get(prefix + slash + ".".join(name.split(".")[:2]))
    return kind if kind and kind.owns_counters else None


def _build_key_pattern() -> str:
    groups: dict[tuple[str, str], list[str]] = {}
    for kind in _TABLE:
        beta, counter = "(beta[.])?" * (len(kind.keys) > 1), "([.].*)?" * kind.owns_counters
        groups.setdefault((beta, counter), []).append(kind.name)
    choices = (
        f"{beta}amd[.]com/gpu[.]({'|'.join(names)}){counter}" for (beta, counter), names in groups.items()
    )
    return f"^({'|'.join(choices)})$"


# The keys that `get_kind` knows, for the admission policy.
KEY_PATTERN = _build_key_pattern()
