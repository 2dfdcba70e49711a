"""Encodes and decodes the history annotation, and parses the acknowledgement. Both are untrusted text."""

from datetime import datetime, timezone

from pydantic import TypeAdapter

from labeller.state.annotation import parse_annotation, to_json
from labeller.state.history import Episode, GpuHistory, History

MAX_LENGTH = 8000


def decode_history(text: str) -> History:
    """Return the history in the annotation `text`. Raises UnreadableAnnotationError."""
    return parse_annotation(History, text, MAX_LENGTH)


def encode_history(history: History) -> str:
    """Return the annotation for `history`, which is empty if there is nothing to store.

    While it is longer than MAX_LENGTH, the oldest episode is left out. Those that may make up a
    recurring-fault go last.
    """
    if not history.gpus and history.acknowledged is None:
        return ""

    def get_priority(entry: GpuHistory, episode: Episode) -> tuple[bool, int]:
        counted = [other for other in entry.episodes if not history.is_acknowledged(other)]
        return episode.last_seen is None or (len(counted) > 2 and episode in counted), episode.first_seen

    stored = {"version": history.version, **history.model_dump(mode="json", exclude_defaults=True)}
    candidates = [
        (get_priority(entry, episode), stored_entry, stored_episode)
        for entry, stored_entry in zip(history.gpus, stored.get("gpus", ()), strict=True)
        for episode, stored_episode in zip(entry.episodes, stored_entry["episodes"], strict=True)
    ]
    for _, stored_entry, stored_episode in sorted(candidates, key=lambda candidate: candidate[0]):
        if len(to_json(stored)) <= MAX_LENGTH:
            break
        stored_entry["episodes"].remove(stored_episode)
        if not stored_entry["episodes"]:
            stored["gpus"].remove(stored_entry)
    return to_json(stored)


def parse_acknowledgement(text: str) -> int:
    """Return the time in `text` as seconds since 1970. Without a zone it is UTC. Raises ValueError."""
    time = TypeAdapter(datetime).validate_python(text.strip())
    # A bare number, such as 20270131, is parsed as seconds since 1970.
    if time.year not in range(2000, 8000):
        raise ValueError(f"year {time.year} is out of range")
    return int(time.replace(tzinfo=time.tzinfo or timezone.utc).timestamp())
