"""Chooses the GPUs that a node's labels describe."""

from collections.abc import Set
from typing import NamedTuple

from gpuinfo import Driver, Gpu, Inventory, Partition, ProblemCode

CONTAINER, VF_PASSTHROUGH, PF_PASSTHROUGH = MODES = ("container", "vf-passthrough", "pf-passthrough")

# What amdgpu fills in as it probes a GPU. Until it has finished, their absence means nothing.
_PROBED_FIELDS = (
    "product_name",
    "hive_id",
    "compute_partition",
    "memory_partition",
    "available_compute_partitions",
    "available_memory_partitions",
)


class HealthLabels(NamedTuple):
    """The values of the labels healthy, fault and expected-count. None means no label."""

    healthy: bool | None = None
    fault: str | None = None
    expected_count: int | None = None


class GpuSelection(NamedTuple):
    """The GPUs that labels describe, and the mode in which pods get them."""

    inventory: Inventory
    # None where no GPU has a driver that offers it to pods; `gpus` are then those on the bus.
    mode: str | None
    gpus: list[Gpu]
    # The addresses of those that amdgpu is still probing.
    probing: Set[str]
    health: HealthLabels

    @property
    def driver(self) -> Driver:
        """The kernel module of this mode."""
        name = {CONTAINER: "amdgpu", VF_PASSTHROUGH: "gim"}.get(self.mode or "", "")
        return next((driver for driver in self.inventory.drivers if driver.name == name), Driver(name=name))

    @property
    def physical_gpus(self) -> list[Gpu]:
        """One of the selected functions for each physical GPU."""
        selected = {function.address: function for function in self.gpus}
        found = (
            [selected[entry.address] for entry in (gpu, *gpu.virtual_functions) if entry.address in selected]
            for gpu in self.inventory.gpus
        )
        return [functions[0] for functions in found if functions]

    @property
    def partitions(self) -> list[Partition]:
        """The usable partitions, or all if none is. A GPU whose partitions are unknown has a blank one."""
        partitions = [part for gpu in self.gpus for part in gpu.partitions or [Partition(index=0)]]
        return [part for part in partitions if part.usable] or partitions

    @property
    def are_all_devices_identified(self) -> bool:
        """False if a PCI device that can't be identified may be a GPU."""
        return all(problem.code != ProblemCode.UNIDENTIFIED_DEVICE for problem in self.inventory.problems)


def select_gpus(inventory: Inventory, mode: str | None, health: HealthLabels) -> GpuSelection:
    """Return the GPUs of `inventory` in `mode`, or else in the first mode that has any, with `health`."""
    probing = {
        problem.gpu
        for problem in inventory.problems
        if problem.code == ProblemCode.DRIVER_NOT_READY and problem.gpu
    }
    offered = {
        CONTAINER: [
            _clear_probed_fields(gpu) if gpu.address in probing else gpu
            for gpu in inventory.functions
            if gpu.driver == "amdgpu"
        ],
        VF_PASSTHROUGH: [
            function
            for gpu in inventory.gpus
            if gpu.driver == "gim"
            for function in gpu.virtual_functions
            if function.iommu_group is not None
        ],
        PF_PASSTHROUGH: [gpu for gpu in inventory.gpus if gpu.driver == "vfio-pci"],
    }
    for candidate in (mode,) if mode else MODES:
        if offered[candidate]:
            return GpuSelection(inventory, candidate, offered[candidate], probing, health)
    return GpuSelection(inventory, None, list(inventory.gpus), probing, health)


def remove_gpus(inventory: Inventory, addresses: Set[str]) -> Inventory:
    """Return `inventory` without the GPUs at `addresses`, their virtual functions and their problems."""
    gpus = tuple(
        gpu.model_copy(
            update={
                "virtual_functions": tuple(vf for vf in gpu.virtual_functions if vf.address not in addresses)
            }
        )
        for gpu in inventory.gpus
        if gpu.address not in addresses
    )
    kept = inventory.model_copy(update={"gpus": gpus})
    removed_addresses = {gpu.address for gpu in inventory.functions} - {gpu.address for gpu in kept.functions}
    return kept.model_copy(
        update={"problems": tuple(entry for entry in kept.problems if entry.gpu not in removed_addresses)}
    )


def remove_serials(gpu: Gpu) -> Gpu:
    """Return `gpu` without the serial numbers and unique ids of it and its virtual functions."""
    functions = tuple(map(remove_serials, gpu.virtual_functions))
    return gpu.model_copy(update={"serial_number": None, "unique_id": None, "virtual_functions": functions})


def _clear_probed_fields(gpu: Gpu) -> Gpu:
    blank = {**dict.fromkeys(_PROBED_FIELDS), "firmware": (), "partitions": ()}
    return gpu.model_copy(update=blank)
