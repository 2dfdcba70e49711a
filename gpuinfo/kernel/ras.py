"""Reads a GPU's RAS files. Reading a count may query the firmware, and may block during a reset.

The driver keeps running totals, so a read doesn't affect other monitors. A reader raises OSError or
ValueError for an unreadable or malformed file, unless it says otherwise.
"""

import math
import re
from collections import Counter, defaultdict
from contextlib import suppress

from pydantic import Field

from gpuinfo.kernel.parsers import MIB, extract_field, parse_integer
from gpuinfo.kernel.reader import Reader
from gpuinfo.kernel.sysfs import Sysfs
from gpuinfo.records import Gpu, Record

MEMORY_BLOCK = "umc"

# In the order of their bits in ras/features: the kernel's enum amdgpu_ras_block.
_BLOCKS = "umc sdma gfx mmhub athub pcie_bif hdp xgmi_wafl df smn sem mp0 mp1 fuse mca vcn jpeg ih mpio mmsch"
# Newer drivers give MI300 and later only the second name.
_COUNT_FILE = re.compile(r"(\w{1,32})_err_count|aca_(\w{1,32})", re.ASCII)
_FIELDS = {"ue": "uncorrectable", "ce": "correctable", "de": "deferred"}
_PAGE_SHIFT = 12
# AMD's default threshold for bad pages (amdgpu_ras_validate_threshold), for the MI200, MI300 and MI350.
_PAGE_LIMIT = 128
_PAGE_LIMIT_TARGETS = ("gfx90a", "gfx942", "gfx950")
# For other chips, one page for this much VRAM.
_VRAM_BYTES_PER_BAD_PAGE = 100 * MIB


class RasBlock(Record):
    """One hardware block's errors since the driver was loaded."""

    block: str
    enabled: bool | None = None
    uncorrectable: int | None = None
    correctable: int | None = None
    deferred: int | None = None


class BadPages(Record):
    """Pages of VRAM that have had errors. The board stores them across reboots."""

    retired: int = 0
    pending: int = 0
    failed: int = Field(default=0, description="Pages that couldn't be retired, and so may still be used.")
    out_of_range: int = Field(default=0, description="Pages past the end of VRAM, which no job can use.")
    limit: int | None = Field(default=None, description="AMD's threshold for servicing the GPU.")

    @property
    def total(self) -> int:
        """The number of bad pages in any state."""
        return self.retired + self.pending + self.failed + self.out_of_range


def read_event_state(sysfs: Sysfs, directory: str) -> str | None:
    """Return ras/event_state in `directory`, or None on error. This doesn't access the hardware.

    The text changes when any GPU of the hive has had a serious error.
    """
    return Reader(sysfs, directory, []).read("ras/event_state", str)


def has_fatal_event(event_state: str | None) -> bool:
    """Return whether the text `event_state` counts a fatal error since the driver was loaded."""
    return re.search(r"^Fatal Error: count:0*[1-9]", event_state or "", re.MULTILINE) is not None


def read_features(sysfs: Sysfs, directory: str) -> dict[str, bool]:
    """Return whether `directory`/ras/features enables each block. It is empty on error."""
    with suppress(OSError, ValueError):
        text = sysfs.read(f"{directory}/ras/features")
        mask = int(extract_field(r"\Afeature mask: 0x([0-9a-f]{1,16})\b", text, "feature mask"), 16)
        return {name: bool(mask >> bit & 1) for bit, name in enumerate(_BLOCKS.split())}
    return {}


def is_disabled_by_parameter(sysfs: Sysfs) -> bool:
    """Return whether ras_enable or ras_mask in module/amdgpu/parameters is 0. No GPU then has ras/."""
    files = Reader(sysfs, "module/amdgpu/parameters", [])
    return any(files.read(name, str.strip) == "0" for name in ("ras_enable", "ras_mask"))


def lacks_event_state(sysfs: Sysfs, directory: str) -> bool:
    """Return whether ras/ in `directory` has no event_state file."""
    return "event_state" not in sysfs.list_directory(f"{directory}/ras")


def list_blocks(sysfs: Sysfs, directory: str, enabled: dict[str, bool]) -> list[tuple[RasBlock, list[str]]]:
    """Return each block that is `enabled` or has counters in `directory`/ras, and the counters' paths."""
    paths = defaultdict(list)
    for name in sorted(sysfs.list_directory(f"{directory}/ras")):
        if match := _COUNT_FILE.fullmatch(name):
            paths[match[1] or match[2]].append(f"{directory}/ras/{name}")
    return [
        (RasBlock(block=name, enabled=enabled.get(name)), paths[name])
        for name in dict.fromkeys([*_BLOCKS.split(), *paths])
        if enabled.get(name) or name in paths
    ]


def read_counts(
    sysfs: Sysfs, block: RasBlock, paths: list[str], previous: RasBlock
) -> tuple[RasBlock, list[Exception]]:
    """Return `block` with the highest counts in the files at `paths`, and the errors. Never raises.

    A file that can't be read contributes the counts of `previous`.
    """
    readings = []
    failures: list[Exception] = []
    for path in paths:
        try:
            readings.append(_parse_counts(block.block, sysfs.read(path)))
        except (OSError, ValueError) as error:
            readings.append(previous.model_dump(exclude_none=True))
            failures.append(error)
    max_counts = {
        field: max((counts[field] for counts in readings if field in counts), default=None)
        for field in _FIELDS.values()
    }
    return block.model_copy(update=max_counts), failures


def read_bad_pages(sysfs: Sysfs, directory: str, gpu: Gpu) -> BadPages:
    """Return the number of pages in each state in ras/gpu_vram_bad_pages, in the `directory` of `gpu`."""
    text = sysfs.read_all(f"{directory}/ras/gpu_vram_bad_pages")
    rows = re.findall(r"^0x([0-9a-f]+) : 0x[0-9a-f]+ : ([RPF])$", text, re.MULTILINE)
    if text.strip() and not rows:
        raise ValueError("malformed gpu_vram_bad_pages table")
    # F only says that the page has no reservation, which one past the end of VRAM never gets.
    end = gpu.vram_bytes or math.inf
    flags = Counter(flag for page, flag in rows if int(page, 16) << _PAGE_SHIFT < end)
    return BadPages(
        retired=flags["R"],
        pending=flags["P"],
        failed=flags["F"],
        out_of_range=len(rows) - flags.total(),
        limit=_read_page_limit(sysfs, directory, gpu) if rows else None,
    )


def _read_page_limit(sysfs: Sysfs, directory: str, gpu: Gpu) -> int | None:
    """Only debugfs has the threshold in force. It is doubled for version 13.0.14 of the MP0 block."""
    if gpu.gfx_target not in _PAGE_LIMIT_TARGETS:
        return gpu.vram_bytes and gpu.vram_bytes // _VRAM_BYTES_PER_BAD_PAGE
    revision = Reader(sysfs, directory, []).read("ip_discovery/die/0/MP0/0/revision", parse_integer)
    return 2 * _PAGE_LIMIT if revision == 14 else _PAGE_LIMIT


def _parse_counts(block: str, text: str) -> dict[str, int]:
    if not (rows := re.findall(r"^([ucd]e): ([0-9]{1,20})$", text, re.M)):
        # During a reset, the text is "Query currently inaccessible".
        raise ValueError(f"{block}: the driver says {text.strip()[:60]!r}")
    return {_FIELDS[kind]: int(count) for kind, count in rows}
