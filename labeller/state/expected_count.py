"""How many physical GPUs a Node should have, and which of them are missing."""

from collections.abc import Sequence

from gpuinfo import Gpu
from labeller.state.gpu_cache import CachedGpu
from labeller.state.stored import GpuCount, StoredModel


class ExpectedCount(StoredModel):
    """The count only increases automatically. An admin lowers it by editing the expected-count label."""

    expected_count: GpuCount = 0
    # Only while --expect-gpus fixes `expected_count`: the value that it returns to without that option.
    # The option can lower it, though not below the number of GPUs present.
    own_count: GpuCount | None = None
    # The label's value when it was last seen. Any other value is an edit, or this program's write.
    # None means no valid label; but in the annotation it is left out where it equals `expected_count`.
    label_count: GpuCount | None = None
    # The device id of each integrated GPU that --skip-integrated leaves out of the count.
    skipped: tuple[str, ...] = ()


def update_expected_count(
    previous: ExpectedCount,
    present_count: int,
    *,
    label_value: int | None,
    label_excess: int,
    fixed_count: int | None,
) -> ExpectedCount:
    """Return the expected count after `previous`, for a bus that has `present_count` GPUs.

    `label_value` is the label's current value, which includes `label_excess` GPUs that are now skipped.
    `fixed_count` is the value of --expect-gpus, which overrides the label.
    """
    own_count = previous.expected_count if previous.own_count is None else previous.own_count
    updated = ExpectedCount(label_count=label_value, skipped=previous.skipped)
    if fixed_count is not None:
        return updated.copy_with(
            expected_count=fixed_count, own_count=max(min(own_count, fixed_count), present_count)
        )
    if label_value is not None and label_value != previous.label_count:
        own_count = label_value - label_excess
    return updated.copy_with(expected_count=max(own_count, present_count))


def find_missing_gpus(
    previous: Sequence[CachedGpu], present: Sequence[CachedGpu], expected_count: int
) -> list[CachedGpu]:
    """Return the GPUs of `previous` that `present` lacks, but no more than make up `expected_count`.

    GPUs are matched by id where they have one, since a reboot can renumber the bus.
    """
    ids = {_get_id(gpu.record) for gpu in present}
    addresses = {gpu.record.address for gpu in present}
    absent = [gpu for gpu in previous if _get_id(gpu.record) not in ids]
    # A GPU whose address is in use is the least likely to be missing: it may have been replaced.
    absent.sort(key=lambda gpu: (gpu.record.address in addresses, gpu.state != "missing", gpu.record.address))
    missing = (CachedGpu(gpu.record, "missing") for gpu in absent[: max(expected_count - len(present), 0)])
    return sorted(missing, key=lambda gpu: gpu.record.address)


def _get_id(gpu: Gpu) -> str:
    return gpu.unique_id or gpu.serial_number or gpu.address
