"""Following vitals over time."""

import errno
import queue
import threading
import time
from collections import defaultdict
from contextlib import ExitStack

import pytest

from gpuinfo import Inventory
from gpuinfo.api.health import VitalsMonitor, read_vitals
from gpuinfo.health import monitor, one_shot
from gpuinfo.health.collectors.base import Collector
from gpuinfo.health.collectors.error_counts import ErrorCountCollector
from gpuinfo.health.collectors.status import StatusCollector
from gpuinfo.health.evaluate import judge
from gpuinfo.health.vitals import READ_PENDING, Vitals
from gpuinfo.kernel import runner
from tests.unit.gpuinfo.health.support import create_collector, poll_status
from tests.unit.support import (
    A,
    B,
    inject_errno,
    intercept_sysfs,
    make_host,
    make_mi300x,
    make_radeon,
    read_inventory,
    restrict_to_nspawn,
)


@pytest.fixture
def counter(machine):
    collector = create_collector(ErrorCountCollector, machine(make_host(make_mi300x())))
    collector.gpu.is_responding = True
    return collector


def list_read_times(collector, times, event_state="a", has_failed=False):
    collector.gpu.event_state = event_state
    skips = {"ras": READ_PENDING if has_failed else None}
    return [now for now in times if collector.gpu.update(skips) or collector.start_read(now)]


@pytest.mark.parametrize("event_state", ["a", None])
def test_counts_are_read_every_minute(counter, event_state):
    assert list_read_times(counter, range(0, 125, 5), event_state) == [0, 60, 120]


def test_failed_first_read_is_retried_at_each_poll_for_a_minute(counter):
    assert list_read_times(counter, range(0, 180, 5), has_failed=True) == [*range(0, 60, 5), 115, 175]


@pytest.mark.parametrize(("has_failed", "expected"), [(False, [10, 15, 75]), (True, list(range(10, 70, 5)))])
def test_ras_event_causes_two_reads_or_a_minute_of_retries(counter, has_failed, expected):
    assert list_read_times(counter, [0, 5]) == [0]
    assert list_read_times(counter, range(10, 100, 5), "b", has_failed) == expected


def test_request_for_an_immediate_read_causes_one_read(counter):
    list_read_times(counter, [0])
    counter.request_immediate_read()
    assert list_read_times(counter, [1, 2]) == [1]


def test_counts_are_not_read_until_the_gpu_responds_and_then_at_once(counter):
    list_read_times(counter, [0])
    counter.gpu.is_responding = False
    assert list_read_times(counter, [5]) == []
    counter.gpu.is_responding = True
    assert list_read_times(counter, [10, 15]) == [10]


@pytest.mark.parametrize(
    ("control", "expected"), [("auto\n", [0, 20, 40]), ("on\n", range(0, 45, 5)), (False, range(0, 45, 5))]
)
def test_link_interval_is_longer_when_autosuspend_is_enabled(machine, control, expected):
    subject = machine(make_host(make_radeon(bridges=True, files={"power/control": control})))
    collector, times = create_collector(StatusCollector, subject), defaultdict(set)
    with ExitStack() as stack:
        for name in ("_link_", "runtime_status", "event_state"):
            stack.enter_context(intercept_sysfs(name, lambda real, name=name: times[name].add(now) or real()))
        for now in range(0, 45, 5):
            assert poll_status(collector, now)
    assert times["_link_"] == set(expected)
    assert times["runtime_status"] == times["event_state"] == set(range(0, 45, 5))
    subject.change(0, runtime_status="error")
    assert (poll_status(collector, 45), collector.gpu.vitals.reachable, poll_status(collector, 50)) == (
        False,
        False,
        False,
    )


