import socket
import threading
from types import SimpleNamespace

import pytest
import urllib3
from prometheus_client.parser import text_string_to_metric_families

from labeller.monitoring.endpoints import Server
from labeller.monitoring.metrics import Metrics
from labeller.monitoring.status import Status
from tests.unit.labeller.controller.simulation import Simulation
from tests.unit.labeller.records import build_bound_gpu, build_host, build_inventory, build_unbound_gpu


@pytest.fixture
def running_server():
    clock = SimpleNamespace(now=1000)
    status = Status(lambda: clock.now)
    with Server(socket.create_server(("127.0.0.1", 0)), status) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

        def get(path):
            response = urllib3.request(
                "GET", f"http://127.0.0.1:{server.server_address[1]}{path}", retries=False
            )
            return response.status, response.data.decode()

        yield clock, status, get
        server.shutdown()


def test_healthz_fails_only_while_the_loop_is_stuck(running_server):
    clock, status, get = running_server
    status.busy_since, clock.now = 1000, 1179
    assert get("/healthz") == (200, "ok\n")
    clock.now = 1180
    assert get("/healthz?verbose") == (503, "the loop is stuck\n")
    status.busy_since = None
    assert get("/healthz") == (200, "ok\n")


def test_readyz_gives_the_reason_and_the_metric_counts_from_the_first_one(running_server):
    clock, status, get = running_server
    clock.now += 5
    assert (get("/readyz"), status.out_of_sync_seconds) == ((503, "starting\n"), 5)
    assert not status.has_been_ready.is_set()
    status.set_readiness(None)
    assert (get("/readyz"), status.out_of_sync_seconds, status.has_been_ready.is_set()) == (
        (200, "ok\n"),
        0,
        True,
    )
    for reason in ("one", "another"):
        status.set_readiness(reason)
        clock.now += 7
    assert get("/readyz") == (503, "another\n")
    assert "\namdgpu_labeller_out_of_step_seconds 14.0\n" in get("/metrics")[1]


def get_samples(node):
    families = text_string_to_metric_families(Metrics(node.status).render().decode())
    return {
        (sample.name.removeprefix("amdgpu_labeller_"), *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }


def test_metrics_of_an_unhealthy_node():
    node = Simulation(build_host("abc"), {"amd.com/gpu.memory": "1"})
    node.step(build_inventory(build_bound_gpu("a", vbios_version="v\n1"), build_unbound_gpu("b")))
    assert get_samples(node) == {
        ("writes_total",): 2,
        ("repairs_total",): 0,
        ("errors_total",): 0,
        ("out_of_step_seconds",): 0,
        ("holding",): 1,
        ("conflicts",): 1,
        ("healthy",): 0,
        ("driver_info", "amdgpu", "6.1"): 1,
        ("expected_gpus",): 3,
        ("present_gpus",): 2,
        ("findings", "gpu-missing", "error"): 1,
        ("gpu_findings", "c", "gpu-missing", "SN-c", "error"): 1,
        ("gpu_last_error_timestamp_seconds", "c", "gpu-missing", "SN-c"): 1_800_000_000,
        ("gpus", "74a1", "amdgpu", "MI300X"): 1,
        ("gpus", "74a1", "", "MI300X"): 1,
        ("gpu_info", "a", "SPX", "74a1", "amdgpu", "NPS1", "MI300X", "SN-a", "v\\n1"): 1,
        ("gpu_info", "b", "", "74a1", "", "", "MI300X", "", ""): 1,
    }


def test_a_node_that_never_had_a_gpu_has_no_health_metrics():
    assert not {"healthy", "expected_gpus", "present_gpus"} & {
        name for name, *_ in get_samples(Simulation(build_host()))
    }
