"""Each GPU's episodes of hardware errors. They outlast the reboots that erase the driver's evidence.

An episode starts when an error is reported for a GPU, and ends when that fault is cleared.
"""

import math
from collections.abc import Sequence, Set
from typing import Annotated, Literal

from pydantic import Field

from gpuinfo import FindingCode, Gpu
from labeller.state.faults import FaultTable
from labeller.state.gpu_cache import CachedGpu
from labeller.state.stored import StoredModel, Uint64

RETENTION_SECONDS = 30 * 24 * 3600
_MAX_EPISODES_PER_GPU = 20
_MAX_TEXT_LENGTH = 200
# Episodes of several GPUs that start this close together are taken to have one cause.
_SAME_CAUSE_SECONDS = 300

# Whole seconds since 1970, before the year 9000.
Seconds = Annotated[int, Field(ge=0, lt=7030 * 365 * 24 * 3600)]


class Episode(StoredModel):
    """`last_seen` is None while the episode lasts, so that a lasting fault causes no write."""

    code: str
    message: str = ""
    first_seen: Seconds
    last_seen: Seconds | None = None
    # It has only been seen while the driver was busy with the GPU. If it ends before a reboot, that was a
    # slow reset which succeeded, and it is dropped.
    provisional: bool = False


class GpuHistory(StoredModel):
    """One GPU as it was at its latest episode, and its episodes, oldest first."""

    address: str
    device_id: str | None = None
    serial_number: str | None = None
    unique_id: str | None = None
    part_number: str | None = None
    oam_id: Uint64 | None = None
    episodes: tuple[Episode, ...] = ()

    def describes(self, gpu: Gpu) -> bool:
        """Return whether this is the history of `gpu`: by its ids if both have any, and else by address."""
        is_same = has_same_id(self, gpu)
        return (self.address, self.device_id) == (gpu.address, gpu.device_id) if is_same is None else is_same


class History(StoredModel):
    """The JSON of the history annotation."""

    version: Literal[1]
    # The Node's name. A feature file has none.
    node: str | None = None
    gpus: tuple[GpuHistory, ...] = ()
    # The last acknowledgement, and the time up to which it covers episodes. That is never later than when
    # it was read, so that one with a time in the future doesn't cover future episodes.
    acknowledged: Seconds | None = None
    acknowledged_until: Seconds | None = None

    def is_acknowledged(self, episode: Episode) -> bool:
        """Return whether an admin has acknowledged `episode`."""
        return self.acknowledged_until is not None and episode.first_seen <= self.acknowledged_until


EMPTY_HISTORY = History(version=1)


def has_same_id(first: Gpu | GpuHistory, second: Gpu) -> bool | None:
    """Return whether `first` and `second` share a serial number or unique id; None if unknown."""
    pairs = ((first.serial_number, second.serial_number), (first.unique_id, second.unique_id))
    return max((left == right for left, right in pairs if left and right), default=None)


def list_counted_episodes(history: History, gpus: Sequence[CachedGpu]) -> dict[str, list[float]]:
    """Return when the episodes in `history` that count towards a recurring-fault began, by address in `gpus`.

    One GPU can make its whole hive fail, so replacing it also discounts the episodes that it shared.
    """
    replaced = (entry for entry in history.gpus if not any(entry.describes(gpu.record) for gpu in gpus))
    explained_times = [episode.first_seen for entry in replaced for episode in entry.episodes]
    counted: dict[str, list[float]] = {}
    for gpu in gpus:
        entries = (entry for entry in history.gpus if entry.describes(gpu.record))
        episodes = [episode for entry in entries for episode in entry.episodes if not episode.provisional]
        counted.setdefault(gpu.record.address, []).extend(
            episode.first_seen
            for index, episode in enumerate(episodes)
            if not history.is_acknowledged(episode)
            and not any(_is_continued_by(earlier, episode) for earlier in episodes[:index])
            and not any(abs(episode.first_seen - time) <= _SAME_CAUSE_SECONDS for time in explained_times)
        )
    return counted


