"""Access to /sys or a copy of it. Readers access files only through the Sysfs protocol."""

import itertools
import os
from typing import Protocol

# A sysfs file is one page at most, and the ones read here are far shorter.
READ_LIMIT = 16384
_MAX_PAGES = 256


class Sysfs(Protocol):
    """Paths are relative to the root. Each method raises OSError as its system call would."""

    def read(self, path: str) -> str: ...

    def read_bytes(self, path: str) -> bytes: ...

    def read_all(self, path: str) -> str: ...

    def list_directory(self, path: str) -> list[str]: ...

    def read_link(self, path: str) -> str: ...

    def get_inode(self, path: str) -> int: ...


def decode_text(data: bytes) -> str:
    """Return `data` as text, up to the first NUL.

    cp and tar pad sysfs files with NULs, and a board's EEPROM can hold invalid UTF-8.
    """
    return data.partition(b"\0")[0].decode(errors="replace")


def try_list_directory(sysfs: Sysfs, path: str) -> list[str] | None:
    """Return the entries of the directory `path`, or None if it can't be listed."""
    try:
        return sysfs.list_directory(path)
    except OSError:
        return None


def make_os_error(number: int) -> OSError:
    """Return the exception that a system call raises for the errno `number`."""
    return OSError(number, os.strerror(number))


class DirectorySysfs:
    """Implements Sysfs on the directory `root`: the real /sys, or a copy of it."""

    def __init__(self, root: str) -> None:
        self._prefix = os.path.join(root, "")

    def read(self, path: str) -> str:
        """Return the first READ_LIMIT bytes of the file `path` as text."""
        return decode_text(self.read_bytes(path))

    def read_bytes(self, path: str) -> bytes:
        """Return the first READ_LIMIT bytes of the file `path`."""
        # open() would add three system calls to each of some hundreds of reads.
        descriptor = os.open(self._prefix + path, os.O_RDONLY)
        try:
            return os.read(descriptor, READ_LIMIT)
        finally:
            os.close(descriptor)

    def read_all(self, path: str) -> str:
        """Return the whole text of `path`, for a table that the kernel serves one page per read."""
        with open(self._prefix + path, "rb", buffering=0) as file:
            # The last request of file.read() may be shorter than a line, for which the driver returns EOF.
            pages = iter(lambda: file.read(READ_LIMIT), b"")
            return decode_text(b"".join(itertools.islice(pages, _MAX_PAGES)))

    def list_directory(self, path: str) -> list[str]:
        """Return the entry names of the directory `path`."""
        return os.listdir(self._prefix + path)

    def read_link(self, path: str) -> str:
        """Return the target of the symlink `path`."""
        return os.readlink(self._prefix + path)

    def get_inode(self, path: str) -> int:
        """Return the inode number of `path`, without opening it."""
        return os.stat(self._prefix + path).st_ino
