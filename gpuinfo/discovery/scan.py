"""Takes one consistent scan of a host."""

from collections.abc import Sequence
from typing import NamedTuple

from gpuinfo.discovery import partition_count
from gpuinfo.discovery.assemble import Assembler
from gpuinfo.discovery.fingerprint import Fingerprint, read_fingerprint
from gpuinfo.discovery.functions import read_functions
from gpuinfo.discovery.gpu_functions import find_gpus, infer_parents
from gpuinfo.discovery.host import Host
from gpuinfo.discovery.kfd_matching import assign_nodes
from gpuinfo.discovery.nics import NicLocator
from gpuinfo.discovery.partition_count import BoundGpu, PartitionCounts, count_partitions, make_bound_gpu
from gpuinfo.discovery.partitions import PartitionBuilder
from gpuinfo.discovery.retry import iterate_attempts
from gpuinfo.kernel import bus, kfd, parsers, pci
from gpuinfo.kernel.reader import Reader
from gpuinfo.kernel.sysfs import try_list_directory
from gpuinfo.records import Driver, Gpu, Inventory, Problem, ProblemCode, make_problem, skip_validation

UNSTABLE_TOPOLOGY_PROBLEM = make_problem(
    ProblemCode.TOPOLOGY_CHANGING, "the GPUs keep changing", transient=True
)


class Scan(NamedTuple):
    inventory: Inventory
    gpu_directories: list[str]
    fingerprint: Fingerprint
    kfd_topology: kfd.KfdTopology | None = None


def read_host(host: Host, *, links: bool = False) -> Scan:
    """Return a scan of `host`, with KFD's links and the NICs if `links`. Raises BusUnreadableError.

    Retries if the hardware changed during the read, since KFD rebuilds every node at each change.
    """
    for _ in iterate_attempts():
        problems: list[Problem] = []
        functions = bus.list_functions(host.sysfs)
        directories = find_gpus(host.sysfs, functions, problems)
        before = read_fingerprint(host.sysfs, directories.values())
        nics = NicLocator(host.sysfs, functions) if links else None
        gpus, kfd_topology = _read_gpus(host, directories, problems, nics)
        in_use = {function.driver for gpu in gpus for function in (gpu, *gpu.virtual_functions)}
        drivers = tuple(_read_driver(host, name, problems) for name in ("amdgpu", "gim") if name in in_use)
        after = read_fingerprint(host.sysfs, directories.values())
        if before == after and functions == bus.list_functions(host.sysfs):
            break
    else:
        problems.append(UNSTABLE_TOPOLOGY_PROBLEM)
    make_inventory = skip_validation(Inventory)
    inventory = make_inventory(host=host.name, gpus=gpus, drivers=drivers, problems=tuple(problems))
    return Scan(inventory, list(directories.values()), after, kfd_topology)


def is_current(host: Host, scan: Scan) -> bool:
    """Return whether the fingerprint of `host` is still the one that `scan` ended with."""
    return read_fingerprint(host.sysfs, scan.gpu_directories) == scan.fingerprint


def _read_gpus(
    host: Host, directories: dict[str, str], problems: list[Problem], nics: NicLocator | None
) -> tuple[tuple[Gpu, ...], kfd.KfdTopology | None]:
    """With `nics`, the links are read too."""
    # Read KFD first: reading a mode blocks until a switch ends, which the fingerprint then detects.
    kfd_problems: list[Problem] = []
    kfd_topology = kfd.read_topology(host.sysfs, kfd_problems, links=nics is not None)
    functions = infer_parents(read_functions(host, directories, problems))
    bound, counts = _match_and_count(host, functions, kfd_topology, kfd_problems)
    if bound:
        problems += kfd_problems + counts.problems

    builder = PartitionBuilder(host.sysfs, list(bound.values()), kfd_topology.cpus if kfd_topology else [])
    has_board_info = any(function.has_board_info for function in functions)
    assembler = Assembler(host, directories, builder, problems, has_board_info)
    gpus = {}
    for function in functions:
        address = function.gpu.address
        if address in bound:
            gpu = assembler.build_bound_gpu(function, bound[address], counts.by_address[address])
        else:
            gpu = assembler.build_other_gpu(function)
        gpus[address] = gpu.model_copy(update={"nics": nics.list_nics(gpu)}) if nics else gpu
    return _nest_virtual_functions(gpus, functions), kfd_topology


def _match_and_count(
    host: Host, functions: list[pci.PciFunction], topology: kfd.KfdTopology | None, problems: list[Problem]
) -> tuple[dict[str, BoundGpu], PartitionCounts]:
    bound = [function for function in functions if function.gpu.driver == "amdgpu"]
    nodes, unmatched = assign_nodes([function.gpu for function in bound], topology.nodes if topology else [])
    gpus = [make_bound_gpu(function, nodes[function.gpu.address]) for function in bound]
    for node in unmatched:
        message = f"can't tell which GPU {kfd.NODES}/{node.number} belongs to"
        problems.append(make_problem(ProblemCode.BAD_FILE, message))
    if topology:
        has_others = len(bound) < len(functions)
        counts = count_partitions(host.sysfs, gpus, topology, len(unmatched), has_others=has_others)
    else:
        counts = partition_count.count_from_modes(gpus, usable=not is_kfd_unsupported(host, problems))
    return {bound_gpu.gpu.address: bound_gpu for bound_gpu in gpus}, counts


def is_kfd_unsupported(host: Host, problems: Sequence[Problem]) -> bool:
    """Return whether `problems` show that the kernel of `host` has no KFD.

    A /sys without the PCI bus consists of bind mounts, and may only lack the mount for KFD.
    """
    is_missing = any(problem.code == ProblemCode.NO_KFD for problem in problems)
    return is_missing and try_list_directory(host.sysfs, bus.DEVICES) is not None


def _nest_virtual_functions(gpus: dict[str, Gpu], functions: list[pci.PciFunction]) -> tuple[Gpu, ...]:
    """Moves each virtual function under its physical one, where that is visible."""
    physical = {function.gpu.address for function in functions if function.physical_function is None}
    top_level = dict(gpus)
    for function in functions:
        if function.physical_function in physical:
            parent = top_level[function.physical_function]
            children = (*parent.virtual_functions, top_level.pop(function.gpu.address))
            top_level[parent.address] = parent.model_copy(update={"virtual_functions": children})
    return tuple(top_level.values())


def _read_driver(host: Host, name: str, problems: list[Problem]) -> Driver:
    files = Reader(host.sysfs, f"module/{name}", problems)
    # A built-in driver has no such file.
    state = files.read("initstate", str.strip)
    if state in ("coming", "going"):
        files.report(ProblemCode.DRIVER_NOT_READY, f"the {name} module is {state}", transient=True)
    return skip_validation(Driver)(
        name=name,
        version=files.read("version", parsers.parse_required_text),
        src_version=files.read("srcversion", parsers.parse_required_text),
    )
