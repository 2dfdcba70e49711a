"""The environment variables that select a process's devices, read as ROCr and HIP read them.

The two differ in nearly every detail. ROCr's rules are in amd_filter_device.cpp, and HIP's in rocdevice.cpp
and flags.cpp. Each function takes the devices' UUIDs in order, and returns the selected indices.
"""

import re
from collections.abc import Mapping, Sequence

Uuids = Sequence[str | None]

_C_WHITESPACE = " \t\n\v\f\r"
_MIN_UUID_PREFIX_LENGTH = len("GPU-") + 1
# The UUID that ROCr reports to HIP for a device that has no id.
_NO_UUID = "GPU-XX"


def select_devices(uuids: Uuids, environment: Mapping[str, str]) -> list[int]:
    """Return the indices into `uuids` that the *_VISIBLE_DEVICES variables of `environment` select."""
    indices = _apply_rocr_mask(uuids, environment.get("ROCR_VISIBLE_DEVICES"))
    for variable in ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"):
        if mask := _parse_hip_flag(environment.get(variable)):
            return [indices[index] for index in _apply_hip_mask([uuids[index] for index in indices], mask)]
    return indices


def _apply_rocr_mask(uuids: Uuids, mask: str | None) -> list[int]:
    """The list ends at the first item that is invalid, ambiguous or repeated."""
    if mask is None:
        return list(range(len(uuids)))
    selected: list[int] = []
    for raw_item in mask.removesuffix(",").split(",")[: len(uuids)]:
        item = raw_item.strip(_C_WHITESPACE).upper()
        if not item:
            return []  # ROCr throws on an empty item, and so fails to start
        index = _find_by_uuid_prefix(uuids, item) if item.startswith("G") else _parse_c_integer(item)
        if index is None or index in selected or not 0 <= index < len(uuids):
            break
        selected.append(index)
    return selected


def _find_by_uuid_prefix(uuids: Uuids, prefix: str) -> int | None:
    matches = [index for index, uuid in enumerate(uuids) if uuid and uuid.upper().startswith(prefix)]
    return matches[0] if len(matches) == 1 and len(prefix) >= _MIN_UUID_PREFIX_LENGTH else None


def _parse_c_integer(text: str) -> int | None:
    """Parse `text` as strtol does, so 010 is 8."""
    for digits, base in (("0X[0-9A-F]+", 16), ("0[0-7]*", 8), ("[1-9][0-9]{0,17}", 10)):
        if re.fullmatch(f"[+-]?{digits}", text):
            return int(text, base)
    return None


def _parse_hip_flag(value: str | None) -> str:
    """HIP strips double quotes, and treats an empty variable as a space, which selects no device."""
    if value is None:
        return ""
    quoted = re.fullmatch(r' *"(.*)" *', value, re.DOTALL)
    return quoted[1] if quoted else value or " "


def _apply_hip_mask(uuids: Uuids, mask: str) -> list[int]:
    """The list ends at the first invalid item. Repeats are skipped; an ambiguous UUID is its first GPU."""
    index_by_text = {str(index): index for index in range(len(uuids))}
    selected: dict[int, None] = {}
    for item in mask.split(","):
        matches = (index for index, uuid in enumerate(uuids) if (uuid or _NO_UUID).startswith(item))
        index = next(matches, None) if item.startswith("GPU-") else index_by_text.get(item)
        if index is None:
            break
        selected[index] = None
    return list(selected)
