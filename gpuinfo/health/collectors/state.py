"""The vitals of a host while they are collected, and the devices that they are read from."""

import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from gpuinfo.catalog import identity
from gpuinfo.discovery.host import Environment, Host
from gpuinfo.errors import BusUnreadableError
from gpuinfo.health.collectors.pcie_path import PciePath
from gpuinfo.health.vitals import NOT_READ, READ_PENDING, GpuVitals, Skip, SkipReason, Vitals
from gpuinfo.kernel import bus
from gpuinfo.kernel.infiniband import RdmaPort
from gpuinfo.kernel.sysfs import Sysfs
from gpuinfo.records import Gpu, Inventory, skip_validation

# A PCI address and a device id, so that another model at the same address doesn't inherit old values.
SubjectKey = tuple[str, str | None]

_VIRTUAL_FUNCTION_SKIPS = {
    **dict.fromkeys(("link", "pcie_errors"), Skip(SkipReason.VIRTUAL_FUNCTION)),
    **dict.fromkeys(("hang", "xgmi_links", "memory_ras"), Skip(SkipReason.HOST_MANAGED)),
}


class AmdgpuFunction(NamedTuple):
    """A PCI function that is bound to amdgpu, and its directory in sysfs."""

    gpu: Gpu
    directory: str
    is_virtual: bool


class GpuState:
    """One GPU's vitals. Any read may block, so they are updated stepwise, and any thread may take them."""

    def __init__(self, sysfs: Sysfs, function: AmdgpuFunction, topics: Sequence[str]) -> None:
        self.record, self.directory, self.is_virtual = function
        self.pcie_path = PciePath(sysfs, self.directory)
        self.vitals = GpuVitals(address=self.record.address, not_checked=dict.fromkeys(topics, READ_PENDING))
        # StatusCollector sets these for the other collectors.
        self.is_responding = False
        self.was_link_read = False
        self.event_state: str | None = None
        # Whether it was off the bus when it was last active.
        self.was_unreachable = False
        self._lock = threading.Lock()

    def get_inapplicable_topics(self) -> dict[str, Skip]:
        """Return the topics that this kind of GPU lacks, each with the reason."""
        if self.is_virtual:
            return _VIRTUAL_FUNCTION_SKIPS
        return {"link": Skip(SkipReason.INTEGRATED)} if self.record.integrated else {}

    def update(self, skips: Mapping[str, Skip | None], **values: object) -> None:
        """Set the fields `values` of the vitals. `skips` gives each attempted topic's Skip, or None."""
        with self._lock:
            old = self.vitals
            merged = {**old.not_checked, **skips, **self.get_inapplicable_topics()}
            values["not_checked"] = {topic: skip for topic, skip in merged.items() if skip}
            if any(getattr(old, name) != value for name, value in values.items()):
                self.vitals = old.model_copy(update=values)


class HostState:
    """What the collectors of `host` share. `topics` are the names of all that they read from each GPU.

    `is_continuous` is false for a single reading, in which no collector gets to confirm a failure.
    """

    def __init__(self, host: Host, topics: Sequence[str], *, is_continuous: bool) -> None:
        self.sysfs = host.sysfs
        self.is_continuous = is_continuous
        self.topics = topics
        self.inventory = Inventory()
        self.gpus: dict[SubjectKey, GpuState] = {}
        self.rdma_ports: tuple[RdmaPort, ...] | Skip = READ_PENDING
        self.readings: dict[tuple[str, str], Any] = {}

    def set_inventory(self, inventory: Inventory) -> None:
        """Track the GPUs of `inventory`. A GPU that was already tracked keeps its vitals.

        An unreachable GPU stays tracked when it leaves amdgpu, until it is seen to respond.
        """
        keys = {(gpu.address, gpu.device_id) for gpu in inventory.functions}
        gpus = {key: gpu for key, gpu in self.gpus.items() if gpu.was_unreachable and key in keys}
        for function in list_amdgpu_functions(self.sysfs, inventory):
            key = function.gpu.address, function.gpu.device_id
            gpus[key] = self.gpus.get(key) or GpuState(self.sysfs, function, self.topics)
            gpus[key].record = function.gpu
        self.inventory, self.gpus = inventory, dict(sorted(gpus.items(), key=lambda item: item[0][0]))

    def get_gpu_vitals(self) -> tuple[GpuVitals, ...]:
        """Return the current vitals of each GPU."""
        return tuple(gpu.vitals for gpu in self.gpus.values())

    def get_vitals(self, environment: Environment) -> Vitals:
        """Return all current values, with `environment`."""
        gpus = self.get_gpu_vitals()
        complete = not any(READ_PENDING in gpu.not_checked.values() for gpu in gpus)
        ports = self.rdma_ports if self.inventory.gpus else NOT_READ
        return skip_validation(Vitals)(
            gpus=gpus,
            rdma_ports=ports,
            environment=environment,
            complete=complete and ports != READ_PENDING,
            readings=dict(self.readings),
        )


def list_amdgpu_functions(sysfs: Sysfs, inventory: Inventory) -> list[AmdgpuFunction]:
    """Return the functions of `inventory` that are on amdgpu, with their directories in `sysfs`."""
    try:
        directories = bus.list_functions(sysfs)
    except BusUnreadableError:
        directories = {}
    return [
        AmdgpuFunction(
            function,
            directories.get(function.address, f"{bus.DEVICES}/{function.address}"),
            identity.is_virtual(function.device_id, has_parent=function is not gpu),
        )
        for gpu in inventory.gpus
        for function in (gpu, *gpu.virtual_functions)
        if function.driver == "amdgpu"
    ]
