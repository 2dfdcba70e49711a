"""Applies --skip-integrated and --no-serials to a reading and to the stored state."""

from typing import NamedTuple

from gpuinfo import Gpu, Inventory
from labeller.controller.config import Config
from labeller.labels.gpu_selection import remove_gpus, remove_serials
from labeller.state.expected_count import ExpectedCount
from labeller.state.gpu_cache import CachedGpu
from labeller.state.node_state import NodeState


class FilteredGpus(NamedTuple):
    """The result of `filter_gpus`."""

    inventory: Inventory
    cached_gpus: list[CachedGpu]
    # Adjusted for each GPU that is newly skipped or no longer skipped, which is neither a loss nor a gain.
    expected: ExpectedCount
    skipped_gpus: list[Gpu]


def filter_gpus(inventory: Inventory, state: NodeState, config: Config) -> FilteredGpus:
    """Return `inventory` and `state` without the GPUs and serial numbers that `config` leaves out."""
    if not config.serials:
        inventory = inventory.model_copy(update={"gpus": tuple(map(remove_serials, inventory.gpus))})
    cached_gpus = state.unpack_gpus()
    # By device id, since only its driver shows that a chip newer than the catalog is integrated.
    known_gpus = (*inventory.gpus, *(gpu.record for gpu in cached_gpus))
    integrated_ids = {*state.skipped, *(_get_device_id(gpu) for gpu in known_gpus if gpu.integrated)}
    has_discrete_gpu = any(_get_device_id(gpu) not in integrated_ids for gpu in known_gpus)
    skipped_ids = integrated_ids if config.skip_integrated and has_discrete_gpu else set()

    skipped_gpus = [gpu for gpu in inventory.gpus if _get_device_id(gpu) in skipped_ids]
    kept_gpus = [gpu for gpu in cached_gpus if _get_device_id(gpu.record) not in skipped_ids]
    restored_count = sum(_get_device_id(gpu) in set(state.skipped) - skipped_ids for gpu in inventory.gpus)
    change = restored_count - (len(cached_gpus) - len(kept_gpus))
    expected = ExpectedCount.from_attributes(
        state,
        skipped=tuple(map(_get_device_id, skipped_gpus)),
        expected_count=max(state.expected_count + change, 0),
        own_count=None if state.own_count is None else max(state.own_count + change, 0),
    )
    if skipped_gpus:
        inventory = remove_gpus(inventory, {gpu.address for gpu in skipped_gpus})
    return FilteredGpus(inventory, kept_gpus, expected, skipped_gpus)


def _get_device_id(gpu: Gpu) -> str:
    return gpu.device_id or gpu.address