def update_history(
    history: History,
    faults: FaultTable,
    gpus: Sequence[CachedGpu],
    now: float,
    *,
    busy_addresses: Set[str],
    is_checked: bool,
) -> History:
    """Return `history` with the hardware errors that `faults` reports for `gpus` at the time `now`.

    The driver is resetting, switching or probing the GPUs at `busy_addresses`. No episode of theirs ends, nor
    any before `is_checked`, since its error may be found again. None expires while there is a
    recurring-fault, which is computed from them.
    """
    errors = [
        (gpu, fault)
        for fault in faults.findings
        if fault.is_hardware_error
        for gpu in fault.select_gpus(gpus)
    ]
    entries = list(history.gpus)
    for gpu, fault in errors:
        if fault.gone_since is None:
            is_provisional = gpu.address in busy_addresses and FindingCode.is_debounced(fault.code)
            message = fault.message[:_MAX_TEXT_LENGTH]
            episode = Episode(
                code=fault.code, message=message, first_seen=int(now), provisional=is_provisional
            )
            _record_episode(entries, gpu, episode)

    def is_lasting(entry: GpuHistory, code: str) -> bool:
        addresses = {gpu.record.address for gpu in gpus if entry.describes(gpu.record)}
        return (
            not (is_checked and addresses.isdisjoint(busy_addresses))
            or any(fault.code == code and fault.subject in addresses for fault in faults.pending)
            or any(fault.code == code and entry.describes(gpu) for gpu, fault in errors)
        )

    is_recurring = any(fault.code == FindingCode.RECURRING_FAULT for fault in faults.findings)
    oldest_end = -math.inf if is_recurring else now - RETENTION_SECONDS
    updated = []
    for entry in entries:
        episodes = [
            episode
            if episode.last_seen is not None or is_lasting(entry, episode.code)
            else _end_episode(episode, now)
            for episode in entry.episodes
        ]
        kept = tuple(
            episode
            for episode in episodes
            if episode.last_seen is None or (episode.last_seen > oldest_end and not episode.provisional)
        )
        updated += [entry.copy_with(episodes=kept)] if kept else []
    return history.copy_with(gpus=tuple(updated))


def apply_reboot(history: History, now: float) -> History:
    """Return `history` after a reboot. That resets the RAS counts, so any errors after `now` are new ones.

    Another fault that is still there after a reboot, such as a missing GPU, stays one episode.
    """

    def update_episode(episode: Episode) -> Episode:
        is_reset = episode.code == FindingCode.UNCORRECTABLE_ERRORS and episode.last_seen is None
        return _end_episode(episode, now) if is_reset else episode.copy_with(provisional=False)

    entries = (entry.copy_with(episodes=tuple(map(update_episode, entry.episodes))) for entry in history.gpus)
    return history.copy_with(gpus=tuple(entries))


def find_next_expiry(history: History, now: float) -> float | None:
    """Return the first time after `now` at which an episode of `history` expires."""
    episodes = (episode for entry in history.gpus for episode in entry.episodes)
    expiries = (episode.last_seen + RETENTION_SECONDS for episode in episodes if episode.last_seen)
    return min((expiry for expiry in expiries if expiry > now), default=None)


def _is_continued_by(earlier: Episode, later: Episode) -> bool:
    """One fault can cause several errors, as when a GPU is unreachable and then missing."""
    end = math.inf if earlier.last_seen is None else earlier.last_seen
    return earlier.code != later.code and earlier.first_seen <= later.first_seen <= end


def _end_episode(episode: Episode, now: float) -> Episode:
    return episode.copy_with(last_seen=max(int(now), episode.first_seen))


def _record_episode(entries: list[GpuHistory], gpu: Gpu, episode: Episode) -> None:
    """Add `episode` to the entry of `gpu` in `entries`, unless it only confirms an open one."""
    index = next((index for index, entry in enumerate(entries) if entry.describes(gpu)), len(entries))
    if index == len(entries):
        entries.append(GpuHistory(address=gpu.address))
    episodes = list(entries[index].episodes)
    for position, other in enumerate(episodes):
        if other.code == episode.code and other.last_seen is None:
            episodes[position] = other.copy_with(provisional=other.provisional and episode.provisional)
            break
    else:
        episodes.append(episode)
    # A GPU has no ids without its driver, so only the known values are updated.
    current = GpuHistory.from_attributes(gpu, episodes=tuple(episodes[-_MAX_EPISODES_PER_GPU:]))
    entries[index] = entries[index].copy_with(**{name: value for name, value in current if value is not None})
