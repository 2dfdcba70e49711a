"""Watching the hardware. A fake clock runs the changes, so that no test depends on real time."""

import errno
import itertools
import json
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial

import pytest

import gpuinfo
from gpuinfo.kernel import runner
from gpuinfo.watching import uevents, watcher
from tests.unit.support import (
    GPUINFO,
    A,
    B,
    C,
    get_partition_counts,
    get_problem_codes,
    inject_errno,
    intercept_sysfs,
    make_host,
    make_mi300x,
    make_radeon,
    restrict_to_nspawn,
)


class ClockExpiredError(Exception):
    pass


class FakeClock:
    def __init__(self):
        self.now = 0.0
        self.end = 100
        self._scheduled = []

    def schedule(self, seconds, action):
        self._scheduled = sorted([*self._scheduled, (seconds, action)], key=lambda entry: entry[0])

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += max(seconds, 0.001)
        while self._scheduled and self._scheduled[0][0] <= self.now:
            self._scheduled.pop(0)[1]()
        if self.now > self.end:
            raise ClockExpiredError


@pytest.fixture
def clock(monkeypatch):
    """Also disables libudev, so that only polling detects changes."""

    def no_libudev():
        raise ImportError("No library named udev")

    fake_clock = FakeClock()
    monkeypatch.setattr(watcher, "time", fake_clock)
    monkeypatch.setattr(uevents, "time", fake_clock)
    monkeypatch.setattr("pyudev.Context", no_libudev)
    return fake_clock


def collect_inventories(subject, clock, view=get_partition_counts):
    """Return `view` of each inventory that is yielded before the clock expires, and the times."""
    results, times = [], []
    try:
        for inventory in gpuinfo.watch(subject.root):
            results.append(view(inventory))
            times.append(clock.now)
    except ClockExpiredError:
        return results, times


@pytest.fixture
def three_gpus(machine):
    return machine(make_host(make_mi300x(A), make_mi300x(B), make_mi300x(C)))


def test_yields_at_once_and_then_within_two_seconds_of_a_change(three_gpus, clock):
    clock.schedule(10.35, partial(three_gpus.repartition, "CPX"))
    results, times = collect_inventories(three_gpus, clock)
    assert results == [[1, 1, 1], [8, 8, 8]]
    assert times[0] == 0
    assert 10.35 + watcher.DEBOUNCE_SECONDS <= times[1] <= 12.35


def test_burst_is_merged_into_one_scan(three_gpus, clock):
    for index in range(3):
        clock.schedule(10 + index * 0.6, partial(three_gpus.repartition, "CPX", [index]))
    assert collect_inventories(three_gpus, clock)[0] == [[1, 1, 1], [8, 8, 8]]


def test_mixed_state_that_outlasts_the_debounce_window_is_yielded(three_gpus, clock):
    clock.schedule(10, partial(three_gpus.repartition, "CPX", [0]))
    clock.schedule(15, partial(three_gpus.repartition, "CPX"))
    assert collect_inventories(three_gpus, clock)[0] == [[1, 1, 1], [8, 1, 1], [8, 8, 8]]


def test_endless_burst_is_scanned_after_the_maximum_delay(machine, clock):
    subject, clock.end = machine(make_host(make_mi300x())), 20
    clock.schedule(1, partial(subject.repartition, "DPX"))
    for tick in range(3, 45):
        clock.schedule(tick / 2, subject.sync)
    assert collect_inventories(subject, clock)[0] == [[1], [2]]


def test_read_that_waited_for_a_switch_does_not_end_the_burst(three_gpus, clock):
    reads = itertools.count()

    def blocked(real):
        if next(reads) == 1:
            clock.sleep(3)
            three_gpus.repartition("CPX", [1])
            clock.schedule(clock.now + 0.5, partial(three_gpus.repartition, "CPX"))
        return real()

    clock.schedule(10, partial(three_gpus.repartition, "CPX", [0]))
    with intercept_sysfs(f"{B}/current_compute_partition", blocked):
        assert collect_inventories(three_gpus, clock)[0] == [[1, 1, 1], [8, 8, 8]]


def test_new_fingerprint_with_equal_inventory_yields_nothing(three_gpus, clock):
    clock.schedule(10, three_gpus.sync)
    assert collect_inventories(three_gpus, clock)[0] == [[1, 1, 1]]


def test_driver_unloaded_and_loaded_and_a_gpu_removed(three_gpus, clock):
    clock.schedule(10, three_gpus.unload_driver)
    clock.schedule(20, three_gpus.load_driver)
    clock.schedule(30, lambda: (three_gpus.gpus.pop(), three_gpus.sync()))
    assert collect_inventories(three_gpus, clock)[0] == [[1, 1, 1], [0, 0, 0], [1, 1, 1], [1, 1]]


