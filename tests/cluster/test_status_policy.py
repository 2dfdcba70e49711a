"""The token's permissions on nodes/status, with the Node condition enabled."""

import pytest

from labeller.labels.definitions import INVENTORY_ANNOTATION
from tools.cluster import MERGE_PATCH, NODES

STRATEGIC = "application/strategic-merge-patch+json"
APPLY = "application/apply-patch+yaml"
READY = {"type": "Ready", "status": "True", "reason": "KubeletReady"}
GPU_CONDITION = {"type": "AMDGPUHealthy", "status": "False", "reason": "gpu-missing", "message": "7 of 8"}


def build_conditions_patch(*items):
    return {"status": {"conditions": list(items)}}


@pytest.fixture(scope="module")
def account(cluster):
    return cluster.install_chart("nodeCondition.enabled=true")


@pytest.fixture
def send_patch(cluster, account):
    """A function that patches a new Node's status with the token of that Node's labeller pod."""
    status = {
        "conditions": [READY, {"type": "DiskPressure", "status": "False"}],
        "capacity": {"cpu": "8", "memory": "1024Mi"},
        "addresses": [{"type": "Hostname", "address": "n"}],
        "images": [{"names": [f"image-{number}"], "sizeBytes": number} for number in range(50)],
    }
    name = cluster.add_node(labels={"zone": "a"}, metadata={"annotations": {"note": "kept"}})
    cluster.call("PATCH", f"{NODES}/{name}/status?fieldManager=kubelet", {"status": status})
    own_token = cluster.create_pod_token(name, account)

    def send_patch(body, content_type=STRATEGIC, query="", *, token=own_token):
        path = f"{NODES}/{name}/status?fieldManager=amdgpu-labeller{query}"
        return cluster.request("PATCH", path, body, token=token, content_type=content_type)

    send_patch.node = name
    return send_patch


def assert_denied(response, reason):
    assert response.status == 422, response.data
    assert reason in response.json()["message"]


@pytest.mark.parametrize("managers", [0, 8, 12])
def test_gpu_condition_can_be_added_changed_and_removed(send_patch, cluster, managers):
    for number in range(managers):
        cluster.set_labels(send_patch.node, {f"label-{number}": "set"}, f"manager-{number}")
    before = cluster.get_node(send_patch.node)["status"]
    for item in (
        GPU_CONDITION,
        GPU_CONDITION | {"status": "True"},
        {"type": GPU_CONDITION["type"], "$patch": "delete"},
    ):
        response = send_patch(build_conditions_patch(item))
        assert response.status == 200, response.data
    assert cluster.get_node(send_patch.node)["status"] == before


def test_gpu_condition_can_be_set_before_the_kubelet_reports(cluster, account):
    name = cluster.add_node()
    options = {"token": cluster.create_pod_token(name, account), "content_type": STRATEGIC}
    assert (
        cluster.request(
            "PATCH", f"{NODES}/{name}/status", build_conditions_patch(GPU_CONDITION), **options
        ).status
        == 200
    )


def test_gpu_condition_can_be_corrected_after_another_manager_set_it(send_patch, cluster):
    body = {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": send_patch.node},
    } | build_conditions_patch(GPU_CONDITION)
    cluster.call("PATCH", f"{NODES}/{send_patch.node}/status?fieldManager=admin", body, content_type=APPLY)
    assert send_patch(build_conditions_patch(GPU_CONDITION | {"status": "True"})).status == 200


def test_another_nodes_token_and_an_unbound_token_are_denied(send_patch, cluster, account):
    for token in (
        cluster.create_pod_token(cluster.add_node(), account),
        cluster.create_unbound_token(account),
    ):
        assert_denied(
            send_patch(build_conditions_patch(GPU_CONDITION), token=token),
            "only the Node that its pod runs on",
        )


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (build_conditions_patch(READY | {"status": "False"}), "no condition but"),
        (build_conditions_patch({"type": "Ready", "$patch": "delete"}), "no condition but"),
        (build_conditions_patch(GPU_CONDITION, {"type": "AMDGPUXgmi", "status": "True"}), "no condition but"),
        (build_conditions_patch(GPU_CONDITION | {"message": "x" * 4096}), "at most 4096"),
        ({"status": {"capacity": {"amd.com/gpu": "8"}}}, "but its condition"),
        ({"status": {"allocatable": {"cpu": "999"}}}, "but its condition"),
        ({"status": {"addresses": None}}, "but its condition"),
        ({"status": {"daemonEndpoints": {"kubeletEndpoint": {"Port": 1}}}}, "but its condition"),
        ({"metadata": {"labels": {"zone": "b"}}}, "no metadata"),
        ({"metadata": {"labels": None}}, "no metadata"),
        ({"metadata": {"labels": {"amd.com/gpu.vram": "1G"}}}, "no metadata"),
        ({"metadata": {"annotations": {INVENTORY_ANNOTATION: "x" * 20000}}}, "no metadata"),
        ({"metadata": {"finalizers": ["example.com/hold"]}}, "no metadata"),
    ],
)
def test_other_status_and_metadata_changes_are_denied(send_patch, body, reason):
    assert_denied(send_patch(body), reason)


def test_list_of_conditions_cannot_be_replaced_or_padded(send_patch, cluster):
    current = cluster.get_node(send_patch.node)["status"]["conditions"]
    assert_denied(send_patch(build_conditions_patch(GPU_CONDITION), MERGE_PATCH), "no condition but")
    assert_denied(
        send_patch(build_conditions_patch(*current, GPU_CONDITION, GPU_CONDITION), MERGE_PATCH),
        "may keep one",
    )


def test_spec_and_managed_fields_are_unchanged(send_patch, cluster):
    before = cluster.get_node(send_patch.node)
    send_patch({"spec": {"unschedulable": True}, "metadata": {"managedFields": [{}]}})
    assert cluster.get_node(send_patch.node) == before


def test_foreign_field_cannot_be_claimed_by_applying_its_current_value(send_patch):
    body = {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": send_patch.node},
    } | build_conditions_patch(READY)
    assert_denied(send_patch(body, APPLY, "&force=true"), "who manages")
