"""Findings that depend on what a host has had."""

import shutil

import pytest

import gpuinfo
from gpuinfo import Baseline, Inventory, Vitals
from gpuinfo.testing import Machine, gpu
from tests.unit.support import MI300A, A, B, make_host, make_mi300x, make_radeon, restrict_to_nspawn

SECOND = "0000:25:00.0"
NIC = "0000:06:00.0"
DAY = 24 * 3600


class Follower:
    """Judges a machine with the baseline of its earlier readings."""

    def __init__(self, subject):
        self.root, self.baseline = subject.root, Baseline()
        assert [entry for entry in self.list_findings() if entry[1] == "error"] == []

    def list_findings(self, missing=()):
        inventory = gpuinfo.discover(self.root)
        vitals = gpuinfo.read_vitals(self.root, inventory)
        self.baseline = self.baseline.update(inventory, vitals, missing)
        findings = gpuinfo.judge(inventory, vitals, baseline=self.baseline).findings
        return [
            (finding.code, finding.severity, *(finding.gpus or filter(None, [finding.nic])))
            for finding in findings
        ]


def list_doctor_findings(subject):
    return [(finding.code, finding.severity) for finding in gpuinfo.diagnose(subject.root).findings]


@pytest.mark.parametrize("hives", [(0, 0), (1, 2)])
def test_losing_the_whole_hive_is_an_error_even_for_cards(tmp_path, hives):
    subject = Machine.of(tmp_path, "rx7900xtx", 2, hive=7)
    host = Follower(subject)
    for index, hive in enumerate(hives):
        subject.change(index, hive=hive)
    assert (host.list_findings(), list_doctor_findings(subject)) == (
        [("outside-hive", "error", A, SECOND)],
        [],
    )


def test_gpus_whose_partners_go_to_passthrough_have_lost_no_hive(tmp_path):
    subject = Machine.of(tmp_path, "mi250", 4)
    subject.change(2, hive=8)
    subject.change(3, hive=8)
    host = Follower(subject)
    for index in (1, 3):
        subject.change(index, driver="vfio-pci")
    assert host.list_findings() == []


def test_partner_of_a_missing_gpu_has_lost_no_hive(tmp_path):
    subject = Machine.of(tmp_path, "rx7900xtx", 4, hive=7)
    subject.change(2, hive=8)
    subject.change(3, hive=8)
    host = Follower(subject)
    subject.lose(1)
    assert host.list_findings([SECOND]) == [("outside-hive", "warning", A)]


def test_baseline_of_the_gpus_starts_again_when_the_bus_is_renumbered(machine):
    subject = machine(make_host(make_radeon(A), make_radeon(B, nodes=0)))
    host = Follower(subject)
    subject.gpus[0]["address"], subject.gpus[1]["address"] = "0000:03:00.0", A
    subject.sync()
    assert host.list_findings() == [("no-kfd-node", "warning", A)]


def test_losing_a_kfd_node_is_an_error(machine):
    subject = machine(make_host(make_radeon(A), make_radeon(B, nodes=0)))
    host = Follower(subject)
    subject.change(0, nodes=0)
    assert host.list_findings() == [("no-kfd-node", "error", A), ("no-kfd-node", "warning", B)]
    subject.description["kfd"] = False
    subject.sync()
    assert (host.list_findings(), list_doctor_findings(subject)) == (
        [("no-kfd", "error")],
        [("no-kfd", "warning")],
    )


@pytest.mark.parametrize(
    ("host", "code"),
    [
        (make_host(make_mi300x(A), make_mi300x(B), kfd=False), "no-kfd"),
        (make_host(gpu("mi250", A, nodes=0)), "no-kfd-node"),
    ],
)
def test_instinct_without_kfd_is_an_error(machine, host, code):
    assert list_doctor_findings(machine(host)) == [(code, "error")]


