"""Records the result of every read of a host."""

import errno
import posixpath
import threading
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field
from typing import TypeVar

from gpuinfo.discovery.host import Host
from gpuinfo.kernel import drm
from gpuinfo.snapshot.replay import Manifest

T = TypeVar("T")


@dataclass
class Recording:
    """The results by path. Paths are as requested, and may lead through links."""

    manifest: Manifest = field(default_factory=lambda: Manifest(format_version=2))
    files: dict[str, str] = field(default_factory=dict)
    binary_files: dict[str, bytes] = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)
    listings: dict[str, list[str]] = field(default_factory=dict)
    inodes: dict[str, int] = field(default_factory=dict)
    failed: set[str] = field(default_factory=set)
    unreadable_files: set[str] = field(default_factory=set)


class Recorder:
    """Implements Sysfs by forwarding to `host` and recording the results. It is thread-safe."""

    def __init__(self, host: Host) -> None:
        # Whether two reads of one path had different results.
        self.is_inconsistent = False
        self._sysfs, self._query = host.sysfs, host.query_render_node
        self._recording = Recording()
        self._errors = self._recording.manifest.errors
        self._pending_paths: set[str] = set()
        self._lock = threading.Lock()

    def finish(self) -> Recording:
        """Return a copy of the recording, in which a read that still blocks has timed out."""
        with self._lock:
            recording = deepcopy(self._recording)
            recording.manifest.errors |= dict.fromkeys(self._pending_paths, errno.ETIMEDOUT)
            recording.unreadable_files |= self._pending_paths
        return recording

    def read(self, path: str) -> str:
        return self._record_file(self._recording.files, self._sysfs.read, path)

    def read_bytes(self, path: str) -> bytes:
        return self._record_file(self._recording.binary_files, self._sysfs.read_bytes, path)

    def read_all(self, path: str) -> str:
        return self._record_file(self._recording.files, self._sysfs.read_all, path)

    def list_directory(self, path: str) -> list[str]:
        return self._record(self._recording.listings, self._errors, self._sysfs.list_directory, path)

    def read_link(self, path: str) -> str:
        errors = self._recording.manifest.link_errors
        return self._record(self._recording.links, errors, self._sysfs.read_link, path)

    def get_inode(self, path: str) -> int:
        return self._record(self._recording.inodes, {}, self._sysfs.get_inode, path)

    def query_render_node(self, minor: int, binding_id: int) -> drm.DeviceInfo | None:
        """Forward the query for `minor` and `binding_id`, and record its result or errno."""
        self._record_render_node(minor, errno.ETIMEDOUT)  # unless it returns
        try:
            device_info = self._query(minor, binding_id) if self._query else None
        except OSError as error:
            self._record_render_node(minor, error.errno or errno.EIO)
            raise
        self._record_render_node(minor, device_info)
        return device_info

    def _record_render_node(self, minor: int, result: drm.DeviceInfo | int | None) -> None:
        with self._lock:
            self._recording.manifest.render_nodes.pop(minor, None)
            if result:
                self._recording.manifest.render_nodes[minor] = result

    def _record_file(self, values: dict[str, T], read: Callable[[str], T], path: str) -> T:
        with self._lock:
            self._pending_paths.add(path)
        try:
            return self._record(values, self._errors, read, path)
        finally:
            with self._lock:
                self._pending_paths.discard(path)
                if self._errors.get(path, errno.ENOTDIR) != errno.ENOTDIR:
                    self._recording.unreadable_files.add(path)

    def _record(self, values: dict[str, T], errors: dict[str, int], read: Callable[[str], T], path: str) -> T:
        try:
            result = read(path)
        except OSError as error:
            directory, name = posixpath.split(path)
            with self._lock:
                self.is_inconsistent |= path in values
                self._recording.failed.add(path)
                # A file that is listed but gone means unknown, where one that isn't listed may mean 0.
                is_listed = name in self._recording.listings.get(directory, ())
                if error.errno != errno.ENOENT or is_listed or path in self._recording.inodes:
                    errors[path] = error.errno or errno.EIO
            raise
        with self._lock:
            self.is_inconsistent |= values.setdefault(path, result) != result or path in errors
        return result
