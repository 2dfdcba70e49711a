"""Turns a machine's description into the files, links and directories that the kernel would show."""

import itertools

from gpuinfo.testing.amdgpu import add_driver_files
from gpuinfo.testing.boards import Description, count_partitions
from gpuinfo.testing.entries import DIRECTORY, Entries
from gpuinfo.testing.kfd import KfdNode, add_topology
from gpuinfo.testing.pci import add_function, get_pci_directory


def render_tree(machine: Description) -> Entries:
    """Return all sysfs entries of the description `machine`."""
    entries = Entries({"bus/pci/devices": DIRECTORY, "class/drm": DIRECTORY, "module": DIRECTORY})
    host_bridge = {"address": "0000:00:00.0", "vendor": "1022", "class": "060000"}
    for function in (host_bridge, *machine.get("other", ())):
        add_function(entries, function)
    for name, files in machine.get("module", {}).items():
        entries.add_files(f"module/{name}", {"initstate": "live"} | files)
        entries.add_link(f"module/{name}/drivers/pci:{name}", f"bus/pci/drivers/{name}")
        entries.add_link(f"bus/pci/drivers/{name}/module", f"module/{name}")
    gpus = [{"vendor": "1002", "driver": "amdgpu"} | gpu for gpu in machine.get("gpu", ())]
    drm = _DrmDevices(machine)
    nodes = []
    for gpu in gpus:
        if gpu.get("lost"):
            if gpu["driver"] == "amdgpu":
                drm.add(Entries(), gpu)  # keeps the other GPUs' minors unchanged
            continue
        add_function(entries, gpu)
        if gpu["driver"] == "amdgpu":
            add_driver_files(entries, gpu, gpus)
            nodes += drm.add(entries, gpu)[: gpu.get("nodes", count_partitions(gpu))]
        for name, text in gpu.get("files", {}).items():
            entries.remove_tree(f"{get_pci_directory(gpu)}/{name}")
            if text is not False:
                entries[f"{get_pci_directory(gpu)}/{name}"] = text
    _link_virtual_functions(entries, [gpu for gpu in gpus if not gpu.get("lost")])
    if machine.get("kfd", "amdgpu" in machine.get("module", {})):
        add_topology(entries, nodes, machine)
    return entries


def _link_virtual_functions(entries: Entries, gpus: list[Description]) -> None:
    directories = {gpu["address"]: get_pci_directory(gpu) for gpu in gpus}
    for address in {gpu["physfn"] for gpu in gpus if gpu.get("physfn")}:
        parent = directories.get(address) or get_pci_directory({"address": address})
        for number, child in enumerate(gpu for gpu in gpus if gpu.get("physfn") == address):
            entries.add_link(f"{get_pci_directory(child)}/physfn", parent)
            entries.add_link(f"{parent}/virtfn{number}", get_pci_directory(child))


class _DrmDevices:
    """Allocates DRM minors as the kernel does. The server's VGA controller has card0."""

    def __init__(self, machine: Description) -> None:
        prefix = machine.get("xcp_prefix", "amdgpu_xcp_")
        self._platform_directories = (f"devices/platform/{prefix}{number}" for number in itertools.count())
        # Cards and render nodes share one range once their own ranges are exhausted.
        extended_minors = itertools.count(192)
        cards = itertools.chain(range(1, 64), () if machine.get("minor_limit") else extended_minors)
        renders = itertools.chain(range(128, 192), extended_minors)
        self._minors = zip(cards, renders, strict=False)

    def add(self, entries: Entries, gpu: Description) -> list[KfdNode]:
        """Add the DRM devices of `gpu` to `entries`, and return a KfdNode for each.

        A partitionable GPU has seven additional platform devices, regardless of its mode.
        """
        nodes = []
        for index, (card, render) in enumerate(itertools.islice(self._minors, 8 if "compute" in gpu else 1)):
            parent = next(self._platform_directories) if index else get_pci_directory(gpu)
            for name, minor in ((f"card{card}", card), (f"renderD{render}", render)):
                entries.add_files(f"{parent}/drm/{name}", {"dev": f"226:{minor}"})
                entries.add_link(f"{parent}/drm/{name}/device", parent)
                entries.add_link(f"class/drm/{name}", f"{parent}/drm/{name}")
            nodes.append(KfdNode(gpu, index, render))
        return nodes
