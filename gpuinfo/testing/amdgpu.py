"""The files that amdgpu adds to a GPU's PCI directory."""

import struct

from gpuinfo.testing.boards import Description
from gpuinfo.testing.entries import Entries, Fifo
from gpuinfo.testing.pci import compute_serial, get_pci_directory

MIB = 1 << 20

# Reading any of these disturbs a GPU. They exist so that tests can assert that they are never read.
HAZARDS = {
    "xgmi_error": "0",
    "config": "\x02\x10",
    "gpu_busy_percent": "0",
    "hwmon/hwmon0/temp1_input": "41000",
    "pp_dpm_sclk": "0: 500Mhz *",
    "power_dpm_state": "performance",
    "pcie_bw": "0 0 256",
    "pcie_replay_count": "0",
}
_RAS_BLOCKS = ("umc", "sdma", "gfx", "mmhub", "xgmi_wafl")


def add_driver_files(entries: Entries, gpu: Description, gpus: list[Description]) -> None:
    """Add amdgpu's files for `gpu` to `entries`. `gpus` lists all the machine's GPUs."""
    directory = get_pci_directory(gpu)
    hive = [peer for peer in gpus if peer.get("hive") == gpu["hive"]] if gpu.get("hive") else [gpu]
    can_switch = "compute" in gpu and not gpu.get("guest")
    files = {
        "unique_id": f"{compute_serial(gpu['address']):016x}",
        "power_dpm_force_performance_level": "unknown" if gpu.get("hang") == "reset" else "auto",
        "vbios_version": gpu.get("vbios", "113-TEST-001"),
        "board_info": f"type : {gpu['board_info']}" if gpu.get("board_info") else None,
        "mem_info_vram_total": gpu["vram_mib"] * MIB,
        "mem_info_vram_vendor": "samsung",
        "mem_info_vram_used": gpu.get("vram_used_mib", 0) * MIB,
        "mem_info_gtt_total": 65536 * MIB,
        "current_compute_partition": gpu.get("compute"),
        "current_memory_partition": gpu.get("memory"),
        "available_compute_partition": "SPX, DPX, QPX, CPX" if can_switch else None,
        "available_memory_partition": "NPS1, NPS4" if can_switch else None,
    }
    if gpu.get("board_name"):
        files |= {"product_name": gpu["board_name"], "product_number": gpu.get("part_number", "")}
        files |= {"serial_number": f"SN{compute_serial(gpu['address'])}", "manufacturer": "AMD"}
    entries.add_files(directory, files | HAZARDS)
    entries[f"{directory}/gpu_metrics"] = Fifo() if gpu.get("hang") == "firmware" else _pack_metrics(gpu)
    versions = {f"{block}_fw_version": f"0x{value:08x}" for block, value in gpu["firmware"].items()}
    entries.add_files(f"{directory}/fw_version", versions)
    if gpu.get("gc"):
        version = dict(zip(("major", "minor", "revision"), gpu["gc"].split("."), strict=True))
        entries.add_link(f"{directory}/ip_discovery/die/0/GC", f"{directory}/ip_discovery/die/0/11")
        for instance in range(gpu.get("xccs", 1)):
            entries.add_files(f"{directory}/ip_discovery/die/0/11/{instance}", version | {"harvest": "0x0"})
    if gpu.get("hive"):
        _add_hive(entries, gpu, hive)
    if gpu.get("ras"):
        _add_ras(entries, f"{directory}/ras", gpu, hive)


def _pack_metrics(gpu: Description) -> bytes:
    """Return a gpu_metrics table: version 1.9 for a partitionable GPU, and otherwise an empty 1.3."""
    if "compute" not in gpu:
        return struct.pack("<HBB", 120, 1, 3).ljust(120, b"\0")
    down_count = gpu.get("xgmi_links_down", 0)
    states = [0xFFFF, *[0] * down_count, *[1] * (7 - down_count)] if gpu.get("hive") else [0xFFFF] * 8
    # Two attributes of type u16: the hotspot temperature (id 0), and the links' states (id 31).
    attributes = struct.pack("<QHQ8H", 2 << 20 | 1, 41, 2 << 20 | 31 << 10 | 8, *states)
    return struct.pack("<HBBi", 8 + len(attributes), 1, 9, 2) + attributes


def _add_hive(entries: Entries, gpu: Description, hive: list[Description]) -> None:
    """Add the XGMI files of `gpu`.

    The first GPU owns the hive's directory. As on Linux 6.12, the other GPUs' links dangle once it is
    removed.
    """
    directory = get_pci_directory(gpu)
    entries.add_files(directory, {"xgmi_physical_id": gpu.get("oam_id", hive.index(gpu))})
    entries.add_files(directory, {"xgmi_device_id": compute_serial(gpu["address"])})
    # A description's `files` can change one GPU's id, which a shared directory wouldn't allow.
    sharing_gpus = [member for member in hive if "xgmi_hive_info" not in " ".join(member.get("files", ()))]
    first = next((member for member in sharing_gpus if member["driver"] == "amdgpu"), gpu)
    if gpu is first or gpu not in sharing_gpus:
        entries.add_files(directory, {"xgmi_hive_info/xgmi_hive_id": gpu["hive"]})
    else:
        entries.add_dangling_link(f"{directory}/xgmi_hive_info", f"{get_pci_directory(first)}/xgmi_hive_info")


def _add_ras(entries: Entries, directory: str, gpu: Description, hive: list[Description]) -> None:
    is_aca, errors, bad_pages = gpu["ras"] == "aca", gpu.get("errors", {}), gpu.get("bad_pages", "")
    for block in dict.fromkeys([*_RAS_BLOCKS, *errors]):
        kinds = ("ue", "ce", "de") if is_aca or block == "umc" else ("ue", "ce")
        text = "\n".join(f"{kind}: {errors.get(block, {}).get(kind, 0)}" for kind in kinds)
        entries.add_files(directory, {f"aca_{block}" if is_aca else f"{block}_err_count": text})
    # The event counters are shared by all GPUs of the hive.
    hive_counts = [counts for member in hive for counts in member.get("errors", {}).values()]
    fatal, poison = (sum(counts.get(kind, 0) for counts in hive_counts) for kind in ("ue", "de"))
    fatal += sum(member.get("fatal_errors", 0) for member in hive)
    events = {"Fatal Error": fatal, "Poison Creation": poison, "Poison Consumption": 0}
    lines = [f"{name}: count:{count}, last_seqno:{count}" for name, count in events.items()]
    state = "\n".join([f"current seqno: {fatal + poison}", *lines])
    entries.add_files(
        directory, {"features": f"feature mask: {gpu.get('ras_mask', 0x8F):#x}", "event_state": state}
    )
    flags = enumerate(bad_pages, gpu.get("first_bad_page", 0x100))
    pages = (f"0x{page:08x} : 0x00001000 : {flag}\n" for page, flag in flags)
    entries[f"{directory}/gpu_vram_bad_pages"] = "".join(pages)
