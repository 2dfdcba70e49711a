"""Computes the label values that take more than a line. None means that a value is unknown."""

from gpuinfo import Gpu, Partition
from labeller.labels.gpu_selection import CONTAINER, VF_PASSTHROUGH, GpuSelection

MIB = 1 << 20

# The value of a GPU to which a kind doesn't apply. The single label ignores that GPU.
NOT_APPLICABLE = object()

_MODE_FIELDS = ("compute_partition", "memory_partition", "available_compute_partitions")


def format_vram(partition: Partition) -> str | None:
    """Return the memory of `partition` as the Go labeller rounds it: down to MiB, then half up to GiB."""
    return None if partition.vram_bytes is None else f"{_round_to_gib(partition.vram_bytes // MIB)}G"


def list_firmware_versions(selected: GpuSelection) -> list[str]:
    """Return BLOCK.fw.N and BLOCK.feat.N for each known version of each GPU in `selected`."""
    return [
        f"{item.block}.{aspect}.{number}"
        for gpu in selected.gpus
        for item in gpu.firmware
        for aspect, number in (("fw", item.version), ("feat", item.feature))
        if number is not None
    ]


def get_driver_version(selected: GpuSelection) -> str | None:
    """Return the version of the driver of `selected`, without gim's build suffix."""
    version = selected.driver.version
    return version.partition("+")[0] if version and selected.mode == VF_PASSTHROUGH else version


def all_have_file(selected: GpuSelection, field: str) -> bool | None:
    """Return whether each GPU in `selected` has the file behind `field`; None while that isn't known."""
    if any(not _has_file(gpu, field) for gpu in selected.gpus if gpu.address not in selected.probing):
        return False
    return None if _is_any_probing(selected, selected.gpus) else True


def list_partition_modes(selected: GpuSelection) -> list[object]:
    """Return the partition modes of each GPU in `selected`, such as spx_nps1."""

    def get_mode(gpu: Gpu) -> object:
        if gpu.compute_partition and gpu.memory_partition:
            return f"{gpu.compute_partition}_{gpu.memory_partition}".lower()
        may_have_mode = gpu.address in selected.probing or any(_has_file(gpu, name) for name in _MODE_FIELDS)
        return None if may_have_mode else NOT_APPLICABLE

    return list(map(get_mode, selected.gpus))


def count_devices(selected: GpuSelection) -> int | None:
    """Return how many devices of `selected` a pod can be given, or None if that is unknown."""
    if selected.mode == CONTAINER:
        probed = [gpu for gpu in selected.gpus if gpu.address not in selected.probing]
        if not all(gpu.partitions for gpu in probed):
            return None
        return sum(partition.usable for gpu in probed for partition in gpu.partitions)
    if not selected.are_all_devices_identified:
        return None
    return len(selected.gpus) if selected.mode else 0


def count_physical_gpus(selected: GpuSelection) -> int | None:
    """Return the number of GPUs on the bus of `selected`, or None if a device is unidentified."""
    return len(selected.inventory.gpus) if selected.are_all_devices_identified else None


def get_min_memory_mib(selected: GpuSelection) -> int | None:
    """Return the memory of the smallest device in `selected`. An estimate is too coarse for a split GPU."""
    partitions = selected.partitions
    for gpu in selected.gpus:
        is_split = len(gpu.partitions) > 1 or gpu.compute_partition not in (None, "SPX")
        if is_split and any(part.vram_estimated and part in partitions for part in gpu.partitions):
            return None
    return min((partition.vram_bytes or 0) // MIB for partition in partitions) or None


def get_min_memory_gib(selected: GpuSelection) -> int | None:
    """Return the memory of the smallest device in `selected`, rounded as by `format_vram`."""
    memory_mib = get_min_memory_mib(selected)
    return None if memory_mib is None else _round_to_gib(memory_mib)


def is_single_hive(selected: GpuSelection) -> bool | None:
    """Return whether the GPUs in `selected` share one hive. Beside several cards, an APU is ignored."""
    cards = [gpu for gpu in selected.gpus if not gpu.integrated]
    gpus = cards if len(cards) > 1 else selected.gpus
    if len(gpus) < 2 or _is_any_probing(selected, gpus) or any("hive_id" in gpu.unreadable for gpu in gpus):
        return None
    hives = {gpu.hive_id for gpu in gpus}
    return len(hives) == 1 and None not in hives


def _round_to_gib(size_mib: int) -> int:
    return (size_mib + 512) // 1024


def _has_file(gpu: Gpu, field: str) -> bool:
    return getattr(gpu, field) is not None or field in gpu.unreadable


def _is_any_probing(selected: GpuSelection, gpus: list[Gpu]) -> bool:
    return any(gpu.address in selected.probing for gpu in gpus)
