"""Reads each GPU's PCI function in stages, from the cached files to those that reach the hardware."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from gpuinfo.catalog import identity
from gpuinfo.discovery.host import Host
from gpuinfo.kernel import guards, pci
from gpuinfo.kernel.pci import PciFunction
from gpuinfo.kernel.reader import Reader
from gpuinfo.kernel.runner import run_reads
from gpuinfo.records import Problem, ProblemCode

Stage = Callable[[Host, Reader, PciFunction], PciFunction]


def read_functions(host: Host, directories: dict[str, str], problems: list[Problem]) -> list[PciFunction]:
    """Read the functions in `directories`, which is keyed by PCI address, and append to `problems`.

    A stage that times out, or finds the GPU unreachable or busy, is the last one for that GPU.
    """
    problems_by_address: dict[str, list[Problem]] = {address: [] for address in directories}
    readers = {
        address: Reader(host.sysfs, directory, problems_by_address[address], address)
        for address, directory in directories.items()
    }
    functions = {address: pci.read_core_files(files, address) for address, files in readers.items()}
    addresses = [address for address, function in functions.items() if function.gpu.driver == "amdgpu"]

    def run_stage(stage: Stage, address: str) -> tuple[PciFunction, list[Problem]]:
        # A stage that times out keeps running, so it gets a list of its own.
        stage_problems: list[Problem] = []
        files = Reader(host.sysfs, directories[address], stage_problems, address)
        return stage(host, files, functions[address]), stage_problems

    stages: list[Stage] = [_read_driver_files, _read_registers]
    for stage in [*stages, _query_render_node] if host.query_render_node else stages:
        reads = {address: partial(run_stage, stage, address) for address in addresses}
        results = run_reads((host.sysfs_root, stage), reads)
        for address in reads:
            if address in results:
                functions[address], stage_problems = results[address]
                problems_by_address[address] += stage_problems
            else:
                readers[address].report_timeout()
            if any(problem.passing for problem in problems_by_address[address]):
                addresses.remove(address)
    problems += [problem for stage_problems in problems_by_address.values() for problem in stage_problems]
    return list(functions.values())


def _read_driver_files(_host: Host, files: Reader, function: PciFunction) -> PciFunction:
    return pci.read_driver_files(files, function)


def _read_registers(host: Host, files: Reader, function: PciFunction) -> PciFunction:
    """On Linux 6.12, a mode file of a GPU that is off the bus or in a reset makes the kernel WARN."""
    gpu = function.gpu
    is_virtual = identity.is_virtual(gpu.device_id, has_parent=function.physical_function is not None)
    if guards.is_unreachable(files, is_virtual=is_virtual):
        return function
    # During a reset, Linux 6.12 refuses unique_id, and Linux 7.3 refuses the mode files themselves.
    if not pci.has_mode_files(function) or files.is_refused("unique_id"):
        return function
    function = pci.read_modes(files, function)
    chip = identity.identify_chip(gpu.device_id, function.gc_version)
    is_cataloged = identity.get_board_type(gpu.device_id, chip, gpu.product_name) is not None
    # The driver never refuses board_info, so it is read only after a mode file was served.
    if function.has_board_info and function.gpu.compute_partition and not (is_cataloged or is_virtual):
        return replace(function, board_type=pci.read_board_type(Reader(host.sysfs, files.directory, [])))
    return function


def _query_render_node(host: Host, files: Reader, function: PciFunction) -> PciFunction:
    minor = function.gpu.render_minor
    if host.query_render_node is None or minor is None:
        return function
    if not host.may_wake and guards.is_suspended(host.sysfs, files.directory):
        return function
    try:
        # Each binding creates this directory again.
        binding = host.sysfs.get_inode(f"{files.directory}/drm/renderD{minor}")
        return replace(function, device_info=host.query_render_node(minor, binding))
    except TimeoutError:
        files.report_timeout()
    except OSError as error:
        message = f"can't query its render node ({error.strerror}): firmware features are unknown"
        files.report(ProblemCode.RENDER_NODE_CLOSED, message)
    return function