def test_instinct_whose_kfd_is_only_not_mounted_is_healthy(machine):
    subject = restrict_to_nspawn(machine(make_host(make_mi300x())), without=["class/kfd"])
    assert Follower(subject).list_findings() == [("no-kfd", "warning")]


def test_integrated_gpu_without_a_driver_is_an_error_only_once_it_has_had_one(machine):
    subject = machine(make_host(make_radeon(A), gpu("raphael", B, driver="")))
    host = Follower(subject)
    assert host.list_findings() == [("no-driver", "warning", B)]
    subject.load_driver()
    assert host.list_findings() == []
    subject.change(1, driver="")
    assert (host.list_findings(), list_doctor_findings(subject)) == (
        [("no-driver", "error", B)],
        [("no-driver", "warning")],
    )


def test_mi300a_without_a_driver_is_an_error(machine):
    assert list_doctor_findings(machine(make_host(make_mi300x(driver="", **MI300A)))) == [
        ("no-driver", "error")
    ]


def test_xgmi_link_is_down_if_a_peer_has_more_or_the_gpu_had_more(tmp_path):
    subject = Machine.of(tmp_path, "mi300x", 2, xgmi_links_down=2)
    host = Follower(subject)
    assert host.list_findings() == []
    subject.change(0, xgmi_links_down=3)
    assert list_doctor_findings(subject) == [("xgmi-link-down", "warning")]
    subject.change(1, xgmi_links_down=3)
    assert (host.list_findings(), list_doctor_findings(subject)) == (
        [("xgmi-link-down", "warning", A, SECOND)],
        [],
    )


@pytest.fixture
def two_nics(machine):
    return machine(make_host(make_mi300x(A, nic="mlx5_0"), make_mi300x(B, nic="mlx5_1", nic_state="down")))


@pytest.mark.parametrize("state", ["down", "gone"])
def test_only_a_port_that_was_active_is_reported(two_nics, state):
    host = Follower(two_nics)
    assert host.list_findings() == []
    two_nics.change(0, nic_state=state)
    assert (host.list_findings(), list_doctor_findings(two_nics)) == (
        [("rdma-port-down", "warning", NIC)],
        [],
    )
    two_nics.repair(0)
    assert host.list_findings() == []


def test_port_is_not_lost_along_with_the_last_gpu(machine):
    host = Follower(subject := machine(make_host(make_mi300x(A, nic="mlx5_0"))))
    subject.lose(0)
    assert host.list_findings([A]) == []


def test_renamed_or_renumbered_nic_is_not_lost(two_nics):
    host = Follower(two_nics)
    two_nics.change(0, nic="ibp6s0", address="0000:15:00.0")
    assert host.list_findings() == []


@pytest.mark.parametrize("reason", ["exclusive mode", "unreadable state", "virtual function"])
def test_port_that_cannot_be_judged_is_not_lost(two_nics, reason):
    device = two_nics.root / "class/infiniband/mlx5_0"
    if reason == "virtual function":
        (device / "device/physfn").symlink_to("../0000:06:00.1")
    host = Follower(two_nics)
    if reason == "exclusive mode":
        two_nics.description["module"]["ib_core"] = {"parameters/netns_mode": "N"}
        two_nics.sync()
    if reason == "unreadable state":
        (device / "ports/1/state").write_text("")
    else:
        shutil.rmtree(device.resolve())
        device.unlink()
    assert host.list_findings() == []


@pytest.mark.parametrize(
    ("episodes", "is_recurring"),
    [
        ([14 * DAY, 0, 7 * DAY], True),
        ([0, 7 * DAY, 14 * DAY + 1], False),
        ([0, 20 * DAY, 22 * DAY, 30 * DAY], True),
        ([0, 1], False),
    ],
)
def test_three_episodes_within_14_days_are_recurring(episodes, is_recurring):
    findings = gpuinfo.judge(Inventory(), Vitals(), episodes={A: episodes, B: [0]}).findings
    assert [(finding.code, *finding.gpus) for finding in findings] == [("recurring-fault", A)] * is_recurring
