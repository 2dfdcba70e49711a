"""A tar archive read as a file tree. It is held in memory, so it can't touch anything outside itself."""

import errno
import os

from gpuinfo.errors import GpuinfoError
from gpuinfo.kernel.sysfs import READ_LIMIT, decode_text, make_os_error
from gpuinfo.snapshot.unpack import Directory, Entry, File, Symlink, split_path, unpack_archive

_MAX_LINKS_FOLLOWED = 40
_MAX_TARGET_LENGTH = 4096
_SYSFS_DIRECTORIES = frozenset({"bus", "class", "devices"})


class Archive:
    """Implements Sysfs on the sys/ directory of the archive at `path`. Raises GpuinfoError if invalid."""

    def __init__(self, path: str) -> None:
        self._root_parent, self._root = _find_root(path, unpack_archive(path))

    def read_sibling(self, name: str) -> bytes | None:
        """Return the content of the file `name` beside the sys/ directory, or None."""
        entry = self._root_parent.get(name)
        return entry.data if isinstance(entry, File) else None

    def read(self, path: str) -> str:
        return decode_text(self.read_bytes(path))

    def read_bytes(self, path: str) -> bytes:
        return self._read_file(path)[:READ_LIMIT]

    def read_all(self, path: str) -> str:
        return decode_text(self._read_file(path))

    def list_directory(self, path: str) -> list[str]:
        entry = self._resolve(path)
        if not isinstance(entry, dict):
            raise make_os_error(errno.ENOTDIR)
        return list(entry)

    def read_link(self, path: str) -> str:
        entry = self._resolve(path, follow_last=False)
        if not isinstance(entry, Symlink):
            raise make_os_error(errno.EINVAL)
        return os.fsdecode(entry.target)

    def get_inode(self, path: str) -> int:
        return id(self._resolve(path))

    def _read_file(self, path: str) -> bytes:
        entry = self._resolve(path)
        if not isinstance(entry, File):
            raise make_os_error(errno.EISDIR)
        if not entry.readable:
            raise make_os_error(errno.EACCES)
        return entry.data

    def _resolve(self, path: str, *, follow_last: bool = True) -> Entry:
        stack: list[Entry] = [self._root]
        pending = split_path(path)[::-1]
        link_count = 0
        while pending:
            part, directory = pending.pop(), stack[-1]
            if not isinstance(directory, dict):
                raise make_os_error(errno.ENOTDIR)
            if part == ".." and len(stack) > 1:
                stack.pop()
            elif part not in directory:
                raise make_os_error(errno.ENOENT)
            elif isinstance(entry := directory[part], Symlink) and (pending or follow_last):
                link_count += 1
                if link_count > _MAX_LINKS_FOLLOWED or len(entry.target) > _MAX_TARGET_LENGTH:
                    raise make_os_error(errno.ELOOP)
                if entry.target.startswith(b"/"):
                    raise make_os_error(errno.ENOENT)
                pending += split_path(os.fsdecode(entry.target))[::-1]
            else:
                stack.append(entry)
        return stack[-1]


def _find_root(path: str, top: Directory) -> tuple[Directory, Directory]:
    """Return the parent of the copy of /sys, and that copy. A sosreport has them in a subdirectory."""
    level: list[tuple[Directory, str, Directory]] = [(top, "", top)]
    while level:
        # /proc and /dev have a bus directory too, so another name counts only if it has no siblings.
        roots = [
            (parent, directory)
            for parent, name, directory in level
            if _SYSFS_DIRECTORIES & directory.keys()
            and (name == "sys" or (len(level) == 1 and "sys" not in directory))
        ]
        if len(roots) > 1:
            raise GpuinfoError(f"{path} holds {len(roots)} copies of /sys; unpack it, and pass one of them")
        if roots:
            return roots[0]
        level = [
            (directory, name, entry)
            for _, _, directory in level
            for name, entry in directory.items()
            if isinstance(entry, dict)
        ]
    raise GpuinfoError(f"{path} holds no copy of /sys; make one with `gpuinfo snapshot`")
