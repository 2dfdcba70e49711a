"""A GPU as one flat row: the columns of CSV, and those that `dump --columns` chooses from."""

from collections.abc import Iterator, Sequence

from gpuinfo.records import Firmware, Gpu, Inventory

# Programs read these by position, so a new one goes last.
COLUMNS = (
    *("host", "address", "device_id", "revision", "subsystem_vendor_id", "subsystem_device_id", "driver"),
    *("product_name", "product", "series", "family", "gfx_target", "integrated", "vram_bytes", "vram_vendor"),
    *("compute_partition", "memory_partition", "available_compute_partitions", "available_memory_partitions"),
    *("numa_node", "local_cpus", "iommu_group", "card_minor", "render_minor", "hive_id", "unique_id"),
    *("serial_number", "vbios_version", "unreadable", "driver_version", "physical_function", "partitions"),
    *("partition_vram_bytes", "partition_cu_count", "firmware", "part_number", "manufacturer", "oam_id"),
    *("board_type", "gtt_bytes", "pcie_root", "firmware_files", "usable_partitions", "nics"),
)


def build_rows(inventory: Inventory, names: Sequence[str]) -> Iterator[list[object]]:
    """Yield the values of the columns `names` for each GPU and virtual function of `inventory`."""
    versions = {driver.name: driver.version for driver in inventory.drivers}
    for physical in inventory.gpus:
        for gpu in (physical, *physical.virtual_functions):
            cells = _build_cells(gpu) | {
                "host": inventory.host,
                "driver_version": versions.get(gpu.driver or ""),
                "physical_function": None if gpu is physical else physical.address,
            }
            yield [None if cells[name] == () else cells[name] for name in names]


def _build_cells(gpu: Gpu) -> dict[str, object]:
    partitions = gpu.partitions
    return dict(gpu) | {
        "partitions": len(partitions) or None,
        "usable_partitions": sum(partition.usable for partition in partitions) if partitions else None,
        "partition_vram_bytes": _find_minimum([partition.vram_bytes for partition in partitions]),
        "partition_cu_count": _find_minimum([partition.cu_count for partition in partitions]),
        "firmware": _format_firmware(gpu.firmware),
        "firmware_files": _format_firmware(gpu.firmware_files),
        "nics": tuple(f"{nic.name}={nic.distance or '?'}" for nic in gpu.nics or ()),
    }


def _find_minimum(values: list[int | None]) -> int | None:
    return None if None in values else min(filter(None, values), default=None)


def _format_firmware(firmware: Sequence[Firmware]) -> tuple[str, ...]:
    return tuple(f"{item.block}={item.version}" for item in firmware if item.version)
