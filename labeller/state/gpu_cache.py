"""The last known good record of each GPU."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from pydantic import Field

from gpuinfo import Driver, Gpu
from labeller.labels.render import Labels
from labeller.state.gpu_records import GpuLayout, GpuModel, join_record, split_record
from labeller.state.stored import StoredModel, Timestamp, Uint64
from labeller.state.stored_labels import StoredLabels, group_by_prefix

# A GPU is unsettled while it has a transient problem. Its state says what its labels are made from:
#   settled    the current reading
#   held       its last known good record, during the grace period
#   inherited  the Node's existing labels, during the grace period, since it has no such record
#   unsettled  the current reading, since the grace period is over or nothing else is known
#   missing    nothing: it is gone from the bus, and the Node has fewer GPUs than expected
GpuState = Literal["settled", "held", "inherited", "unsettled", "missing"]


class CachedGpu(NamedTuple):
    """One GPU of a `GpuCache`, unpacked."""

    # The last record in which it was settled or, if there is none, the first.
    record: Gpu
    state: GpuState = "settled"
    unsettled_since: float | None = None


class StoredGpu(StoredModel):
    """One GPU of a `GpuCache`, packed. `model` and `layout` are indexes into the cache's lists."""

    address: str
    model: Uint64
    layout: Uint64
    serial_number: str | None = None
    unique_id: str | None = None
    oam_id: Uint64 | None = None
    state: GpuState = "settled"
    unsettled_since: Timestamp | None = None


class GpuCache(StoredModel):
    """Identical GPUs share an entry of `models` and of `layouts`, which keeps the annotation small."""

    gpus: tuple[StoredGpu, ...] = ()
    models: tuple[GpuModel, ...] = ()
    layouts: tuple[GpuLayout, ...] = ()
    drivers: tuple[Driver, ...] = ()
    # The labels that the Node had at the first start, for as long as they tell what can't be read.
    inherited: StoredLabels = Field(default_factory=dict)

    def unpack_gpus(self) -> list[CachedGpu]:
        """Return each GPU with its `Gpu` record."""
        return [
            CachedGpu(
                join_record(
                    self.models[gpu.model],
                    self.layouts[gpu.layout],
                    **gpu.model_dump(exclude={"model", "layout"}),
                ),
                gpu.state,
                gpu.unsettled_since,
            )
            for gpu in self.gpus
        ]


def build_gpu_cache(
    gpus: Sequence[CachedGpu], drivers: tuple[Driver, ...], existing_labels: Labels
) -> GpuCache:
    """Return the cache that stores `gpus`, `drivers` and `existing_labels`."""
    models: list[GpuModel] = []
    layouts: list[GpuLayout] = []
    stored_gpus = []
    for record, state, unsettled_since in gpus:
        model, layout = split_record(record)
        models += [model] if model not in models else []
        layouts += [layout] if layout not in layouts else []
        indexes = {"model": models.index(model), "layout": layouts.index(layout)}
        stored_gpus.append(
            StoredGpu.from_attributes(record, state=state, unsettled_since=unsettled_since, **indexes)
        )
    return GpuCache(
        gpus=tuple(stored_gpus),
        models=tuple(models),
        layouts=tuple(layouts),
        drivers=drivers,
        inherited=group_by_prefix(existing_labels),
    )
