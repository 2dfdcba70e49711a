"""Product names, from the built-in catalog and from libdrm's table, amdgpu.ids."""

import os
import re

from gpuinfo.catalog import products
from gpuinfo.errors import GpuinfoError

# By device id and revision, in lower-case hex.
NameTable = dict[tuple[str, str], str]

INSTALLED_TABLE = "/usr/share/libdrm/amdgpu.ids"
MAX_LENGTH = 1 << 20

# As in libdrm, a name ends at the next comma, or where a C string would.
_ROW = re.compile(
    r"^[ \t]*([0-9a-f]{1,4})[ \t]*,[ \t]*([0-9a-f]{1,2})[ \t]*,[ \t]*([^\s,\0][^\n,\0]*)", re.I | re.M
)


def parse_table(text: str) -> NameTable:
    """Return the names in `text`, which has the format of amdgpu.ids."""
    # Reversed, because the first row for an id and revision wins.
    return {
        (device_id.lower().zfill(4), revision.lower().zfill(2)): name.strip()
        for device_id, revision, name in reversed(_ROW.findall(text))
    }


def load_table(path: str | os.PathLike[str]) -> NameTable:
    """Return the table at `path`. Raises GpuinfoError if it is unreadable, too large or has no row."""
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            text = file.read(MAX_LENGTH + 1)
    except OSError as error:
        raise GpuinfoError(f"can't read the name table {path}: {error.strerror}; check the path") from error
    if len(text) > MAX_LENGTH:
        raise GpuinfoError(f"{path} is over 1 MiB, too large for a name table; give libdrm's amdgpu.ids")
    if table := parse_table(text):
        return table
    raise GpuinfoError(
        f"{path} has no 'device, revision, name' line; give libdrm's amdgpu.ids, saved as UTF-8 text"
    )


def load_installed_table() -> NameTable:
    """Return the rows of the installed amdgpu.ids, if any, that the built-in catalog lacks."""
    try:
        table = load_table(INSTALLED_TABLE)
    except GpuinfoError:
        return {}
    # A distribution's table may be years old, and some of its rows wrong.
    return {key: name for key, name in table.items() if get_built_in_name(*key) is None}


def get_built_in_name(device_id: str | None, revision: str | None) -> str | None:
    """Return the catalog's name for `device_id` and `revision`, or None."""
    if board := products.INSTINCT.get(device_id or ""):
        return f"AMD {board.name}"
    for name, revisions in products.BY_REVISION.get(device_id or "", {}).items():
        if revision and (revisions == products.ANY_REVISION or revision in revisions.split()):
            return f"AMD {name}"
    return None


def get_sole_model_name(device_id: str | None) -> str | None:
    """Return the name for any revision of `device_id` if only one model has that id, or None."""
    if device_id is None or device_id not in products.SOLE_MODEL_IDS.split():
        return None
    (name,) = products.BY_REVISION[device_id]
    return f"AMD {name}"
