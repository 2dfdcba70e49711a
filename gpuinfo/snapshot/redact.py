"""Replaces each value that identifies a board with the same placeholder wherever it appears."""

import posixpath
import re

_KFD_IDS = re.compile(r"\b(unique_id|hive_id)(\W+)(\d{1,20})\d*")
# An RDMA device may be named for its GUID, and under Hyper-V each device's directory is.
_GUIDS = re.compile(r"(?<=x)[0-9a-f]{16}\b|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b")


class Redactor:
    def __init__(self) -> None:
        self._placeholders: dict[int | str, int] = {0: 0}

    def redact(self, path: str, text: str) -> str:
        """Return the `text` of the file at `path`, with its serial numbers and ids replaced."""
        name, value = posixpath.basename(path), text.strip()
        if name == "properties":
            return _KFD_IDS.sub(lambda match: f"{match[1]}{match[2]}{self._get_id(int(match[3]))}", text)
        if name not in ("unique_id", "serial_number", "xgmi_hive_id") or not value:
            return text
        if name == "xgmi_hive_id" and re.fullmatch(r"[0-9]{1,20}", value):
            placeholder = str(self._get_id(int(value)))
        elif name != "xgmi_hive_id" and re.fullmatch(r"[0-9a-fA-F]{16}", value):
            # KFD has the same number in decimal, and a board without a serial number repeats it.
            placeholder = f"{self._get_id(int(value, 16)):016x}"
        elif not re.search(r"[0-9A-Za-z]", value):
            placeholder = "?"  # a malformed value stays malformed
        else:
            placeholder = f"redacted-{self._get_id(value)}"
        return text.replace(value, placeholder)

    def redact_path(self, path: str) -> str:
        """Return `path` with its GUIDs replaced."""
        return _GUIDS.sub(lambda match: f"redacted{self._get_id(match[0])}", path)

    def _get_id(self, value: int | str) -> int:
        return self._placeholders.setdefault(value, len(self._placeholders))
