"""The permissions of the shipped token under the admission policy."""

import pytest

from labeller.labels.definitions import (
    ACKNOWLEDGED_ANNOTATION,
    HISTORY_ANNOTATION,
    INVENTORY_ANNOTATION,
    KINDS,
    OWNED_ANNOTATION,
    get_kind,
)
from tools.cluster import NODES

OWNER = {"apiVersion": "v1", "kind": "Pod", "name": "p", "uid": "1"}
OWNED_LABEL_PATCH = {"metadata": {"labels": {"amd.com/gpu.vram": "192G"}}}


@pytest.fixture
def send_patch(cluster):
    """A function that patches a new Node with the token of that Node's labeller pod."""
    metadata = {"annotations": {"note": "kept"}, "finalizers": ["example.com/hold"]}
    spec = {"taints": [{"key": "gpu", "effect": "NoSchedule"}]}
    labels = {"amd.com/gpu.rack": "r7", "zone": "a", "amd.com/gpu.vram": "64G"}
    name = cluster.add_node(labels=labels, metadata=metadata, spec=spec)
    own_token = cluster.create_pod_token(name)

    def send_patch(body, query="", *, token=own_token, **options):
        return cluster.request("PATCH", f"{NODES}/{name}{query}", body, token=token, **options)

    send_patch.node, send_patch.token = name, own_token
    return send_patch


def assert_denied(response, reason):
    assert response.status == 422, response.data
    assert reason in response.json()["message"]


def test_policy_admits_exactly_the_keys_that_the_code_owns(send_patch):
    keys = [
        f"{prefix}amd.com/gpu{dot}{kind}{suffix}"
        for kind in (*KINDS, "rack", "node")
        for prefix, dot in (("", "."), ("beta.", "."), ("x.", "."), ("", "-"))
        for suffix in ("", ".8", "x")
    ]
    admitted = [
        key for key in keys if send_patch({"metadata": {"labels": {key: "v"}}}, "?dryRun=All").status == 200
    ]
    assert admitted == list(filter(get_kind, keys))
    assert set(map(get_kind, admitted)) == set(KINDS.values())


@pytest.mark.parametrize(
    ("metadata", "reason"),
    [
        ({"labels": {"amd.com/gpu.rack": "r8"}}, "own kinds of label"),
        ({"labels": {"amd.com/gpu.rack": None}}, "own kinds of label"),
        ({"labels": {"amd.com/gpu": "true"}}, "own kinds of label"),
        ({"labels": {"node-role.kubernetes.io/control-plane": ""}}, "own kinds of label"),
        ({"labels": None}, "own kinds of label"),
        ({"labels": {f"amd.com/gpu.vram.{n}": "1" for n in range(600)}}, "at most 512"),
        ({"annotations": {"note": "changed"}}, "own annotation"),
        ({"annotations": {"new": ""}}, "own annotation"),
        ({"annotations": None}, "own annotation"),
        ({"annotations": {"amd.com/gpu-labeller.other": ""}}, "own annotation"),
        ({"finalizers": None}, "finalizers"),
        ({"finalizers": ["example.com/hold", "example.com/more"]}, "finalizers"),
        ({"ownerReferences": [OWNER]}, "owners"),
        ({"generateName": "x-"}, "generateName"),
        ({"managedFields": [{}]}, "who manages"),
    ],
)
def test_other_metadata_is_denied(send_patch, metadata, reason):
    assert_denied(send_patch({"metadata": metadata}), reason)


@pytest.mark.parametrize(
    ("key", "limit"), [(OWNED_ANNOTATION, 4096), (INVENTORY_ANNOTATION, 16384), (HISTORY_ANNOTATION, 8192)]
)
def test_owned_annotations_have_byte_limits(send_patch, key, limit):
    def annotate(value):
        return send_patch({"metadata": {"annotations": {key: value}}}, "?fieldManager=amdgpu-labeller")

    assert annotate("x" * limit).status == 200
    assert_denied(annotate("x" * (limit + 1)), "limit of size")
    assert_denied(annotate("é" * limit), "limit of size")
    assert annotate(None).status == 200


