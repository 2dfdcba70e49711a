"""Reads one GPU's PCI directory: a fixed list of files, none of which wakes the GPU or queues work on it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from gpuinfo.kernel import drm, parsers
from gpuinfo.kernel.reader import Reader
from gpuinfo.records import BoardType, Gpu, skip_validation

# The file name and the parser for each field of Gpu.
_FileTable = dict[str, tuple[str, Callable[[str], object]]]

_HIVE_ID = "xgmi_hive_info/xgmi_hive_id"
_ID_FILES: _FileTable = {
    "device_id": ("device", parsers.parse_pci_id),
    "revision": ("revision", parsers.parse_pci_revision),
}
_CORE_FILES: _FileTable = {
    **_ID_FILES,
    "subsystem_vendor_id": ("subsystem_vendor", parsers.parse_pci_id),
    "subsystem_device_id": ("subsystem_device", parsers.parse_pci_id),
    "numa_node": ("numa_node", parsers.parse_numa_node),
    "local_cpus": ("local_cpulist", parsers.parse_cpu_list),
}
# Reading these reads a register.
_MODE_FILES: _FileTable = {
    "compute_partition": ("current_compute_partition", parsers.parse_compute_mode),
    "memory_partition": ("current_memory_partition", parsers.parse_memory_mode),
}
_DRIVER_FILES: _FileTable = {
    "unique_id": ("unique_id", parsers.parse_unique_id),
    "available_compute_partitions": ("available_compute_partition", parsers.parse_modes),
    "available_memory_partitions": ("available_memory_partition", parsers.parse_modes),
    "product_name": ("product_name", parsers.parse_optional_text),
    "part_number": ("product_number", parsers.parse_optional_text),
    "manufacturer": ("manufacturer", parsers.parse_optional_text),
    "serial_number": ("serial_number", parsers.parse_optional_text),
    "vbios_version": ("vbios_version", parsers.parse_required_text),
    "vram_bytes": ("mem_info_vram_total", parsers.parse_size),
    "vram_vendor": ("mem_info_vram_vendor", parsers.parse_vram_vendor),
    "gtt_bytes": ("mem_info_gtt_total", parsers.parse_size),
    "hive_id": (_HIVE_ID, parsers.parse_hive_id),
    "oam_id": ("xgmi_physical_id", parsers.parse_integer),
}
_GRAPHICS_CORES = "ip_discovery/die/0/GC"
_FIRMWARE_SUFFIX = "_fw_version"


@dataclass
class PciFunction:
    """The values in a PCI directory, before those of KFD and the catalog are added."""

    gpu: Gpu
    physical_function: str | None = None
    has_mode_file: bool = False
    has_gtt_file: bool = False
    has_board_info: bool = False
    gc_version: str | None = None
    xcc_count: int | None = None
    # By the file's stem. None if there is no fw_version directory.
    firmware_versions: dict[str, int | None] | None = None
    # The hive's directory belongs to its first GPU. On Linux 6.12 it is deleted when that GPU is removed.
    has_lost_hive_directory: bool = False
    board_type: BoardType | None = None
    device_info: drm.DeviceInfo | None = None


def read_core_files(files: Reader, address: str) -> PciFunction:
    """Return what the PCI core caches in bus/pci/devices/<address>, whatever the driver."""
    driver = files.read_link_name("driver")
    fields = _read_fields(files, _CORE_FILES)
    # The bus scan has used these two already, but reports nothing about a GPU that it could identify.
    files.read("vendor", parsers.parse_pci_id, required=True)
    files.read("class", parsers.parse_pci_class, required=True)
    iommu_group = parsers.find_lowest_index("", [files.read_link_name("iommu_group") or ""])
    gpu = skip_validation(Gpu)(address=address, driver=driver, iommu_group=iommu_group, **fields)
    return PciFunction(gpu, files.read_link_name("physfn"))


def read_driver_files(files: Reader, function: PciFunction) -> PciFunction:
    """Return `function` with the values that amdgpu caches in the PCI directory of `files`.

    Its modes are marked unreadable until `read_modes` runs.
    """
    fields = _read_fields(files, _DRIVER_FILES)
    unread_modes = [field for field, (name, _) in _MODE_FILES.items() if files.exists(name)]
    drm_nodes = files.list_directory("drm")
    fields |= {
        "unreadable": (*function.gpu.unreadable, *fields["unreadable"], *unread_modes),
        "card_minor": parsers.find_lowest_index("card", drm_nodes),
        "render_minor": parsers.find_lowest_index("renderD", drm_nodes),
    }
    cores = sorted(name for name in files.list_directory(_GRAPHICS_CORES) or () if name.isdecimal())
    return replace(
        function,
        gpu=function.gpu.model_copy(update=fields),
        has_mode_file="compute_partition" in unread_modes,
        has_gtt_file="mem_info_gtt_total" not in files.absent,
        has_board_info=files.exists("board_info"),
        has_lost_hive_directory=_HIVE_ID in files.absent and files.exists("xgmi_device_id"),
        gc_version=_read_gc_version(files, cores[0]) if cores else None,
        xcc_count=_count_active_cores(files, cores),
        firmware_versions=_read_firmware_versions(files),
    )


def has_mode_files(function: PciFunction) -> bool:
    """Return whether `read_driver_files` found a mode file for `read_modes` to read."""
    return not _MODE_FILES.keys().isdisjoint(function.gpu.unreadable)


def read_modes(files: Reader, function: PciFunction) -> PciFunction:
    """Return `function` with current_compute_partition and current_memory_partition.

    The first file blocks during a partition switch. The caller must check the guards first.
    """
    fields = _read_fields(files, _MODE_FILES)
    other_fields = (field for field in function.gpu.unreadable if field not in _MODE_FILES)
    fields["unreadable"] = (*other_fields, *fields["unreadable"])
    return replace(function, gpu=function.gpu.model_copy(update=fields))


def read_vram_used(files: Reader) -> int | None:
    """Return mem_info_vram_used from `files`: bytes, for the whole GPU. None if it can't be read."""
    return files.read("mem_info_vram_used", parsers.parse_terminated_integer)


def read_board_type(files: Reader) -> BoardType | None:
    """Return the type in board_info from `files`, or None. This reads a register."""
    return files.read("board_info", parsers.parse_board_type)


def _read_fields(files: Reader, table: _FileTable) -> dict[str, Any]:
    fields = {
        field: files.read(name, parser, required=field in _ID_FILES)
        for field, (name, parser) in table.items()
    }
    unreadable = tuple(field for field, (name, _) in table.items() if name in files.failed)
    return {**fields, "unreadable": unreadable}


def _read_gc_version(files: Reader, core: str) -> str | None:
    paths = (f"{_GRAPHICS_CORES}/{core}/{part}" for part in ("major", "minor", "revision"))
    parts = [files.read(path, parsers.parse_integer) for path in paths]
    return None if None in parts else ".".join(map(str, parts))


def _count_active_cores(files: Reader, cores: list[str]) -> int | None:
    harvested = [files.read(f"{_GRAPHICS_CORES}/{core}/harvest", parsers.parse_flag) for core in cores]
    return None if None in harvested else harvested.count(False) or None


def _read_firmware_versions(files: Reader) -> dict[str, int | None] | None:
    names = files.list_directory("fw_version")
    if names is None:
        return None
    return {
        name.removesuffix(_FIRMWARE_SUFFIX): files.read(f"fw_version/{name}", parsers.parse_firmware_version)
        for name in sorted(names)
        if name.endswith(_FIRMWARE_SUFFIX) and name.isidentifier()
    }
