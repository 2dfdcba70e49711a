"""The stored form of a `Gpu`: the fields that labels and fleet reports are made from."""

from collections import Counter
from collections.abc import Iterable
from typing import Annotated, TypeVar

from pydantic import Field

from gpuinfo import ComputeMode, Gpu, MemoryMode
from labeller.state.stored import StoredModel, Uint64


class _Identity(StoredModel):
    device_id: str | None = None
    revision: str | None = None
    driver: str | None = None
    product_name: str | None = None
    product: str | None = None
    series: str | None = None
    family: str | None = None
    gfx_target: str | None = None
    integrated: bool | None = None


class GpuModel(_Identity):
    """What GPUs of one product and firmware share."""

    vram_bytes: Uint64 | None = None
    part_number: str | None = None
    vbios_version: str | None = None
    available_compute_partitions: tuple[ComputeMode, ...] | None = None
    available_memory_partitions: tuple[MemoryMode, ...] | None = None
    # By block: its version and its feature version.
    firmware: dict[str, tuple[Uint64 | None, Uint64 | None]] = Field(default_factory=dict)
    firmware_files: dict[str, Uint64 | None] = Field(default_factory=dict)


class _Group(StoredModel):
    """`count` identical devices."""

    count: Annotated[int, Field(ge=1, le=64)]


class _PartitionGroup(_Group):
    vram_bytes: Uint64 | None = None
    vram_estimated: bool = False
    simd_count: Uint64 | None = None
    cu_count: Uint64 | None = None
    usable: bool = True


class _VirtualFunctionGroup(_Identity, _Group):
    in_iommu_group: bool | None = None


class GpuLayout(StoredModel):
    """What GPUs in one partition mode and hive share."""

    compute_partition: ComputeMode | None = None
    memory_partition: MemoryMode | None = None
    hive_id: str | None = None
    unreadable: tuple[str, ...] = ()
    partitions: Annotated[tuple[_PartitionGroup, ...], Field(max_length=16)] = ()
    virtual_functions: Annotated[tuple[_VirtualFunctionGroup, ...], Field(max_length=4)] = ()

    @property
    def device_count(self) -> int:
        """The number of partitions and virtual functions."""
        return sum(group.count for group in (*self.partitions, *self.virtual_functions))


G = TypeVar("G", bound=_Group)


def split_record(gpu: Gpu) -> tuple[GpuModel, GpuLayout]:
    """Return the parts of `gpu` that it can share with other GPUs."""
    model = GpuModel.from_attributes(
        gpu,
        firmware={item.block: (item.version, item.feature) for item in gpu.firmware},
        firmware_files={item.block: item.version for item in gpu.firmware_files},
    )
    partitions = (_PartitionGroup.from_attributes(partition, count=1) for partition in gpu.partitions)
    functions = (
        _VirtualFunctionGroup.from_attributes(
            function, count=1, in_iommu_group=function.iommu_group is not None
        )
        for function in gpu.virtual_functions
    )
    return model, GpuLayout.from_attributes(
        gpu, partitions=_merge_groups(partitions), virtual_functions=_merge_groups(functions)
    )


def join_record(model: GpuModel, layout: GpuLayout, address: str, **fields: object) -> Gpu:
    """Return the `Gpu` at `address` that has `model`, `layout` and the further `fields`.

    The address of each virtual function is a placeholder.
    """
    nested = {
        "firmware": [
            {"block": block, "version": version, "feature": feature}
            for block, (version, feature) in model.firmware.items()
        ],
        "firmware_files": [
            {"block": block, "version": version} for block, version in model.firmware_files.items()
        ],
        "partitions": [dict(group, index=index) for index, group in _expand_groups(layout.partitions)],
        "virtual_functions": [
            dict(group, address=f"{address}/{index}", iommu_group=0 if group.in_iommu_group else None)
            for index, group in _expand_groups(layout.virtual_functions)
        ],
    }
    return Gpu.model_validate({**dict(model), **dict(layout), **fields, **nested, "address": address})


def _merge_groups(groups: Iterable[G]) -> tuple[G, ...]:
    return tuple(group.copy_with(count=count) for group, count in Counter(groups).items())


def _expand_groups(groups: Iterable[G]) -> Iterable[tuple[int, G]]:
    return enumerate(group for group in groups for _ in range(group.count))
