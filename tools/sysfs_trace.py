"""Lists the sysfs paths that gpuinfo accesses. As a script, it writes those of /sys to a tar archive.

Unlike `gpuinfo snapshot`, the archive keeps every symbolic link. The driver guest runs this file on its own.
"""

import io
import os
import sys
import tarfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from gpuinfo.api.opening import open_host
from gpuinfo.snapshot.record import take_snapshot


class _TracingSysfs:
    def __init__(self, sysfs: object) -> None:
        self._sysfs = sysfs
        self.accesses: set[tuple[str, str]] = set()

    def __getattr__(self, method: str) -> Callable[[str], object]:
        def call(path: str) -> object:
            self.accesses.add((method, path))
            return getattr(self._sysfs, method)(path)

        return call


def trace_accesses(root: Path) -> list[tuple[str, str]]:
    """Return each Sysfs method and path that a snapshot of `root` uses. That covers every command."""
    host = open_host(root)
    sysfs = _TracingSysfs(host.sysfs)
    take_snapshot(replace(host, sysfs=sysfs))
    return sorted(sysfs.accesses)


def _list_entries(path: Path) -> Iterator[Path]:
    """Yield the real path of each directory entry that resolving `path` passes, where it exists."""
    for prefix in [*reversed(path.parents), path]:
        entry = prefix.parent.resolve() / prefix.name
        if os.path.lexists(entry):
            yield entry
        if entry.is_symlink():
            yield from _list_entries(Path(os.path.normpath(entry.parent / entry.readlink())))


def write_archive(root: Path, output_path: str) -> None:
    """Write the entries that gpuinfo accesses or lists. A file that it doesn't read is empty."""
    entries, contents = set(), {}
    for method, relative_path in trace_accesses(root):
        path = root / relative_path
        entries.update(_list_entries(path))
        if method == "list_directory" and path.is_dir():
            entries.update(path.resolve().iterdir())
        elif method in ("read", "read_bytes", "read_all") and path.is_file():
            contents[path.resolve()] = path.read_bytes()
    with tarfile.open(output_path, "w:gz") as archive:
        for entry in sorted(entry for entry in entries if root in entry.parents):
            header, data = archive.gettarinfo(entry), contents.get(entry, b"")
            header.size, header.mtime = len(data), 0
            archive.addfile(header, io.BytesIO(data))


if __name__ == "__main__":
    write_archive(Path("/sys"), sys.argv[1])
