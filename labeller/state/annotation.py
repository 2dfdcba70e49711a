"""Encodes and decodes the inventory annotation. Its text is untrusted: a compromised node can write it."""

import json
from typing import Any, TypeVar

from pydantic import ValidationError

from labeller.state.node_state import NodeState
from labeller.state.stored import MAX_DEVICE_COUNT, StoredModel

MAX_LENGTH = 16_000

Model = TypeVar("Model", bound=StoredModel)

# The keys that are dropped, row by row, while the text is too long. What labels depend on goes last.
_ABRIDGEMENTS = (
    "spans models.firmware_files gpus.unique_id findings.remedy",
    "models.vbios_version models.part_number gpus.serial_number gpus.oam_id",
    "findings.message findings.gpus",
    "pending inherited baseline",
    "gpus models layouts drivers",
    "observed",
)


class UnreadableAnnotationError(ValueError):
    """Its message completes the sentence "the annotation is ...", and never quotes the annotation."""


class NewerAnnotationError(UnreadableAnnotationError):
    """The annotation has a later version."""


def parse_annotation(model: type[Model], text: str, max_length: int) -> Model:
    """Return the `model` of version 1 in `text`, up to `max_length`. Raises UnreadableAnnotationError."""
    if len(text) > max_length:
        raise UnreadableAnnotationError(f"longer than {max_length:,} characters")
    try:
        return model.model_validate_json(text, strict=True)
    except ValidationError as error:
        versions = (detail["input"] for detail in error.errors() if detail["loc"] == ("version",))
        if any(isinstance(version, int) and version > 1 for version in versions):
            raise NewerAnnotationError("from a newer labeller") from None
        raise UnreadableAnnotationError("damaged") from None


def decode_state(text: str) -> NodeState:
    """Return the state in the annotation `text`. Raises UnreadableAnnotationError."""
    state = parse_annotation(NodeState, text, MAX_LENGTH)
    device_counts = [layout.device_count for layout in state.layouts]
    if any(gpu.model >= len(state.models) or gpu.layout >= len(device_counts) for gpu in state.gpus):
        raise UnreadableAnnotationError("damaged")
    if sum(device_counts[gpu.layout] for gpu in state.gpus) > MAX_DEVICE_COUNT:
        raise UnreadableAnnotationError(f"of more than {MAX_DEVICE_COUNT:,} devices")
    return state


def is_from_observer(text: str) -> bool | None:
    """Return whether the annotation `text` is from a labeller that writes no labels; None if unreadable."""
    try:
        return decode_state(text).observed is not None
    except UnreadableAnnotationError:
        return None


def encode_state(state: NodeState) -> str:
    """Return the annotation for `state`, of at most MAX_LENGTH characters. It is empty if there is no GPU."""
    if not state.has_had_gpus:
        return ""
    stored = {"version": state.version, **state.model_dump(mode="json", exclude_defaults=True)}
    for paths in _ABRIDGEMENTS:
        if len(text := to_json(stored)) <= MAX_LENGTH:
            return text
        stored["abridged"] = True
        for path in paths.split():
            _drop_key(stored, *path.split("."))
    return to_json(stored)


def to_json(value: object) -> str:
    """Return `value` as compact JSON in ASCII, so that its length is also its size in bytes."""
    return json.dumps(value, separators=(",", ":"))


def _drop_key(stored: dict[str, Any], key: str, nested_key: str | None = None) -> None:
    if nested_key:
        for entry in stored.get(key, ()):
            entry.pop(nested_key, None)
    elif stored.pop(key, None) and key == "observed":
        stored[key] = {"labels": {}}  # the key's presence marks an observer
    if key == "findings" and key in stored:
        stored[key] = list({to_json(entry): entry for entry in stored[key]}.values())
