"""Reads an untrusted tar archive into memory, within fixed limits."""

import bz2
import gzip
import io
import lzma
import os
import tarfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gpuinfo.errors import GpuinfoError

MAX_BYTES = 64 << 20
MAX_ENTRIES = 100_000
_MAX_DEPTH = 64
_MAX_PATH = 4096
_MAX_NAME = 255
# Room for a long name, a long link target and extended attributes.
_MAX_HEADER_BYTES = 16 << 10
_MAX_HEADER_FIELDS = 64
# No file that is read is longer.
_MAX_FILE_BYTES = 4 << 20
_OPENERS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}


@dataclass(slots=True)
class File:
    data: bytes
    readable: bool


@dataclass(slots=True)
class Symlink:
    target: bytes


Directory = dict[str, "Entry"]
Entry = File | Symlink | Directory


class _RejectedError(Exception):
    pass


def unpack_archive(path: str) -> Directory:
    """Return the file tree of the archive at `path`. Raises GpuinfoError if it is invalid or too large."""
    try:
        _check_size(os.path.getsize(path))
        with open(path, "rb") as file:
            streams = (opener(file) for magic, opener in _OPENERS.items() if file.peek().startswith(magic))
            return _Unpacker(next(streams, file)).read_tree()
    except (_RejectedError, MemoryError) as error:  # an xz header can ask for gigabytes
        raise GpuinfoError(
            f"refused {path}: {str(error) or 'it needs too much memory'}; "
            "unpack it and pass its sys directory, or make one with `gpuinfo snapshot`"
        ) from error
    except PermissionError as error:
        raise GpuinfoError(f"can't read {path}: {error.strerror}; check its permissions") from error
    except (tarfile.TarError, OSError, EOFError, ValueError, IndexError, zlib.error, lzma.LZMAError):
        raise GpuinfoError(f"{path} is not a whole tar archive; make one with `gpuinfo snapshot`") from None


def split_path(path: str) -> list[str]:
    """Return the components of `path`, without empty ones and dots."""
    return [part for part in path.split("/") if part not in ("", ".")]


def _check_size(end: int) -> None:
    if end > MAX_BYTES:
        raise _RejectedError(f"it unpacks to more than {MAX_BYTES >> 20} MiB")


class _LimitedStream(io.RawIOBase):
    """tarfile reads extended headers whole, before its caller sees a size, so the limits apply here."""

    def __init__(self, stream: io.BufferedIOBase) -> None:
        self._stream = stream
        self._position = 0
        self.read_limit = _MAX_HEADER_BYTES
        self.last_read = b""

    def read(self, size: int = -1) -> bytes:
        _check_size(self._position + size)
        self.read_limit -= size
        if size < 0 or self.read_limit < 0:
            raise _RejectedError("a member's name or header is longer than any in sysfs")
        self.last_read = self._stream.read(size)
        self._position += len(self.last_read)
        return self.last_read

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        _check_size(offset)
        if offset < self._position:  # only a negative size leads back, and it would do so for ever
            raise EOFError
        self._position = self._stream.seek(offset)
        return self._position

    def tell(self) -> int:
        return self._position


class _Unpacker:
    def __init__(self, stream: io.BufferedIOBase) -> None:
        self._stream = _LimitedStream(stream)
        self._top: Directory = {}
        self._entry_count = 0
        self._byte_count = 0

    def read_tree(self) -> Directory:
        with tarfile.open(fileobj=self._stream, mode="r:") as archive:
            while member := archive.next():
                self._load(archive, member)
                # tarfile keeps every header.
                member.name = member.linkname = member.uname = member.gname = ""
                member.pax_headers, member.sparse = {}, None
                self._stream.read_limit = _MAX_HEADER_BYTES
        # tarfile takes a missing or damaged header for the end, which would read as a smaller host.
        if self._stream.last_read != bytes(tarfile.BLOCKSIZE):
            raise EOFError
        self._stream.read_limit = 2 * tarfile.RECORDSIZE
        self._stream.read(self._stream.read_limit)  # past the padding, so that gzip verifies its checksum
        return self._top

    def _load(self, archive: tarfile.TarFile, member: tarfile.TarInfo) -> None:
        self._byte_count += abs(member.size)  # sparse files unpack to more than they take
        _check_size(self._byte_count)
        self._count_entry()
        if len(member.pax_headers) > _MAX_HEADER_FIELDS:
            raise _RejectedError("a member's header is longer than any in sysfs")
        if member.isdir():
            self._add(member.name, {})
        elif member.issym():
            self._add(member.name, Symlink(os.fsencode(member.linkname)))
        elif member.islnk() and (original := self._find_file(member.linkname)):
            self._add(member.name, original)
        elif member.isreg() and (content := archive.extractfile(member)):
            self._stream.read_limit = MAX_BYTES
            data = content.read(min(member.size, _MAX_FILE_BYTES))
            self._add(member.name, File(data, readable=bool(member.mode & 0o444)))

    def _count_entry(self) -> None:
        self._entry_count += 1
        if self._entry_count > MAX_ENTRIES:
            raise _RejectedError(f"it has more than {MAX_ENTRIES:,} entries")

    def _find_file(self, path: str) -> File | None:
        entry: Entry | None = self._top
        for part in split_path(path):
            entry = entry.get(part) if isinstance(entry, dict) else None
        return entry if isinstance(entry, File) else None

    def _add(self, path: str, entry: Entry) -> None:
        parts = split_path(path)
        if ".." in parts:
            raise _RejectedError(f"the path {path[:80]!r} leaves the archive")
        if len(parts) > _MAX_DEPTH or len(path) > _MAX_PATH or any(len(part) > _MAX_NAME for part in parts):
            raise _RejectedError(f"the path {path[:80]!r} is longer than any in sysfs")
        directory = self._top
        for part in parts[:-1]:
            if part not in directory:
                self._count_entry()  # an implicit directory takes as much memory
            child = directory.setdefault(part, {})
            if not isinstance(child, dict):
                raise _RejectedError(f"the path {path[:80]!r} goes through a link or a file")
            directory = child
        if parts and not (isinstance(entry, dict) and parts[-1] in directory):
            directory[parts[-1]] = entry
