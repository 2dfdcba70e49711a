"""Parsers for the kernel's formats. Each raises ValueError on text that the kernel wouldn't write."""

import re
from collections.abc import Iterable

from gpuinfo.records import BoardType

MIB = 1 << 20

_PROPERTY = re.compile(r"^(\w+)[ \t]+(\d{1,20})[ \t\r]*\n", re.ASCII | re.MULTILINE)


def _match(pattern: str, text: str) -> str:
    match = re.fullmatch(pattern, text.strip(), re.ASCII | re.IGNORECASE)
    if match is None:
        raise ValueError(f"unexpected content {text.strip()[:40]!r}" if text.strip() else "empty value")
    return match[1]


def extract_field(pattern: str, text: str, field_name: str) -> str:
    """Return group 1 of the multiline `pattern` in `text`. Raises ValueError, which names `field_name`."""
    if match := re.search(pattern, text, re.MULTILINE):
        return match[1]
    raise ValueError(f"no {field_name} in {text.strip()[:40]!r}")


def parse_pci_id(text: str) -> str:
    """Return the vendor or device id in `text` as four lower-case hex digits."""
    return _match(r"0x([0-9a-f]{4})", text).lower()


def parse_pci_revision(text: str) -> str:
    """Return the revision in `text` as two lower-case hex digits."""
    return _match(r"0x([0-9a-f]{2})", text).lower()


def parse_pci_class(text: str) -> str:
    """Return the base class and subclass in `text`, without the programming interface."""
    return _match(r"0x([0-9a-f]{4})[0-9a-f]{2}", text).lower()


def parse_firmware_version(text: str) -> int:
    """Return the value of `text`, which has eight hex digits."""
    return int(_match(r"0x([0-9a-f]{8})", text), 16)


def parse_flag(text: str) -> bool:
    """Return whether `text` is 0x1 rather than 0x0."""
    return _match(r"0x([01])", text) == "1"


def parse_integer(text: str) -> int:
    """Return the unsigned decimal integer in `text`."""
    return int(_match(r"(\d{1,20})", text))


def parse_numa_node(text: str) -> int | None:
    """Return the NUMA node in `text`, or None for -1."""
    node = int(_match(r"(-1|\d{1,5})", text))
    return None if node < 0 else node


def parse_cpu_list(text: str) -> str | None:
    """Return the CPU ranges in `text`, or None if it is blank."""
    return _match(r"([\d,-]*)", text) or None


def parse_size(text: str) -> int | None:
    """Return the byte count in `text`, or None for 0. Only a multiple of 1 MiB may lack the newline."""
    value = parse_integer(text)
    return (parse_terminated_integer(text) if value % MIB else value) or None


def parse_terminated_integer(text: str) -> int:
    """Return the integer in `text`, which must end in a newline to prove that it isn't truncated."""
    value = parse_integer(text)
    if not text.endswith("\n"):
        raise ValueError(f"truncated value {text!r}: no trailing newline")
    return value


def parse_hive_id(text: str) -> str | None:
    """Return the decimal hive id in `text`, or None for 0."""
    value = parse_terminated_integer(text)
    return str(value) if value else None


def parse_unique_id(text: str) -> str | None:
    """Return the 16 hex digits of `text` in lower case, or None if it is blank."""
    return _match(r"([0-9a-f]{16}|)", text).lower() or None


def parse_optional_text(text: str) -> str | None:
    """Return `text` stripped, or None if it is blank, as the kernel leaves an unknown value."""
    return parse_required_text(text) if text.strip() else None


def parse_required_text(text: str) -> str:
    """Return `text` stripped. It must contain a letter or a digit."""
    _match(r"(?s)(.*?[a-z0-9].*)", text)
    return text.strip()


def parse_vram_vendor(text: str) -> str | None:
    """Return the vendor in `text`, or None for "unknown"."""
    vendor = parse_required_text(text)
    return None if vendor == "unknown" else vendor


def parse_board_type(text: str) -> BoardType | None:
    """Return the board type in the `text` of board_info, or None if it is neither oam nor cem."""
    kind = _match(r"type : (\w+)", text)
    return "oam" if kind == "oam" else "cem" if kind == "cem" else None


def parse_compute_mode(text: str) -> str | None:
    """Return the compute partition mode in `text`, or None for UNKNOWN."""
    mode = _match(r"([a-z]PX|UNKNOWN)", text).upper()
    return None if mode == "UNKNOWN" else mode


def parse_memory_mode(text: str) -> str | None:
    """Return the memory partition mode in `text`, or None for UNKNOWN."""
    mode = _match(r"(NPS\d{1,2}|UNKNOWN)", text).upper()
    return None if mode == "UNKNOWN" else mode


def parse_modes(text: str) -> tuple[str, ...]:
    """Return the partition modes that `text` lists, which are none for "Not supported"."""
    mode_list = _match(r"((?:(?:[a-z]PX|NPS\d{1,2})(?:[, ]+|$))+|Not supported)", text)
    return tuple(re.findall(r"[A-Z]PX|NPS\d+", mode_list.upper()))


def parse_properties(text: str) -> dict[str, int]:
    """Return KFD's `key value` lines in `text`, without those that are malformed or lack a newline."""
    return {key: int(value) for key, value in _PROPERTY.findall(text)}


def parse_bank_size(text: str) -> int | None:
    """Return size_in_bytes from the `text` of a KFD memory bank's properties, or None for 0."""
    return parse_size(extract_field(r"^size_in_bytes[ \t]+(.*\n?)", text, "size_in_bytes"))


def find_lowest_index(prefix: str, names: Iterable[str] | None) -> int | None:
    """Return the lowest number that follows `prefix` in `names`, such as 1 for card1, or None."""
    numbers = (name[len(prefix) :] for name in names or () if name.startswith(prefix))
    return min((int(number) for number in numbers if number.isdecimal()), default=None)


def format_gfx_target(version: int) -> str:
    """Return the compiler's name for KFD's gfx_target_version `version`: 90010 is gfx90a."""
    major, minor, stepping = version // 10000, version // 100 % 100, version % 100
    if not (6 <= major < 100 and minor < 16 and stepping < 16):
        raise ValueError(f"invalid gfx_target_version {version}")
    return f"gfx{major}{minor:x}{stepping:x}"
