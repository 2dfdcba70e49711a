"""Atomic file writes."""

import os
from pathlib import Path


def write_atomically(
    path: Path, content: bytes, *, mode: int | None = None, overwrite: bool = True, suffix: str | None = None
) -> None:
    """Write `content` to a temporary file, and rename that to `path`. A symlink at `path` is replaced.

    `mode` defaults to that of the existing file, or else to what the umask allows. Raises OSError, which is
    FileExistsError if `path` exists and `overwrite` is false. A failure leaves the directory unchanged.
    `suffix` names the temporary file, and is random by default. A path's only writer can pass a constant, so
    that each write replaces the temporary file of a killed process.
    """
    if mode is None and path.exists():
        mode = path.stat().st_mode & 0o7777
    # NFD ignores a file whose name starts with a dot.
    temporary_path = path.with_name(f".gpuinfo-{suffix or os.urandom(6).hex()}")
    try:
        temporary_path.unlink(missing_ok=True)
        # The file never has a wider mode than `mode`, since `content` may be a credential.
        descriptor = os.open(temporary_path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode or 0o666)
        with open(descriptor, "wb") as file:
            if mode is not None:
                os.chmod(descriptor if os.chmod in os.supports_fd else temporary_path, mode)
            file.write(content)
            file.flush()
            os.fsync(descriptor)  # ENOSPC may be reported only here
        if not overwrite:
            path.touch(exist_ok=False)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