class MonitorHarness:
    def __init__(self, subject):
        self.subject, self.updates = subject, queue.SimpleQueue()
        self.monitor = VitalsMonitor(subject.root, self.updates.put)
        self.follow()

    def follow(self):
        self.inventory = read_inventory(self.subject)
        self.monitor.follow(self.inventory)

    def wait_until(self, predicate):
        while not predicate(vitals := self.updates.get(timeout=10)):
            pass
        return vitals

    def list_findings(self, vitals):
        return [(finding.code, *finding.gpus) for finding in judge(self.inventory, vitals).findings]

    def wait_for_findings(self, *expected):
        return self.wait_until(lambda vitals: self.list_findings(vitals) == list(expected))

    def wait_until_complete(self):
        return self.wait_until(lambda vitals: vitals.complete)


@pytest.fixture
def follow(machine, monkeypatch):
    monkeypatch.setattr(monitor, "POLL_INTERVAL_SECONDS", 0.02)
    harnesses = []

    def start(*entries):
        harnesses.append(MonitorHarness(machine(make_host(*entries))))
        return harnesses[-1]

    yield start
    for harness in harnesses:
        harness.monitor.stop()


def test_faults_are_raised_and_cleared_without_a_new_inventory(follow):
    harness = follow(make_mi300x(A, bridges=True), make_mi300x(B, bridges=True))
    assert harness.wait_until_complete() == read_vitals(harness.subject.root, harness.inventory)
    for inject_fault, code in (
        # First, so that only event_state can have had the counts read.
        (lambda: harness.subject.add_errors(1, uncorrectable=1), "uncorrectable-errors"),
        (lambda: harness.subject.make_unreachable(1), "gpu-unreachable"),
        (lambda: harness.subject.change(1, link_width=8), "link-narrow"),
        (lambda: harness.subject.fail_reset(1), "gpu-hung"),
        (lambda: harness.subject.add_fatal_error(1), "uncorrectable-errors"),
    ):
        inject_fault()
        harness.wait_for_findings((code, B))
        harness.subject.repair(1)
        harness.wait_for_findings()


def test_hive_is_never_blamed_for_a_fatal_error_that_one_gpu_has_counted(follow):
    harness = follow(make_mi300x(A, hive=7), make_mi300x(B, hive=7, errors={"umc": {"ue": 1}}))
    named = set()
    harness.wait_until(lambda vitals: named.update(harness.list_findings(vitals)) or vitals.complete)
    assert named == {("uncorrectable-errors", B)}


@pytest.mark.parametrize("driver", ["", "vfio-pci"])
def test_unreachable_gpu_is_followed_after_it_leaves_amdgpu(follow, driver):
    harness = follow(make_mi300x(A, unreachable=True), make_mi300x(B))
    harness.wait_until_complete()
    harness.subject.change(0, driver=driver)
    harness.subject.change(1, driver="vfio-pci")
    harness.follow()
    vitals = harness.wait_until(lambda vitals: len(vitals.gpus) == 1)
    assert ("gpu-unreachable", A) in harness.list_findings(vitals)
    harness.subject.repair(0)
    vitals = harness.wait_until(lambda vitals: vitals.gpus[0].reachable)
    checks = judge(harness.inventory, vitals).checks
    assert [(check.gpus, check.ran) for check in checks if check.code == "gpu-unreachable"] == [
        ((A,), True),
        ((B,), False),
    ]


def test_unchanged_gpu_causes_no_callback_and_only_status_reads(follow):
    harness, polls = follow(make_mi300x(bridges=True)), threading.Semaphore(0)
    harness.wait_until_complete()
    with (
        intercept_sysfs("event_state", lambda real: polls.release() or real()),
        inject_errno("err_count|aer_|max_link|speed", errno.EIO),  # which would change the vitals
    ):
        assert all(polls.acquire(timeout=10) for _ in range(5))
    assert harness.updates.empty()


