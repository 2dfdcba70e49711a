"""Opens a snapshot as a Host. Its manifest stores what a file tree can't represent."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field, ValidationError

from gpuinfo.catalog import names
from gpuinfo.discovery.host import Environment, Host
from gpuinfo.errors import GpuinfoError
from gpuinfo.kernel import drm
from gpuinfo.kernel.sysfs import make_os_error
from gpuinfo.snapshot.archive import Archive

MANIFEST_NAME = "snapshot.json"

Errno = Annotated[int, Field(gt=0, lt=4096)]


class Manifest(BaseModel):
    format_version: Literal[1, 2] = 1
    # Reads that failed, by path: these reproduce KFD's permission errors.
    errors: dict[str, Errno] = {}
    # Since format 2, links that couldn't be read. The same path may be a readable directory.
    link_errors: dict[str, Errno] = {}
    # Each render node's query result or errno, by minor.
    render_nodes: dict[int, drm.DeviceInfo | Errno] = {}
    # The rows of the host's amdgpu.ids that named its GPUs.
    amdgpu_ids: str | None = None
    # Since format 2: what lies outside /sys, and whether the health checks' files are here.
    environment: Environment | None = None
    has_vitals: bool = False


class _Replay(Archive):
    """An archive whose reads fail where the recorded ones did."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        content = self.read_sibling(MANIFEST_NAME)
        try:
            self.manifest = Manifest.model_validate_json(content or "{}")
        except ValidationError as error:
            raise GpuinfoError(
                f"{path}: its {MANIFEST_NAME} is damaged or from a newer gpuinfo; upgrade, or take it again"
            ) from error
        self.manifest.has_vitals |= content is None  # a plain tar of /sys has every file
        if not self.manifest.has_vitals:  # format 1 lacks this directory where amdgpu wasn't loaded
            self._root.setdefault("module", {})

    def _read_file(self, path: str) -> bytes:
        _raise_if_errno(self.manifest.errors.get(path))
        return super()._read_file(path)

    def list_directory(self, path: str) -> list[str]:
        _raise_if_errno(self.manifest.errors.get(path))
        return super().list_directory(path)

    def read_link(self, path: str) -> str:
        _raise_if_errno(self.manifest.link_errors.get(path) or self.manifest.errors.get(path))
        return super().read_link(path)

    def query_render_node(self, minor: int, _binding_id: int) -> drm.DeviceInfo | None:
        return _raise_if_errno(self.manifest.render_nodes.get(minor))


def _raise_if_errno(result: drm.DeviceInfo | int | None) -> drm.DeviceInfo | None:
    if isinstance(result, int):
        raise make_os_error(result)
    return result


def open_snapshot(path: str) -> Host:
    """Return the Host in the archive at `path`. Raises GpuinfoError if the archive is invalid.

    A plain tar of /sys has no manifest, and so gets this machine's name table.
    """
    replay = _Replay(path)
    manifest, rows = replay.manifest, replay.manifest.amdgpu_ids
    table = names.load_installed_table() if rows is None else names.parse_table(rows)
    query = replay.query_render_node
    return Host(replay, table, query, environment=manifest.environment, has_vitals=manifest.has_vitals)
