"""A cache of slow build results, in the user's cache directory."""

import fcntl
import hashlib
import os
import shutil
import sys
import time
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "amdgpu-labeller"
_START_TIME = time.monotonic()


def log_progress(text):
    minutes, seconds = divmod(int(time.monotonic() - _START_TIME), 60)
    print(f"[{minutes}:{seconds:02}] {text}", file=sys.stderr, flush=True)


def compute_digest(*paths, text=""):
    """Return a short hash of `text` and of the files at or below `paths`."""
    hasher = hashlib.sha256(text.encode())
    for path in paths:
        for file in [path, *sorted(path.rglob("*"))]:
            if file.is_file() and file.suffix != ".pyc":
                hasher.update(bytes(file.relative_to(path.parent)) + file.read_bytes())
    return hasher.hexdigest()[:12]


def get_or_build(name, key, build):
    """Return the cache directory `name`, as filled by `build(directory)`.

    It is rebuilt if `key` changed or the previous build didn't finish.
    """
    directory, key_file = CACHE / name, CACHE / f"{name}.key"
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (directory.exists() and key_file.exists() and key_file.read_text() == key):
            log_progress(f"Building {directory} ...")
            key_file.unlink(missing_ok=True)
            shutil.rmtree(directory, ignore_errors=True)
            directory.mkdir()
            build(directory)
            key_file.write_text(key)
    return directory