def test_acknowledgement_is_denied(send_patch):
    patch = {"metadata": {"annotations": {ACKNOWLEDGED_ANNOTATION: "2027-01-31T12:00:00Z"}}}
    assert_denied(send_patch(patch), "only its own annotations")


@pytest.mark.parametrize(
    "spec", [{"unschedulable": True}, {"taints": None}, {"providerID": "x://y"}, {"podCIDR": "10.1.0.0/24"}]
)
def test_spec_is_denied(send_patch, spec):
    assert_denied(send_patch({"spec": spec}), "spec")


def test_another_managers_entry_can_be_neither_renamed_nor_trimmed(send_patch, cluster):
    [entry] = cluster.get_node(send_patch.node)["metadata"]["managedFields"]
    trimmed = {"f:metadata": entry["fieldsV1"]["f:metadata"]}
    for changed in (entry | {"manager": "other"}, entry | {"fieldsV1": trimmed}):
        assert_denied(send_patch({"metadata": {"managedFields": [changed]}}), "who manages")


def test_foreign_field_cannot_be_claimed_by_applying_its_current_value(send_patch):
    body = {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": send_patch.node, "labels": {"zone": "a"}},
    }
    response = send_patch(body, "?fieldManager=other&force=true", content_type="application/apply-patch+yaml")
    assert_denied(response, "who manages")


def test_status_cannot_be_changed(send_patch, cluster):
    status = {"status": {"capacity": {"cpu": "999"}}}
    assert send_patch(status, "/status").status == 403
    send_patch(status)
    assert "capacity" not in cluster.get_node(send_patch.node)["status"]


def test_another_nodes_token_and_an_unbound_token_are_denied(send_patch, cluster):
    for token in (cluster.create_pod_token(cluster.add_node()), cluster.create_unbound_token()):
        assert_denied(send_patch(OWNED_LABEL_PATCH, token=token), "only the Node that its pod runs on")
    assert send_patch(OWNED_LABEL_PATCH).status == 200


def test_role_grants_nothing_else(send_patch, cluster):
    node = f"{NODES}/{send_patch.node}"
    attempts = [("GET", node), ("GET", NODES), ("PUT", node), ("DELETE", node), ("POST", NODES)]
    attempts += [("GET", "/api/v1/secrets"), ("GET", "/api/v1/pods")]
    assert {cluster.request(*attempt, token=send_patch.token).status for attempt in attempts} == {403}


def test_node_cannot_be_created_by_apply(cluster):
    body = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "unmade"}}
    options = {"token": cluster.create_pod_token("unmade"), "content_type": "application/apply-patch+yaml"}
    assert cluster.request("PATCH", f"{NODES}/unmade?fieldManager=m", body, **options).status == 403


def test_observers_token_changes_its_annotation_and_no_label(send_patch, cluster):
    token = cluster.create_pod_token(send_patch.node, cluster.install_chart("observe=true"))
    assert send_patch({"metadata": {"annotations": {INVENTORY_ANNOTATION: "{}"}}}, token=token).status == 200
    assert_denied(send_patch(OWNED_LABEL_PATCH, token=token), "may change no label")
    assert send_patch(OWNED_LABEL_PATCH).status == 200


def test_account_that_can_only_update_is_not_affected(send_patch, cluster):
    node = cluster.get_node(send_patch.node) | {"spec": {"unschedulable": True}}
    token = cluster.create_unbound_token(cluster.add_account(["update"]))
    assert cluster.request("PUT", f"{NODES}/{send_patch.node}", node, token=token).status == 200


@pytest.mark.parametrize("verb", ["patch", "*"])
def test_other_accounts_are_not_affected(send_patch, cluster, verb):
    token = cluster.create_unbound_token(cluster.add_account([verb]))
    assert (
        send_patch({"spec": {"unschedulable": True}, "metadata": {"labels": None}}, token=token).status == 200
    )