def test_counts_are_retained_during_suspend_and_reset(follow):
    harness = follow(make_mi300x(errors={"umc": {"ue": 1}}))
    harness.wait_until_complete()
    harness.subject.change(0, runtime_status="suspended")
    suspended = harness.wait_until(lambda vitals: vitals.gpus[0].runtime_status == "suspended")
    with inject_errno("err_count", errno.EINVAL):
        harness.subject.change(0, runtime_status="active")
        in_reset = harness.wait_until(
            lambda vitals: "Invalid" in str(vitals.gpus[0].not_checked["ras"].detail)
        )
    assert (
        harness.list_findings(suspended) == harness.list_findings(in_reset) == [("uncorrectable-errors", A)]
    )


def test_narrow_link_of_a_radeon_is_retained_while_it_idles(follow):
    harness = follow(make_radeon(bridges=True, link_width=4, power_control="on"))
    harness.wait_for_findings(("link-narrow", A))
    with intercept_sysfs("current_link_speed", lambda _: "2.5 GT/s PCIe\n"):
        idle = harness.wait_until(lambda vitals: "link" in vitals.gpus[0].not_checked)
    assert harness.list_findings(idle) == [("link-narrow", A)]


@pytest.mark.parametrize(
    ("file", "gpu_index"), [("umc_err_count", 0), ("umc_err_count", 1), ("link_width", 1)]
)
def test_blocked_read_does_not_stop_other_checks(follow, monkeypatch, file, gpu_index):
    monkeypatch.setattr(runner, "READ_TIMEOUT_SECONDS", 0.5)
    release, blocked = threading.Event(), []
    harness = follow(make_mi300x(A), make_mi300x(B))
    harness.wait_until_complete()
    with intercept_sysfs(f"{A}/.*{file}", lambda real: blocked.append(1) or (release.wait() and real())):
        harness.monitor.follow(harness.inventory)
        harness.wait_until(lambda vitals: vitals.gpus[0].not_checked.get("ras") == READ_PENDING)
        harness.monitor.follow(harness.inventory)
        harness.subject.make_unreachable(gpu_index)
        harness.wait_for_findings(("gpu-unreachable", (A, B)[gpu_index]))
        harness.monitor.stop()
        assert len(blocked) == 1
    release.set()


def test_callback_that_raises_is_called_again_and_logged_once(follow, monkeypatch, caplog):
    harness = follow(make_mi300x())
    harness.wait_until_complete()
    failures = [RuntimeError("no room")] * 3

    def on_change(vitals):
        if failures:
            raise failures.pop()
        harness.updates.put(vitals)

    monkeypatch.setattr(harness.monitor, "_on_change", on_change)
    harness.subject.make_unreachable(0)
    harness.wait_for_findings(("gpu-unreachable", A))
    assert [(r.message, str(r.exc_info[1])) for r in caplog.records] == [
        ("can't report the GPUs' vitals; trying again", "no room")
    ]
    harness.subject.repair(0)
    harness.wait_for_findings()


def raise_error(_real):
    raise RuntimeError("a bug")


@pytest.mark.parametrize("file", ["runtime_status", "umc_err_count"])
def test_unexpected_error_shows_as_not_checked_and_the_checks_go_on(follow, caplog, file):
    harness = follow(make_mi300x(errors={"umc": {"ue": 1}}))
    harness.wait_until_complete()
    with intercept_sysfs(file, raise_error):
        harness.monitor.follow(harness.inventory)
        failed = harness.wait_until(lambda vitals: "ras" in vitals.gpus[0].not_checked)
    assert (failed.gpus[0].not_checked["ras"].transient, "a bug" in caplog.text) == (True, True)
    assert harness.list_findings(failed) == [("uncorrectable-errors", A)]
    harness.wait_until(lambda vitals: "ras" not in vitals.gpus[0].not_checked)


def test_failure_to_apply_an_inventory_is_retried(follow, caplog):
    tried = threading.Event()
    with intercept_sysfs("^module/amdgpu$", lambda real: tried.set() or raise_error(real), "list_directory"):
        harness = follow(make_mi300x())
        assert tried.wait(10)
    assert [gpu.address for gpu in harness.wait_until_complete().gpus] == [A]
    assert "can't start the health checks" in caplog.text


