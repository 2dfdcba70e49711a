"""What a host has had, by which the checks tell a loss from something that never existed."""

from collections import Counter
from collections.abc import Collection, Iterator
from typing import Literal

from gpuinfo.health.vitals import Skip, Vitals
from gpuinfo.records import Gpu, Inventory, Record

Feature = Literal["driver", "hive", "kfd"]


class Baseline(Record):
    """The most that a host has had. Start with an empty one, and call `update` with each reading."""

    # The features that each GPU has had, by PCI address. A newer release may add features.
    gpus: dict[str, tuple[str, ...]] = {}  # noqa: RUF012, since pydantic copies the default
    # The most XGMI links that each GPU has had up.
    xgmi_links: dict[str, int] = {}  # noqa: RUF012
    # The ports that have been active, each as its NIC's PCI address and its number.
    rdma_ports: tuple[tuple[str, int], ...] = ()

    def list_addresses(self, feature: Feature) -> set[str]:
        """Return the GPUs that have had `feature`: the driver, a hive with another GPU, or a KFD node."""
        return {address for address, features in self.gpus.items() if feature in features}

    def update(self, inventory: Inventory, vitals: Vitals, missing: Collection[str] = ()) -> "Baseline":
        """Return this baseline with what `inventory` and `vitals` add to it.

        The GPUs' part starts again if their addresses have changed, since each may then be another GPU's.
        `missing` has the addresses of the GPUs that are expected, but aren't on the bus.
        """
        addresses = sorted({*missing, *(gpu.address for gpu in inventory.gpus)})
        previous = self if addresses == sorted(self.gpus) else Baseline()
        features = {address: set(previous.gpus.get(address, ())) for address in addresses}
        hive_sizes = Counter(gpu.hive_id for gpu in inventory.gpus if gpu.hive_id)
        for gpu in inventory.gpus:
            features[gpu.address].update(_list_features(gpu, hive_sizes[gpu.hive_id or ""]))
        links = dict(previous.xgmi_links)
        for entry in vitals.gpus:
            if entry.xgmi_links and entry.address in features:
                links[entry.address] = max(links.get(entry.address, 0), entry.xgmi_links.up_count)
        return Baseline(
            gpus={address: tuple(sorted(features[address])) for address in addresses},
            xgmi_links=dict(sorted(links.items())),
            rdma_ports=self._update_ports(vitals),
        )

    def _update_ports(self, vitals: Vitals) -> tuple[tuple[str, int], ...]:
        """As many active ports as before replace the earlier ones, since a reboot can renumber the bus."""
        if isinstance(vitals.rdma_ports, Skip):
            return self.rdma_ports
        active = {(port.address, port.number) for port in vitals.rdma_ports if port.is_active}
        return tuple(sorted(active if len(active) >= len(self.rdma_ports) else self.rdma_ports))


def _list_features(gpu: Gpu, hive_size: int) -> Iterator[Feature]:
    if gpu.driver == "amdgpu":
        yield "driver"
    if hive_size > 1:
        yield "hive"
    # Only a KFD node that could be read has a CU count. The owner of one that couldn't is an estimate.
    if any(partition.cu_count for partition in gpu.partitions):
        yield "kfd"