@pytest.mark.parametrize("managers", [8, 9, 10, 14])
def test_owned_labels_are_admitted_with_many_managers_and_labels(send_patch, cluster, managers):
    for number in range(managers):
        labels = {f"feature.example.com/m{number}-f{n}": "true" for n in range(1000 if number == 1 else 5)}
        cluster.set_labels(
            send_patch.node, labels | {f"amd.com/gpu.vram.{number}G": "1"}, f"manager-{number}"
        )
    removed = {f"amd.com/gpu.vram.{number}G": None for number in range(managers)}
    response = send_patch(
        {"metadata": {"labels": removed | {"amd.com/gpu.vram": "192G"}}}, "?fieldManager=amdgpu-labeller"
    )
    assert response.status == 200, response.data
    assert_denied(send_patch({"metadata": {"managedFields": [{}]}}), "who manages")


@pytest.mark.parametrize(
    "oldest", [("amd-operator", "ancient-changes"), ("ancient-changes", "b"), ("a", "b")]
)
def test_owned_labels_are_admitted_when_server_merges_oldest_managers(send_patch, cluster, oldest):
    managers = [*oldest, *(f"manager-{number}" for number in range(8))]
    cluster.set_labels(send_patch.node, dict.fromkeys(managers, "set"))
    common = {
        "operation": "Update",
        "apiVersion": "v1",
        "fieldsType": "FieldsV1",
        "time": "2020-01-01T00:00:00Z",
    }
    entries = [
        common | {"manager": name, "fieldsV1": {"f:metadata": {"f:labels": {f"f:{name}": {}}}}}
        for name in managers
    ]
    cluster.patch_node(send_patch.node, {"metadata": {"managedFields": entries}})
    response = send_patch(OWNED_LABEL_PATCH, "?fieldManager=amdgpu-labeller")
    assert response.status == 200, response.data


def test_apply_cannot_add_managed_fields_entries(send_patch):
    body = {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": OWNED_LABEL_PATCH["metadata"] | {"name": send_patch.node},
    }
    assert_denied(
        send_patch(body, "?fieldManager=a&force=true", content_type="application/apply-patch+yaml"),
        "who manages",
    )


def test_token_cannot_add_field_managers(send_patch, cluster):
    assert_denied(send_patch(OWNED_LABEL_PATCH, "?fieldManager=another"), "add no field manager")
    assert send_patch(OWNED_LABEL_PATCH).status == 200
    entries = cluster.get_node(send_patch.node)["metadata"]["managedFields"]
    [labeller_entry] = [entry for entry in entries if entry["manager"] == "amdgpu-labeller"]
    extra = [labeller_entry | {"subresource": name} for name in ("a", "b")]
    assert_denied(send_patch({"metadata": {"managedFields": entries + extra}}), "add no field manager")


def test_managed_fields_cannot_be_padded(send_patch, cluster):
    [entry] = cluster.get_node(send_patch.node)["metadata"]["managedFields"]
    fields = {"f:metadata": {"f:annotations": {f"f:{OWNED_ANNOTATION}": {"f:" + "x" * 100_000: {}}}}}
    response = send_patch(
        {"metadata": {"managedFields": [entry, entry | {"manager": "amdgpu-labeller", "fieldsV1": fields}]}}
    )
    assert_denied(response, "may not pad")


def test_owned_labels_are_admitted_when_server_merges_labeller_entries(send_patch, cluster):
    managers = [f"manager-{number}" for number in range(9)]
    cluster.set_labels(send_patch.node, dict.fromkeys(managers, "set"))

    def build_entry(manager, label, year, **extra):
        fields = {"f:metadata": {"f:labels": {f"f:{label}": {}}}}
        common = {"operation": "Update", "apiVersion": "v1", "fieldsType": "FieldsV1"}
        return common | {"manager": manager, "time": f"{year}-01-01T00:00:00Z", "fieldsV1": fields} | extra

    # The other entries have future timestamps, so the labeller's new entry is one of the two oldest.
    entries = [build_entry(name, name, 2999) for name in managers]
    entries.append(build_entry("amdgpu-labeller", "amd.com/gpu.vram", 2020, subresource="status"))
    cluster.patch_node(send_patch.node, {"metadata": {"managedFields": entries}})
    response = send_patch({"metadata": {"labels": {"amd.com/gpu.count": "8"}}})
    assert response.status == 200, response.data
    assert "ancient-changes" in response.data.decode()
