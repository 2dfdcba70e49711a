"""Decides which PCI functions are AMD GPUs, and which of those are physical."""

from collections.abc import Sequence
from dataclasses import replace

from gpuinfo.catalog import chips, identity
from gpuinfo.kernel import bus, parsers
from gpuinfo.kernel.pci import PciFunction
from gpuinfo.kernel.reader import Reader
from gpuinfo.kernel.sysfs import Sysfs
from gpuinfo.records import Gpu, Problem, ProblemCode, make_problem

_AMD_VENDOR = "1002"
# VGA, other display and accelerator. AMD's vendor id is on audio functions and bridges too.
_GPU_CLASSES = frozenset({"0300", "0380", "1200"})


def find_gpus(sysfs: Sysfs, functions: dict[str, str], problems: list[Problem]) -> dict[str, str]:
    """Return the entries of `functions` that are AMD GPUs, in address order, and append to `problems`.

    Raises BusUnreadableError if no function can be identified.
    """
    results = {address: _is_gpu(sysfs, directory) for address, directory in sorted(functions.items())}
    unidentified = [address for address, is_gpu in results.items() if is_gpu is None]
    if unidentified and len(unidentified) == len(results):
        raise bus.make_bus_error("no device's vendor and class can be read")
    message = "its vendor or class can't be read, so it may be an AMD GPU"
    problems += [make_problem(ProblemCode.UNIDENTIFIED_DEVICE, message, address) for address in unidentified]
    return {address: functions[address] for address, is_gpu in results.items() if is_gpu}


def _is_gpu(sysfs: Sysfs, directory: str) -> bool | None:
    files = Reader(sysfs, directory, [])
    vendor = files.read("vendor", parsers.parse_pci_id)
    if vendor not in (_AMD_VENDOR, None):
        return False
    # amdgpu binds to the ids that it lists, whatever their class.
    if files.read_link_name("driver") in ("amdgpu", "gim"):
        return True
    device_class = files.read("class", parsers.parse_pci_class)
    if device_class not in (*_GPU_CLASSES, None):
        return False
    if identity.has_id(chips.PRE_GCN_IDS, files.read("device", parsers.parse_pci_id)):
        return False
    return True if vendor and device_class else None


def infer_parents(functions: Sequence[PciFunction]) -> list[PciFunction]:
    """Return `functions`, with a physical function for each virtual one that lacks its physfn link.

    The link is missing while a virtual function is added or removed, when it would count as a physical GPU.
    """
    unlinked = [function.gpu for function in functions if function.physical_function is None]
    parents = {}
    for child in (gpu for gpu in unlinked if identity.is_virtual(gpu.device_id)):
        # Addresses are sorted, and a virtual function follows its physical one.
        for gpu in unlinked:
            if _may_be_parent(gpu, child) and (gpu.address < child.address or child.address not in parents):
                parents[child.address] = gpu.address
    return [
        replace(function, physical_function=parents.get(function.gpu.address, function.physical_function))
        for function in functions
    ]


def _may_be_parent(gpu: Gpu, child: Gpu) -> bool:
    domain, bus_number, _ = gpu.address.split(":")
    child_domain, child_bus, _ = child.address.split(":")
    if gpu.driver not in ("gim", "amdgpu") or domain != child_domain or identity.is_virtual(gpu.device_id):
        return False
    # A guest can be given a whole GPU and a virtual function of another, each on a bus of its own.
    if gpu.driver == "amdgpu" and child.driver in ("amdgpu", None) and bus_number != child_bus:
        return False
    return identity.identify_chip(gpu.device_id, None) == identity.identify_chip(child.device_id, None)
