"""The devices that a HIP process would see, in its order. No device is opened to find them."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from pydantic import Field

from gpuinfo.discovery import masks
from gpuinfo.discovery.host import DEFAULT_DEV_ROOT, Host
from gpuinfo.discovery.scan import Scan, is_kfd_unsupported, read_host
from gpuinfo.errors import GpuinfoError
from gpuinfo.kernel import drm, parsers, pci
from gpuinfo.kernel.reader import Reader
from gpuinfo.kernel.sysfs import try_list_directory
from gpuinfo.records import Gpu, Partition, ProblemCode, Record, skip_validation

# KFD gives exactly these families, the ones before Vega, a doorbell type other than 2, which ROCr rejects.
_LEGACY_DOORBELL_FAMILIES = frozenset({"CI", "KV", "VI", "CZ"})


class VisibleDevice(Record):
    """A device as one process sees it."""

    index: int = Field(description="The number that hipSetDevice takes, and PyTorch's cuda:N.")
    address: str = Field(description="Its GPU's PCI address.")
    partition: int = Field(description="Its index within that GPU.")
    uuid: str | None = None
    gfx_target: str | None = None
    vram_bytes: int | None = None
    vram_used_bytes: int | None = Field(default=None, description="Known only for a whole GPU's own memory.")
    render_node: str
    card_node: str | None = None


class DeviceListing(NamedTuple):
    """A process's devices, and a warning for each GPU whose handling depends on the ROCm release."""

    devices: list[VisibleDevice]
    warnings: list[str]


def list_visible_devices(host: Host, environment: Mapping[str, str]) -> DeviceListing:
    """Return the devices of `host` that HIP would enumerate under `environment`, in its order.

    Raises GpuinfoError if the order can't be determined, or if HIP would fail to start.
    """
    scan = read_host(replace(host, query_render_node=None))
    devices = _list_in_kfd_order(host, scan)
    if host.dev_root is not None and devices:
        devices = _filter_accessible(devices, host.dev_root)
    indices = masks.select_devices([part.uuid for _, part in devices], environment)
    directories = {os.path.basename(directory): directory for directory in scan.gpu_directories}
    visible_devices = [
        skip_validation(VisibleDevice)(
            index=index,
            address=gpu.address,
            partition=part.index,
            uuid=part.uuid,
            gfx_target=gpu.gfx_target,
            vram_bytes=None if part.vram_estimated else part.vram_bytes,
            vram_used_bytes=_read_vram_used(Reader(host.sysfs, directories[gpu.address], []), gpu, part),
            render_node=drm.get_render_node_path(DEFAULT_DEV_ROOT, part.render_minor or 0),
            card_node=None if part.card_minor is None else f"{DEFAULT_DEV_ROOT}/dri/card{part.card_minor}",
        )
        for index, (gpu, part) in enumerate(devices[position] for position in indices)
    ]
    # ROCr also creates an agent for each GPU that the masks hide, so they don't prevent the failure.
    legacy_gpus = [gpu for gpu, _ in devices if gpu.family in _LEGACY_DOORBELL_FAMILIES]
    return DeviceListing(visible_devices, list(map(_format_legacy_warning, legacy_gpus)))


def _format_legacy_warning(gpu: Gpu) -> str:
    return (
        f"{gpu.address} ({gpu.gfx_target or gpu.family}) is older than Vega: ROCm 7.2 fails to start, "
        "even if ROCR_VISIBLE_DEVICES hides it, and later releases skip it, which lowers the index of each "
        "device after it; run the process in a container without that GPU's render node"
    )


def _list_in_kfd_order(host: Host, scan: Scan) -> list[tuple[Gpu, Partition]]:
    """ROCr skips a node that the device cgroup denies. Missing any other would shift the indices."""
    inventory, topology = scan.inventory, scan.kfd_topology
    partitions = [(gpu, part) for gpu in inventory.functions for part in gpu.partitions]
    by_node = {part.kfd_node: (gpu, part) for gpu, part in partitions if part.kfd_node is not None}
    if any(problem.code == ProblemCode.TOPOLOGY_CHANGING for problem in inventory.problems):
        raise _make_order_error("KFD's topology is being rebuilt; try again in a moment")
    if topology is None:
        has_amdgpu = any(gpu.driver == "amdgpu" for gpu in inventory.functions)
        if not has_amdgpu or is_kfd_unsupported(host, inventory.problems):
            return []
        raise _make_order_error("KFD's topology is closed or not mounted; see `gpuinfo doctor`")
    if topology.denied_count and not topology.nodes:
        raise _make_order_error("KFD is closed for every GPU; give this process a GPU's render node")
    drm_names = try_list_directory(host.sysfs, "class/drm") or ()
    drm_minors = {parsers.find_lowest_index("renderD", [name]) for name in drm_names}
    matched = {part.render_minor for _, part in by_node.values()}
    unmatched = {
        node.properties.get("drm_render_minor") for node in topology.nodes if node.number not in by_node
    }
    # An earlier binding's node has lost its render node, and so ROCr skips it too.
    are_stale = not unmatched or (matched <= drm_minors and unmatched.isdisjoint(drm_minors))
    if topology.malformed_count or None in matched | unmatched or not are_stale:
        raise _make_order_error("a KFD node can't be read or matched to its GPU; see `gpuinfo doctor`")
    return [by_node[node] for node in sorted(by_node)]


def _make_order_error(reason: str) -> GpuinfoError:
    return GpuinfoError(f"the order of the devices can't be known: {reason}")


def _filter_accessible(devices: list[tuple[Gpu, Partition]], dev_root: str) -> list[tuple[Gpu, Partition]]:
    """ROCr skips a render node that is missing, but fails to start if it lacks permission for one."""
    paths = [drm.get_render_node_path(dev_root, part.render_minor or 0) for _, part in devices]
    present = {path: device for path, device in zip(paths, devices, strict=True) if os.path.exists(path)}
    # A non-default `dev_root` only locates the render nodes, so it needs no kfd.
    required_paths = [f"{dev_root}/kfd", *present] if dev_root == DEFAULT_DEV_ROOT and present else present
    for path in required_paths:
        if not os.access(path, os.R_OK | os.W_OK, effective_ids=True):
            raise GpuinfoError(
                f"HIP would fail to start, since this process can't open {path}; "
                "join the group that owns it, usually render, or pass it to the container"
            )
    return list(present.values())


def _read_vram_used(files: Reader, gpu: Gpu, part: Partition) -> int | None:
    """The kernel counts a whole GPU's VRAM: not a partition's, nor the system memory that an APU gets."""
    is_whole = len(gpu.partitions) == 1 and gpu.compute_partition in (None, "SPX")
    is_in_vram = gpu.integrated is False or 0 < (part.vram_bytes or 0) <= (gpu.vram_bytes or 0)
    return pci.read_vram_used(files) if is_whole and is_in_vram else None