def test_rebinding_for_passthrough_is_seen_without_kfd(machine, clock):
    subject = machine({"gpu": [make_radeon(driver="")]})
    clock.schedule(10, lambda: (subject.gpus[0].update(driver="vfio-pci"), subject.sync()))
    assert collect_inventories(subject, clock, lambda inventory: inventory.gpus[0].driver)[0] == [
        None,
        "vfio-pci",
    ]


def test_switch_is_seen_in_an_nspawn_machine(three_gpus, clock):
    clock.schedule(10, partial(restrict_to_nspawn(three_gpus).repartition, "QPX"))
    assert collect_inventories(three_gpus, clock)[0] == [[1, 1, 1], [4, 4, 4]]


@pytest.mark.parametrize(
    ("fault", "code"),
    [
        (("unique_id", errno.EPERM), "gpu-busy"),
        (("^bus/pci/devices$", errno.EIO, "list_directory"), "bus-unreadable"),
    ],
)
def test_transient_state_is_read_again_until_it_ends(machine, clock, fault, code):
    subject = machine("radeon")
    with ExitStack() as faults:
        faults.enter_context(inject_errno(*fault))
        clock.schedule(10, faults.close)
        results, times = collect_inventories(subject, clock, get_problem_codes)
    assert results == [[code], []]
    assert times[1] <= 12


def test_change_outside_the_fingerprint_is_found_by_the_periodic_rescan(machine, clock):
    subject, clock.end = machine("radeon"), watcher.RESCAN_SECONDS + 10
    clock.schedule(10, partial((subject.pci(0) / "numa_node").write_text, "1\n"))
    results, times = collect_inventories(subject, clock, lambda inventory: inventory.gpus[0].numa_node)
    assert results == [0, 1]
    assert times[1] >= watcher.RESCAN_SECONDS


def test_works_without_pyudev(three_gpus, clock, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyudev", None)
    clock.schedule(10, partial(three_gpus.repartition, "DPX"))
    assert collect_inventories(three_gpus, clock)[0] == [[1, 1, 1], [2, 2, 2]]


def test_missing_root_is_raised_by_the_call_itself(tmp_path):
    with pytest.raises(gpuinfo.GpuinfoError, match="neither a directory nor a file"):
        gpuinfo.watch(tmp_path / "missing")


def test_command_prints_a_line_for_each_inventory_and_stops_quietly(three_gpus):
    command = [*GPUINFO, "watch", "--format", "json", "--sysfs-root", three_gpus.root]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            modes = (
                {gpu["compute_partition"] for gpu in json.loads(line)["gpus"]} for line in process.stdout
            )
            assert next(modes) == {"SPX"}
            three_gpus.repartition("DPX")
            assert {"DPX"} in modes
        finally:
            process.send_signal(signal.SIGINT)
        assert b"Traceback" not in process.stderr.read()
    assert process.returncode == -signal.SIGINT


@pytest.mark.parametrize("busy", [False, True], ids=["idle", "in a burst"])
def test_stop_ends_the_iteration_within_a_second(three_gpus, clock, busy):
    stop = threading.Event()
    for tick in range(30 if busy else 0):
        clock.schedule(5 + tick / 2, partial(three_gpus.repartition, "CPX"))
    clock.schedule(10.2, stop.set)
    assert list(map(get_partition_counts, gpuinfo.watch(three_gpus.root, stop=stop))) == [[1, 1, 1]]
    assert 10.2 <= clock.now <= 11.2


def test_stop_from_another_thread(three_gpus):
    stop = threading.Event()
    inventories = gpuinfo.watch(three_gpus.root, stop=stop)
    next(inventories)
    with ThreadPoolExecutor() as pool:
        rest = pool.submit(list, inventories)
        threading.Timer(0.05, stop.set).start()
        assert rest.result(timeout=30) == []


@pytest.fixture
def block_mode_reads(monkeypatch):
    """A context manager in which a read of the partition mode blocks."""
    monkeypatch.setattr(runner, "READ_TIMEOUT_SECONDS", 0.2)

    @contextmanager
    def hang():
        release = threading.Event()
        with intercept_sysfs("current_compute_partition", lambda real: release.wait(60) and real()):
            yield
        release.set()
        for thread in threading.enumerate():  # the clock is simulated, so it doesn't wait for them
            if thread.name == "gpuinfo":
                thread.join(10)

    return hang


def wait_until_settled(inventories):
    return next(inventory for inventory in inventories if inventory.settled)


def test_gpus_are_busy_until_a_blocked_read_returns(three_gpus, clock, block_mode_reads):
    clock.end = 10_000
    inventories = gpuinfo.watch(three_gpus.root)
    with block_mode_reads():
        blocked = next(inventories)
    assert (len(blocked.gpus), get_problem_codes(blocked), blocked.settled) == (3, ["gpu-busy"] * 3, False)
    assert [gpu.compute_partition for gpu in wait_until_settled(inventories).gpus] == ["SPX"] * 3
