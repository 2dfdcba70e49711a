import pytest

from labeller.fleet.pod_requests import count_requests, select_gpu_resources
from labeller.fleet.quarantine_plan import NodeLimit, TaintChange, plan_quarantine


def build_container(count, is_sidecar=False):
    return {"resources": {"requests": {"amd.com/gpu": str(count), "cpu": "500m"}}} | (
        {"restartPolicy": "Always"} if is_sidecar else {}
    )


@pytest.mark.parametrize(
    ("init_containers", "expected"),
    [
        ([], 3),
        ([(2,)], 3),
        ([(5,), (4,)], 5),
        ([(2, True)], 5),
        ([(2, True), (4,)], 6),
        ([(4,), (2, True)], 5),
    ],
)
def test_init_container_counts_with_the_sidecars_that_start_before_it(init_containers, expected):
    spec = {
        "containers": [build_container(1), build_container(2)],
        "initContainers": [build_container(*arguments) for arguments in init_containers],
    }
    assert count_requests(spec) == {"amd.com/gpu": expected}


@pytest.mark.parametrize(("text", "expected"), [("8", 8), ("2k", 2000), ("1Ki", 1024), ("1e3", 1000)])
def test_quantities(text, expected):
    assert select_gpu_resources({"amd.com/gpu": text, "amd.com/nic": "1"}) == {"amd.com/gpu": expected}


@pytest.mark.parametrize(
    ("text", "node_count", "expected"),
    [("10%", 109, 10), ("10%", 3, 1), ("0%", 100, 0), ("0", 100, 0), ("7", 3, 7)],
)
def test_node_limit(text, node_count, expected):
    assert NodeLimit.parse(text).get_node_count(node_count) == expected


def test_removal_frees_the_limit_and_no_taint_is_displaced():
    codes = {
        "new": (None, "x"),
        "excess": (None, "x"),
        "changed": ("x", "y"),
        "kept": ("x", "x"),
        "healthy": ("x", None),
    }
    plan = plan_quarantine([TaintChange(name, *pair, "", {}) for name, pair in codes.items()], 3)
    assert ([change.name for change in plan.changes], plan.excess_names) == (
        ["healthy", "changed", "new"],
        ["excess"],
    )
