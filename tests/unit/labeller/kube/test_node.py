import pytest

from labeller.kube.node import Node, apply_patch, build_merge_patch
from labeller.labels.plan import CurrentMetadata, Patch

OWNED, INVENTORY = "amd.com/gpu-labeller.owned", "amd.com/gpu-labeller.inventory"


def build_node(**metadata):
    return Node.from_json({"metadata": {"name": "n", "uid": "u", "resourceVersion": "9"} | metadata})


def build_entry(manager, *labels, **fields):
    managed = {".": {}} | {f"f:{key}": {} for key in labels}
    return {"manager": manager, "fieldsV1": {"f:metadata": {"f:labels": managed}}} | fields


def test_node_without_optional_metadata_is_parsed():
    assert build_node() == ("n", "u", "9", CurrentMetadata({}), [])


def test_ownership_comes_from_annotation_and_managed_fields():
    status = {"manager": "amdgpu-labeller", "subresource": "status"}
    entries = [
        build_entry("amdgpu-labeller", "a"),
        build_entry("kubectl", "b"),
        status,
        {"subresource": "status"},
    ]
    found = build_node(
        labels={"a": "1"}, annotations={OWNED: "x, y\nz", INVENTORY: "{}"}, managedFields=entries
    )
    assert found.current == CurrentMetadata({"a": "1"}, {"x", "y", "z"}, "{}", {"a"})
    assert found.condition_entries == []


@pytest.mark.parametrize(
    ("manager", "is_owned"), [("amdgpu-labeller", True), ("ancient-changes", True), ("kubectl", False)]
)
def test_condition_entries_omit_other_fields(manager, is_owned):
    def build_condition_entry(*kinds):
        conditions = {f'k:{{"type":"{kind}"}}': {"f:status": {}} for kind in kinds}
        return {"manager": manager, "fieldsV1": {"f:status": {"f:conditions": conditions}}}

    found = build_node(
        managedFields=[
            build_condition_entry("Ready"),
            build_condition_entry("AMDGPUHealthy", "Ready") | {"time": "now"},
        ]
    )
    assert (found.condition_entries, found.has_owned_condition) == (
        [build_condition_entry("AMDGPUHealthy")],
        is_owned,
    )


@pytest.mark.parametrize(("older", "newer"), [("9", "10"), ("10", "11"), ("99", "100")])
def test_versions_compare_as_numbers(older, newer):
    older, newer = build_node(resourceVersion=older), build_node(resourceVersion=newer)
    assert [older.is_older_than(newer), newer.is_older_than(older), older.is_older_than(older)] == [
        True,
        False,
        False,
    ]


def test_conflicting_managers_are_label_setters_or_else_all_writers():
    entries = [
        build_entry("kubelet", "zone", time="1"),
        build_entry("rival", "a", time="2"),
        build_entry("rival", "b", time="3"),
        build_entry("amdgpu-labeller", "a", "c", time="4"),
        build_entry("reporter", "a", time="5", subresource="status"),
        {},
    ]
    assert build_node(managedFields=entries).find_conflicting_managers(["a", "b", "zone"]) == "rival, kubelet"
    suspects = "a controller (the Node's other writers, latest first: {})"
    assert build_node(managedFields=entries).find_conflicting_managers(["c"]) == suspects.format(
        "rival, kubelet, ?"
    )
    assert build_node().find_conflicting_managers(["c"]) == suspects.format("none")


@pytest.mark.parametrize(
    ("patch", "metadata"),
    [
        (Patch({"a": None}), {"labels": {"a": None}}),
        (Patch({}, annotation="{}"), {"annotations": {INVENTORY: "{}"}}),
        (Patch({}, frozenset("ba")), {"annotations": {OWNED: "a,b"}, "resourceVersion": "9"}),
        (
            Patch({}, frozenset(), annotation=""),
            {"annotations": {OWNED: None, INVENTORY: None}, "resourceVersion": "9"},
        ),
    ],
)
def test_only_ownership_change_has_resource_version_precondition(patch, metadata):
    assert build_merge_patch(build_node(), patch) == {"metadata": metadata}


def test_update_changes_only_patched_fields():
    full_node = {"metadata": {"labels": {"a": "1", "b": "2"}, "future": 1}, "spec": {"x": 1}}
    metadata = {"labels": {"b": "2"}, "future": 1, "annotations": {INVENTORY: "{}"}}
    assert apply_patch(full_node, Patch({"a": None}, annotation="{}")) == {
        "metadata": metadata,
        "spec": {"x": 1},
    }