def test_aer_count_is_retained_while_its_file_is_unreadable(follow):
    harness = follow(make_mi300x(bridges=True, aer={"fatal": 1}))
    harness.wait_until_complete()
    with inject_errno("aer_dev_fatal", errno.EIO):
        harness.follow()
        failed = harness.wait_until(lambda vitals: "pcie_errors" in vitals.gpus[0].not_checked)
    assert harness.list_findings(failed) == [("pcie-errors", A)]


def test_is_incomplete_until_the_counts_are_read(follow):
    release = threading.Event()
    with intercept_sysfs("umc_err_count", lambda real: release.wait() and real()):
        harness = follow(make_mi300x())
        assert not harness.wait_until(lambda vitals: vitals.gpus[0].reachable).complete
        release.set()
        assert harness.wait_until_complete().gpus[0].ras[0].uncorrectable == 0


def test_new_inventory_sets_the_gpus_and_has_them_read_at_once(follow, monkeypatch):
    monkeypatch.setattr(monitor, "POLL_INTERVAL_SECONDS", 600)
    harness = follow(make_mi300x(A), make_mi300x(B))
    harness.wait_until_complete()
    harness.subject.lose(0)
    harness.subject.add_errors(1, correctable=20_000)
    harness.follow()
    assert [gpu.address for gpu in harness.wait_for_findings(("correctable-errors", B)).gpus] == [B]


def test_stop_ends_the_threads_and_the_calls(follow):
    before = set(threading.enumerate())
    harness = follow(make_mi300x(A), make_mi300x(B))
    harness.wait_until_complete()
    harness.monitor.stop()
    harness.monitor.follow(Inventory())
    deadline = time.monotonic() + 10
    while set(threading.enumerate()) - before and time.monotonic() < deadline:
        time.sleep(0.01)
    assert (set(threading.enumerate()) - before, harness.updates.empty()) == (set(), True)


def test_host_with_no_gpu_is_complete_at_once(follow):
    assert (follow().wait_until_complete().gpus, Vitals().complete) == ((), False)


def test_missing_mount_of_the_labeller_is_not_a_finding(machine):
    subject = restrict_to_nspawn(machine("radeon"), without=["module/amdgpu"])
    harness = MonitorHarness(subject)
    assert harness.list_findings(harness.wait_until_complete()) == []
    harness.monitor.stop()
    assert harness.list_findings(read_vitals(subject.root, harness.inventory)) == []


def test_module_unload_is_seen_without_a_new_inventory(follow):
    harness = follow(make_mi300x(driver=""))
    harness.wait_until(lambda vitals: vitals.environment.driver_loaded)
    harness.subject.unload_driver()
    vitals = harness.wait_until(lambda vitals: not vitals.environment.driver_loaded)
    assert "isn't loaded" in judge(harness.inventory, vitals).findings[0].remedy


class NicCollector(Collector):
    @staticmethod
    def list_subjects(state):
        return [("0000:99:00.0", None)]

    def collect(self, now):
        self.state.readings["port", self.address] = "ACTIVE"

    def mark_skipped(self, skip):
        self.state.readings["port", self.address] = skip


def test_collector_for_another_kind_of_device_runs_in_the_monitor_and_in_a_single_read(follow, monkeypatch):
    for module in (monitor, one_shot):
        monkeypatch.setattr(module, "COLLECTOR_TYPES", [*module.COLLECTOR_TYPES, NicCollector])
    harness = follow(make_mi300x())
    vitals = harness.wait_until(lambda vitals: vitals.readings)
    assert vitals.readings == {("port", "0000:99:00.0"): "ACTIVE"}
    assert vitals == read_vitals(harness.subject.root, harness.inventory)
