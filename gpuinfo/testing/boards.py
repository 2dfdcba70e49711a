"""Board definitions, written from published specifications and not recorded from hardware."""

from copy import deepcopy
from typing import Any

# A machine, or one of its PCI functions. docs/testing.md lists the keys.
Description = dict[str, Any]

_INSTINCT: Description = {"board_info": "oam", "simd_per_cu": 4, "wavefront_size": 64, "lds_kib": 64}
_RADEON: Description = {
    "class": "030000",
    "power_control": "auto",
    "simd_per_cu": 2,
    "wavefront_size": 32,
    "lds_kib": 64,
}
_PARTITIONABLE = _INSTINCT | {
    "revision": "00",
    "class": "120000",
    "xccs": 8,
    "compute": "SPX",
    "memory": "NPS1",
}
_SECURITY_FIRMWARE = {"sos": 0x360054, "ta_ras": 0x1B360002, "ta_xgmi": 0x20000014}

BOARDS: dict[str, Description] = {
    "mi300x": {
        **_PARTITIONABLE,
        "device": "74a1",
        "board_name": "AMD Instinct MI300X OAM",
        "part_number": "102-G30211-00",
        "gc": "9.4.3",
        "cus": 304,
        "clock_mhz": 2100,
        "target": 90402,
        "vram_mib": 196592,
        "ras": "err_count",
        "firmware": {"mec": 177, "mec2": 177, "rlc": 64, "sdma": 24, "smc": 5598976, **_SECURITY_FIRMWARE}
        | {"rlc_srlc": 1, "rlc_srlg": 1, "rlc_srls": 1, "sdma2": 24},
    },
    "mi355x": {
        **_PARTITIONABLE,
        "device": "75a3",
        "board_name": "AMD Instinct MI355 OAM",
        "part_number": "102-G36236-00",
        "gc": "9.5.0",
        "cus": 256,
        "clock_mhz": 2400,
        "lds_kib": 160,
        "target": 90500,
        "vram_mib": 294896,
        "ras": "aca",
        "firmware": {"mec": 36, "mec2": 36, "rlc": 43, "sdma": 12, "smc": 5639936, **_SECURITY_FIRMWARE},
    },
    "mi250": {
        **_INSTINCT,
        "device": "740c",
        "revision": "01",
        "class": "038000",
        "cus": 104,
        "clock_mhz": 1700,
        "target": 90010,
        "vram_mib": 65520,
        "ras": "err_count",
        "firmware": {"mec": 83, "mec2": 83, "rlc": 17, "sdma": 9, "smc": 4471808, **_SECURITY_FIRMWARE},
    },
    "rx7900xtx": {
        **_RADEON,
        "device": "744c",
        "revision": "c8",
        "board_info": "cem",
        "gc": "11.0.0",
        "cus": 96,
        "clock_mhz": 2371,
        "target": 110000,
        "vram_mib": 24560,
        "firmware": {"me": 2400, "pfp": 2430, "mec": 2480, "rlc": 128, "sdma": 24, "smc": 5144576, "mes": 99},
    },
    "raphael": {
        **_RADEON,
        "device": "164e",
        "revision": "c1",
        "gc": "10.3.6",
        "cus": 2,
        "clock_mhz": 2200,
        "target": 100306,
        "vram_mib": 512,
        "kfd_mib": 31744,
        "firmware": {"me": 14, "pfp": 14, "ce": 3, "mec": 21, "rlc": 31, "sdma": 9, "smc": 5525504},
    },
}

_OTHER_KEYS = """address vendor driver numa_node physfn guest hive oam_id vbios vram_used_mib bridges
nic behind slot_width max_link_width link_width runtime_status aer errors bad_pages
first_bad_page fatal_errors ras_mask hang xgmi_links_down nic_state
lost unreachable nodes properties files"""
GPU_KEYS = frozenset(_OTHER_KEYS.split()).union(*BOARDS.values())


def validate_keys(values: Description) -> Description:
    """Return a deep copy of `values`. Raise ValueError for an unknown key, so that a typo fails the test."""
    if unknown := values.keys() - GPU_KEYS:
        raise ValueError(f"unknown GPU key {min(unknown)!r}; choose from {', '.join(sorted(GPU_KEYS))}")
    return deepcopy(values)


def gpu(model: str, address: str, **overrides: Any) -> Description:
    """Return the description of board `model` at PCI `address`, with the keys in `overrides` replaced.

    Raises ValueError if `model` isn't in BOARDS or a key is unknown.
    """
    if model not in BOARDS:
        raise ValueError(f"unknown board {model!r}; choose from {', '.join(BOARDS)}")
    return deepcopy(BOARDS[model]) | {"address": address} | validate_keys(overrides)


def count_partitions(gpu: Description) -> int:
    """Return the number of partitions that `gpu` has in its compute mode."""
    counts: dict[str, int] = {"DPX": 2, "TPX": 3, "QPX": 4, "CPX": gpu.get("xccs", 1)}
    return counts.get(gpu.get("compute", ""), 1)
