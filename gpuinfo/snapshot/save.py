"""Writes a snapshot atomically."""

import os
from pathlib import Path

from gpuinfo.errors import GpuinfoError
from gpuinfo.files import write_atomically


def save_snapshot(content: bytes, path: str, *, replace: bool) -> None:
    """Write `content` to `path`, which may exist only if `replace`.

    Raises GpuinfoError, and then leaves the old file unchanged and no partial file.
    """
    try:
        if not replace and os.path.lexists(path):
            raise FileExistsError
        if os.path.exists(path) and not os.path.isfile(path):  # a device or a pipe must stay one
            Path(path).write_bytes(content)
        else:
            write_atomically(Path(os.path.realpath(path)), content, overwrite=replace)
    except FileExistsError as error:
        raise GpuinfoError(f"{path} exists; choose another name, or pass --force") from error
    except OSError as error:
        raise GpuinfoError(f"can't write {path}: {error.strerror}; choose another path") from error
