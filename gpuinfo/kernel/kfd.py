"""Reads KFD's topology: one node for each CPU, and one for each GPU or partition."""

import errno
from dataclasses import dataclass, field

from gpuinfo.kernel import parsers
from gpuinfo.kernel.reader import TRANSIENT_ERRNOS, Reader
from gpuinfo.kernel.sysfs import Sysfs
from gpuinfo.records import Problem, ProblemCode

TOPOLOGY = "class/kfd/kfd/topology"
NODES = f"{TOPOLOGY}/nodes"
GENERATION = f"{TOPOLOGY}/generation_id"

_REQUIRED_KEYS = ("simd_count", "simd_per_cu", "drm_render_minor")


@dataclass
class KfdLink:
    direct: bool
    properties: dict[str, int]


@dataclass
class KfdNode:
    """A GPU or a partition."""

    number: int
    properties: dict[str, int]
    gpu_id: int | None = None
    vram_bytes: int | None = None
    gfx_target: str | None = None
    links: list[KfdLink] | None = None


@dataclass
class KfdTopology:
    nodes: list[KfdNode] = field(default_factory=list)
    cpus: list[int] = field(default_factory=list)
    # Nodes with an unknown owner. The device cgroup denies only GPU nodes; a malformed one may be a CPU's.
    denied_count: int = 0
    malformed_count: int = 0


def read_topology(sysfs: Sysfs, problems: list[Problem], *, links: bool) -> KfdTopology | None:
    """Read class/kfd/kfd/topology/nodes, with each node's links if `links`, and append to `problems`.

    Returns None if the kernel has no KFD, or its nodes can't be listed.
    """
    files = Reader(sysfs, TOPOLOGY, problems)
    try:
        names = sysfs.list_directory(NODES)
    except FileNotFoundError:
        files.report(ProblemCode.NO_KFD, "there is no KFD topology")
        return None
    except PermissionError:
        files.report(ProblemCode.KFD_CLOSED, "KFD's topology is closed to this process")
        return None
    except OSError as error:
        _report_failure(files, NODES, error)
        return None
    topology = KfdTopology()
    numbers = sorted(int(name) for name in names if name.isdecimal())
    if not numbers:
        _report_rebuild(files, "it lists no node")
    for number in numbers:
        _read_node(sysfs, files, number, topology, links)
    if denied_count := topology.denied_count:
        message = f"{denied_count} of KFD's GPU nodes are closed to this process"
        files.report(ProblemCode.KFD_CLOSED, f"{message}: their CU counts are unknown")
    return topology


def _read_node(sysfs: Sysfs, files: Reader, number: int, topology: KfdTopology, links: bool) -> None:
    path = f"{NODES}/{number}/properties"
    try:
        properties = parsers.parse_properties(sysfs.read(path))
    except PermissionError:  # from the device cgroup, or from the file mode that represents it in a copy
        topology.denied_count += 1
        return
    except OSError as error:
        _report_failure(files, path, error)
        topology.malformed_count += 1
        return

    if properties.get("simd_count") == 0:
        topology.cpus.append(number)
        return
    if properties.get("drm_render_minor") == 0:
        _report_rebuild(files, f"node {number} is not filled in yet")
        return
    if missing_keys := [key for key in _REQUIRED_KEYS if not properties.get(key)]:
        files.report(ProblemCode.BAD_FILE, f"can't use all of {path}: it lacks {', '.join(missing_keys)}")
    if "location_id" not in properties and "drm_render_minor" not in properties:
        topology.malformed_count += 1
        return

    node = KfdNode(number, properties)
    node.gpu_id = files.read(f"nodes/{number}/gpu_id", parsers.parse_terminated_integer)
    bank_file = f"nodes/{number}/mem_banks/0/properties"
    node.vram_bytes = files.read(bank_file, parsers.parse_bank_size, required=True)
    if version := properties.get("gfx_target_version"):
        try:
            node.gfx_target = parsers.format_gfx_target(version)
        except ValueError as error:
            files.report(ProblemCode.BAD_FILE, f"can't use all of {path}: {error}")
    if links:
        node.links = _read_links(files, number)
    topology.nodes.append(node)


def _read_links(files: Reader, number: int) -> list[KfdLink]:
    links = []
    for kind in ("io_links", "p2p_links"):
        directory = f"nodes/{number}/{kind}"
        for name in sorted(filter(str.isdecimal, files.list_directory(directory) or ()), key=int):
            if properties := files.read(f"{directory}/{name}/properties", _parse_link_properties):
                links.append(KfdLink(kind == "io_links", properties))
    return links


def _parse_link_properties(text: str) -> dict[str, int]:
    properties = parsers.parse_properties(text)
    if "type" not in properties or "node_to" not in properties:
        raise ValueError("missing key: type or node_to")
    return properties


def _report_failure(files: Reader, path: str, error: OSError) -> None:
    if error.errno == errno.ENOENT or error.errno in TRANSIENT_ERRNOS:
        _report_rebuild(files, f"{path.removeprefix(TOPOLOGY + '/')}: {error.strerror}")
    else:
        files.report(ProblemCode.BAD_FILE, f"can't read {path}: {error.strerror}")


def _report_rebuild(files: Reader, evidence: str) -> None:
    message = f"KFD's topology is being rebuilt ({evidence})"
    files.report(ProblemCode.TOPOLOGY_CHANGING, message, transient=True)
