"""Serializes a recording as a file tree in a gzipped tar archive."""

import io
import posixpath
import tarfile
from collections.abc import Iterable

from gpuinfo.snapshot.recorder import Recording
from gpuinfo.snapshot.redact import Redactor
from gpuinfo.snapshot.replay import MANIFEST_NAME


def pack_recording(recording: Recording) -> bytes:
    """Return `recording` as a gzipped tar archive, with identifying values redacted."""
    redactor = Redactor()
    device_paths = _resolve_device_links(recording)

    def resolve_path(path: str) -> str:
        """Return the real path of `path`, which may lead through a device link."""
        link = next((parent for parent in _iterate_parents(path) if parent in device_paths), None)
        return device_paths[link] + path.removeprefix(link) if link else path

    # Files come first, so that their placeholders get the same numbers on every host.
    contents = {
        resolve_path(path): redactor.redact(path, text).encode() for path, text in recording.files.items()
    }
    contents |= {resolve_path(path): data for path, data in recording.binary_files.items()}
    # Elsewhere only a target's last part counts, and the rest could lead out of the archive.
    targets = {
        resolve_path(path): target if path in device_paths else posixpath.basename(target.rstrip("/"))
        for path, target in recording.links.items()
    }
    directories = {*map(resolve_path, _list_directories(recording)), *device_paths.values()}
    # Listed as on the host, and unreadable in an unpacked copy too, except to root.
    unreadable = set(map(resolve_path, recording.unreadable_files)) - contents.keys()
    stat_only = set(map(resolve_path, recording.inodes)).difference(
        directories, unreadable, contents, targets
    )
    parents = _collect_parents([*contents, *targets, *directories, *unreadable, *stat_only])

    manifest = recording.manifest.model_copy()
    manifest.errors, manifest.link_errors = (
        {redactor.redact_path(path): number for path, number in errors.items()}
        for errors in (manifest.errors, manifest.link_errors)
    )
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz", compresslevel=6) as archive:

        def add_member(
            path: str, kind: bytes, mode: int = 0o644, data: bytes = b"", target: str = ""
        ) -> None:
            header = tarfile.TarInfo(redactor.redact_path(path))
            header.type, header.mode, header.size = kind, mode, len(data)
            header.linkname = redactor.redact_path(target)
            archive.addfile(header, io.BytesIO(data))

        add_member(MANIFEST_NAME, tarfile.REGTYPE, data=manifest.model_dump_json(indent=1).encode())
        for path in sorted(directories - targets.keys()):
            add_member(f"sys/{path}", tarfile.DIRTYPE, mode=0o755)
        for path, data in (dict.fromkeys(sorted(stat_only - parents), b"") | contents).items():
            add_member(f"sys/{path}", tarfile.REGTYPE, data=data)
        for path in sorted(targets.keys() - parents):
            add_member(f"sys/{path}", tarfile.SYMTYPE, target=targets[path])
        for path in sorted(unreadable - parents):
            add_member(f"sys/{path}", tarfile.REGTYPE, mode=0)
    return buffer.getvalue()


def _resolve_device_links(recording: Recording) -> dict[str, str]:
    """Return the real path of each link from a bus or a class to a device."""
    targets = {
        path: posixpath.normpath(posixpath.join(posixpath.dirname(path), target))
        for path, target in recording.links.items()
        if posixpath.dirname(path) == "bus/pci/devices"
        or (path.startswith("class/") and path.count("/") == 2)
    }
    return {path: target for path, target in targets.items() if target.startswith("devices/")}


def _list_directories(recording: Recording) -> set[str]:
    """Return the listed directories, and each entry of theirs whose existence affects discovery."""
    # A KFD node or a PCI function is there even if none of its files could be read.
    failed_parents = _collect_parents(recording.failed)
    return set(recording.listings).union(
        f"{directory}/{name}"
        for directory, names in recording.listings.items()
        for name in names
        if posixpath.basename(directory) in ("drm", "bus") or f"{directory}/{name}" in failed_parents
    )


def _iterate_parents(path: str) -> Iterable[str]:
    while path := path.rpartition("/")[0]:
        yield path


def _collect_parents(paths: Iterable[str]) -> set[str]:
    return {directory for path in paths for directory in _iterate_parents(path)}
