"""Computes the distance from a GPU to each RDMA NIC, in NCCL's terms."""

from typing import NamedTuple, get_args

from gpuinfo.kernel import bus, infiniband, parsers
from gpuinfo.kernel.reader import Reader
from gpuinfo.kernel.sysfs import Sysfs
from gpuinfo.records import Gpu, Nic, NicDistance

_AMD_VENDORS = ("1002", "1022")
_NEAREST_FIRST = (*get_args(NicDistance), None)


class PciLocation(NamedTuple):
    # The addresses from the root port down to the device. Empty where the tree doesn't show them.
    route: list[str]
    numa_node: int | None


class NicLocator:
    """Finds the RDMA NICs among `directories`, which has every PCI function's directory by address."""

    def __init__(self, sysfs: Sysfs, directories: dict[str, str]) -> None:
        self._readers = {address: Reader(sysfs, directory, []) for address, directory in directories.items()}
        self._nics = {}
        for name, address in infiniband.read_parents(sysfs).items():
            if files := self._readers.get(address):
                numa_node = files.read("numa_node", parsers.parse_numa_node)
                self._nics[name, address] = PciLocation(_read_route(files), numa_node)

    def list_nics(self, gpu: Gpu) -> tuple[Nic, ...]:
        """Return every NIC with its distance from `gpu`, nearest first."""
        if not self._nics:
            return ()
        card = PciLocation(self._read_card_route(gpu.address), gpu.numa_node)
        ranked = sorted(
            (_NEAREST_FIRST.index(get_distance(card, nic)), -_count_shared_bridges(card, nic), address, name)
            for (name, address), nic in self._nics.items()
        )
        return tuple(
            Nic(name=name, address=address, distance=_NEAREST_FIRST[rank])
            for rank, _, address, name in ranked
        )

    def _read_card_route(self, address: str) -> list[str]:
        """Omit the switch that a card has had since Vega, whose two ports would add to every distance."""
        route = _read_route(self._readers[address])
        has_switch = len(route) > 3 and all(
            port in self._readers and self._readers[port].read("vendor", parsers.parse_pci_id) in _AMD_VENDORS
            for port in route[-3:-1]
        )
        return route[:-2] if has_switch else route


def _read_route(files: Reader) -> list[str]:
    return bus.get_addresses(bus.resolve_device_path(files.sysfs, files.directory) or "")


def get_distance(first: PciLocation, second: PciLocation) -> NicDistance | None:
    """Return NCCL's distance between `first` and `second`, or None if it is unknown."""
    if shared_count := _count_shared_bridges(first, second):
        # Below one switch, each route has only its downstream port and the device left.
        return "PIX" if max(len(first.route), len(second.route)) - shared_count <= 2 else "PXB"
    if first.numa_node != second.numa_node:
        return None if None in (first.numa_node, second.numa_node) else "SYS"
    return "PHB" if first.route and second.route else None


def _count_shared_bridges(first: PciLocation, second: PciLocation) -> int:
    return len(set(first.route) & set(second.route))
