"""A Node's metadata, and patches to it, in the API server's JSON."""

from collections.abc import Collection
from typing import Any, NamedTuple, TypeGuard

from labeller.labels.definitions import (
    ACKNOWLEDGED_ANNOTATION,
    HISTORY_ANNOTATION,
    INVENTORY_ANNOTATION,
    OWNED_ANNOTATION,
)
from labeller.labels.plan import CurrentMetadata, Patch, apply_merge_patch

FIELD_MANAGER = "amdgpu-labeller"
CONDITION_TYPE = "AMDGPUHealthy"
# The server's name for the oldest managers of a Node that has had more than ten.
_MERGED_MANAGERS = "ancient-changes"

Json = dict[str, Any]


class Node(NamedTuple):
    """The metadata of a Node. `version` is its resourceVersion."""

    name: str
    uid: str
    version: str
    current: CurrentMetadata
    managed_fields: list[Json]

    @classmethod
    def from_json(cls, node: Json) -> "Node":
        """Return the metadata of the API object `node`, which must satisfy `is_valid_node`."""
        metadata = node["metadata"]
        annotations, entries = metadata.get("annotations") or {}, metadata.get("managedFields") or []
        written = frozenset().union(*map(_get_managed_labels, filter(_is_own_entry, entries)))
        current = CurrentMetadata(
            metadata.get("labels") or {},
            parse_owned_keys(annotations),
            annotations.get(INVENTORY_ANNOTATION, ""),
            written,
            annotations.get(HISTORY_ANNOTATION, ""),
            annotations.get(ACKNOWLEDGED_ANNOTATION, ""),
        )
        return cls(metadata["name"], metadata["uid"], metadata["resourceVersion"], current, entries)

    @property
    def condition_entries(self) -> list[Json]:
        """The managedFields entries of the GPU condition. They change when another manager writes it."""
        return find_condition_entries(self.managed_fields)

    @property
    def has_owned_condition(self) -> bool:
        """True if this program may have set the GPU condition."""
        return any(entry["manager"] in (FIELD_MANAGER, _MERGED_MANAGERS) for entry in self.condition_entries)

    def is_older_than(self, other: "Node") -> bool:
        """Return whether this resourceVersion, a decimal number, is less than that of `other`."""
        return (len(self.version), self.version) < (len(other.version), other.version)

    def find_conflicting_managers(self, keys: Collection[str]) -> str:
        """Return a description of the other field managers that set the labels `keys`.

        managedFields doesn't record who removed a label, so for that case it lists every other writer.
        """
        entries = sorted(self.managed_fields, key=lambda entry: entry.get("time", ""), reverse=True)
        writers = [entry for entry in entries if not _is_own_entry(entry) and not entry.get("subresource")]
        if setters := [entry for entry in writers if not _get_managed_labels(entry).isdisjoint(keys)]:
            return _join_managers(setters)
        return f"a controller (the Node's other writers, latest first: {_join_managers(writers) or 'none'})"


def is_valid_node(node: object) -> TypeGuard[Json]:
    """Return whether the decoded JSON `node` has the metadata of a Node, with the right types."""
    match node:
        case {"metadata": {"name": str(), "uid": str(), "resourceVersion": str()} as metadata}:
            sections = [metadata.get(name) or {} for name in ("labels", "annotations")]
            entries = metadata.get("managedFields") or []
            if isinstance(entries, list) and set(map(type, [*sections, *entries])) <= {dict}:
                return all(set(map(type, section.values())) <= {str} for section in sections)
    return False


def parse_owned_keys(annotations: Json) -> frozenset[str]:
    """Return the label keys that the ownership annotation in `annotations` lists."""
    return frozenset(annotations.get(OWNED_ANNOTATION, "").replace(",", " ").split())


def find_condition_entries(managed_fields: list[Json]) -> list[Json]:
    """Return the entries of `managed_fields` that have the GPU condition, reduced to that field."""
    key = f'k:{{"type":"{CONDITION_TYPE}"}}'
    return [
        {"manager": entry.get("manager"), "fieldsV1": {"f:status": {"f:conditions": {key: fields}}}}
        for entry in managed_fields
        if (fields := entry.get("fieldsV1", {}).get("f:status", {}).get("f:conditions", {}).get(key))
    ]


def get_gpu_condition(full_node: Json) -> Json:
    """Return the GPU condition in the status of `full_node`; empty if there is none."""
    conditions = full_node.get("status", {}).get("conditions") or ()
    return next((entry for entry in conditions if entry.get("type") == CONDITION_TYPE), {})


def _is_own_entry(entry: Json) -> bool:
    return entry.get("manager") == FIELD_MANAGER


def _get_managed_labels(entry: Json) -> set[str]:
    fields = entry.get("fieldsV1", {}).get("f:metadata", {}).get("f:labels", {})
    return {field.removeprefix("f:") for field in fields if field != "."}


def _join_managers(entries: list[Json]) -> str:
    return ", ".join(dict.fromkeys(entry.get("manager", "?") for entry in entries))


def _get_metadata_changes(patch: Patch) -> dict[str, dict[str, str | None]]:
    values = {
        OWNED_ANNOTATION: None if patch.owned is None else ",".join(sorted(patch.owned)),
        INVENTORY_ANNOTATION: patch.annotation,
        HISTORY_ANNOTATION: patch.history,
        ACKNOWLEDGED_ANNOTATION: patch.acknowledged,
    }
    annotations = {key: text or None for key, text in values.items() if text is not None}
    sections = {"labels": patch.labels, "annotations": annotations}
    return {name: changes for name, changes in sections.items() if changes}


def build_merge_patch(node: Node, patch: Patch) -> Json:
    """Return the JSON merge patch that applies `patch` to `node`."""
    metadata: Json = dict(_get_metadata_changes(patch))
    if patch.owned is not None:
        # A key whose ownership changes may have been set by hand since the Node was read.
        metadata["resourceVersion"] = node.version
    return {"metadata": metadata}


def apply_patch(full_node: Json, patch: Patch) -> Json:
    """Return `full_node` with `patch` applied, for an update. Fields unknown to the client are kept."""
    metadata = dict(full_node["metadata"])
    for section, changes in _get_metadata_changes(patch).items():
        metadata[section] = apply_merge_patch(metadata.get(section) or {}, changes)
    return full_node | {"metadata": metadata}
