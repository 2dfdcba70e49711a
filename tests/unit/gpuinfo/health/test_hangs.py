"""gpu-hung, and when gpu_metrics is read."""

import errno

import pytest

from gpuinfo import diagnose
from gpuinfo.api.opening import open_host
from gpuinfo.health.collectors.hang import HangCollector
from gpuinfo.health.collectors.status import StatusCollector
from gpuinfo.kernel import power, runner
from gpuinfo.snapshot.record import take_snapshot
from tests.unit.gpuinfo.health.support import create_collector
from tests.unit.support import GUEST, A, B, inject_errno, intercept_sysfs, make_host, make_mi300x, make_radeon

RESET = [("gpu-hung", "a reset of it has failed or hasn't ended")]
FIRMWARE = [("gpu-hung", "its firmware doesn't respond")]


def list_findings(root):
    return [(finding.code, finding.message) for finding in diagnose(root).findings]


@pytest.mark.parametrize(
    ("file", "number", "expected"),
    [
        ("performance_level", errno.EBUSY, RESET),
        ("performance_level", errno.EACCES, []),
        ("gpu_metrics", errno.ETIME, FIRMWARE),
        ("gpu_metrics", errno.EREMOTEIO, FIRMWARE),
        ("gpu_metrics", power.EHWPOISON, FIRMWARE),
        ("gpu_metrics", errno.EOPNOTSUPP, FIRMWARE),
        ("gpu_metrics", errno.EBUSY, []),
        ("gpu_metrics", errno.EIO, []),
        ("gpu_metrics", errno.EINVAL, []),
        ("gpu_metrics", errno.EACCES, []),
        ("gpu_metrics", errno.ENOENT, []),
    ],
)
def test_error_of_a_read_is_the_same_finding_live_and_in_a_snapshot(
    machine, tmp_path, file, number, expected
):
    subject = machine(make_host(make_mi300x()))
    with inject_errno(file, number, "read_bytes"):
        assert list_findings(subject.root) == expected
        (tmp_path / "host.tar.gz").write_bytes(take_snapshot(open_host(subject.root)))
    assert list_findings(tmp_path / "host.tar.gz") == expected


def test_silent_firmware_is_found_live_and_in_a_snapshot_and_hides_no_other_gpus_fault(
    machine, monkeypatch, tmp_path
):
    monkeypatch.setattr(runner, "READ_TIMEOUT_SECONDS", 0.5)
    for index, name in enumerate(("live", "snapshot")):
        subject = machine(make_host(make_mi300x(A), make_mi300x(B, link_width=4, bridges=True)))
        subject.hang_firmware(0)
        root = tmp_path / f"{name}.tar.gz" if index else subject.root
        if index:
            root.write_bytes(take_snapshot(open_host(subject.root)))
        findings = [(finding.code, *finding.gpus) for finding in diagnose(root).findings]
        subject.repair(0)
        assert findings == [("gpu-hung", A), ("link-narrow", B)]


@pytest.mark.parametrize(
    "host",
    [
        make_host(make_mi300x(**GUEST, hang="reset")),
        make_host(make_mi300x(hang="reset"), module={"amdgpu": {"parameters/dpm": 0}}),
        make_host(make_mi300x(files={"power_dpm_force_performance_level": False, "gpu_metrics": False})),
        make_host(make_mi300x(files={"gpu_metrics": ""})),
        make_host(make_radeon(hang="reset", runtime_status="suspended")),
    ],
    ids=["virtual function", "dpm=0", "no files", "empty table", "asleep"],
)
def test_power_management_that_is_off_or_unsupported_is_no_hang(machine, host):
    assert list_findings(machine(host).root) == []


def test_radeon_without_a_metrics_table_is_not_hung(machine):
    with inject_errno("gpu_metrics", errno.EOPNOTSUPP, "read_bytes"):
        assert list_findings(machine(make_host(make_radeon(power_control="on"))).root) == []


def test_reset_that_discovery_has_seen_is_only_gpu_busy(machine):
    with inject_errno("unique_id|performance_level", errno.EPERM):
        assert {code for code, _ in list_findings(machine(make_host(make_mi300x())).root)} == {"gpu-busy"}


class Poller:
    """Polls one GPU every 5 seconds of an injected clock."""

    def __init__(self, subject):
        self.status = create_collector(StatusCollector, subject)
        self.collector = HangCollector(self.status.state, *self.status.state.gpus)
        self.now = 0

    def list_read_times(self, file, seconds, number=None):
        """Return when `file` is read in the next `seconds`. With the errno `number`, each read fails."""
        times = set()

        def record_read(real):
            times.add(self.now)
            if number:
                raise OSError(number, "injected")
            return real()

        with intercept_sysfs(file, record_read, "read_bytes"):
            for self.now in range(self.now, self.now + seconds, 5):  # noqa: B020
                self.status.collect(self.now)
                if self.collector.start_read(self.now):
                    self.collector.collect(self.now)
        self.now += 5
        return sorted(times)

    @property
    def hang(self):
        return self.collector.gpu.vitals.hang


def test_metrics_are_read_every_30_seconds_even_if_a_read_is_requested(machine):
    poller = Poller(machine(make_host(make_mi300x())))
    assert poller.list_read_times("gpu_metrics", 65) == [0, 30, 60]
    poller.collector.request_immediate_read()
    assert poller.list_read_times("gpu_metrics", 30) == [90]


def test_gpu_that_may_suspend_is_read_only_along_with_its_link(machine):
    poller = Poller(machine(make_host(make_radeon())))
    assert poller.list_read_times("performance_level", 45) == [0, 20, 40]
    assert poller.list_read_times("gpu_metrics", 600) == []


@pytest.mark.parametrize("start", [0, 30])
def test_one_failure_neither_raises_nor_clears_a_hang(machine, start):
    poller = Poller(machine(make_host(make_mi300x())))
    if start:
        poller.list_read_times("gpu_metrics", start)
    assert (poller.list_read_times("gpu_metrics", 30, errno.ETIME), poller.hang) == ([start], None)
    assert poller.collector.gpu.vitals.not_checked["hang"].transient
    assert (poller.list_read_times("gpu_metrics", 30), poller.hang) == ([start + 30], None)


def test_failures_back_off_until_a_reset(machine):
    poller = Poller(machine(make_host(make_mi300x())))
    poller.list_read_times("gpu_metrics", 30)
    assert poller.list_read_times("gpu_metrics", 1100, errno.ETIME) == [30, 60, 120, 240, 480, 780, 1080]
    assert poller.hang == "firmware"
    poller.list_read_times("performance_level", 5, errno.EBUSY)
    assert (poller.list_read_times("gpu_metrics", 5), poller.hang) == ([1135], None)


def test_reset_makes_earlier_failures_unconfirmed(machine):
    poller = Poller(machine(make_host(make_mi300x())))
    poller.list_read_times("gpu_metrics", 35, errno.ETIME)
    assert poller.hang == "firmware"
    poller.list_read_times("performance_level", 5, errno.EBUSY)
    assert (poller.list_read_times("gpu_metrics", 5), poller.hang) == ([], None)


def test_gpu_that_leaves_the_bus_during_a_reset_is_marked_as_resetting(machine):
    subject = machine(make_host(make_mi300x()))
    poller = Poller(subject)
    for number, is_resetting in ((errno.EBUSY, True), (None, False)):
        subject.repair(0)
        poller.list_read_times("performance_level", 5)
        subject.make_unreachable(0)
        assert len(poller.list_read_times("performance_level", 20, number)) == 1
        assert poller.collector.gpu.vitals.is_resetting is is_resetting
