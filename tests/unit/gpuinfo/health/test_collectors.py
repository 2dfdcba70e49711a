"""The collectors on sysfs trees of unhealthy GPUs, and of healthy ones that could be false positives."""

import errno
import json
import os

import pytest

from gpuinfo.api.health import diagnose
from gpuinfo.health.collectors.status import StatusCollector
from gpuinfo.kernel import runner
from gpuinfo.testing import gpu
from gpuinfo.testing.amdgpu import HAZARDS
from tests.unit.gpuinfo.health.support import create_collector, poll_status
from tests.unit.support import (
    GUEST,
    A,
    B,
    inject_errno,
    make_host,
    make_mi300x,
    make_radeon,
    restrict_to_nspawn,
    run_python,
)

PORT = "0000:02:01.1"
RAS_CODES = "uncorrectable-errors bad-page-limit deferred-errors correctable-errors"


def list_findings(subject):
    return [(finding.code, finding.severity) for finding in diagnose(subject.root).findings]


def get_skip_reason(subject, code):
    (check,) = (check for check in diagnose(subject.root).checks if check.code == code and A in check.gpus)
    return check.reason


def write_port_files(subject, steps, **files):
    for name, text in files.items():
        (subject.pci(0).parents[steps - 1] / name).write_text(f"{text}\n")
    return subject


@pytest.mark.parametrize(
    ("state", "finding"),
    [
        ({"unreachable": True}, ("gpu-unreachable", "error")),
        ({"runtime_status": "error"}, ("gpu-unreachable", "error")),
        ({"ras": "aca", "errors": {"umc": {"ue": 5}}}, ("uncorrectable-errors", "error")),
        ({"errors": {"xgmi_wafl": {"ue": 1}}}, ("uncorrectable-errors", "error")),
        ({"errors": {"a_new_block": {"ue": 1}}}, ("uncorrectable-errors", "error")),
        ({"files": {"ras/aca_umc": "ue: 0\nce: 0\nde: 1\n"}}, ("deferred-errors", "warning")),
        ({"errors": {"umc": {"de": 1}}, "bad_pages": "R" * 16}, ("deferred-errors", "warning")),
        ({"ras": "aca", "errors": {"gfx": {"de": 1}}}, ("uncorrectable-errors", "error")),
        ({"fatal_errors": 1}, ("uncorrectable-errors", "error")),
        ({"bad_pages": "R" * 200}, ("bad-page-limit", "warning")),
        ({"ras_mask": 0}, ("ecc-disabled", "warning")),
        ({"hang": "reset"}, ("gpu-hung", "error")),
        (
            {"errors": {"gfx": {"ue": 1}}, "files": {"ras/umc_err_count": "?"}},
            ("uncorrectable-errors", "error"),
        ),
        ({"errors": {"umc": {"ue": 1}}, "files": {"ras/features": "?"}}, ("uncorrectable-errors", "error")),
        (
            {"bad_pages": "R" * 2000 + "F", "target": 90008, "vram_mib": 2**18},
            ("uncorrectable-errors", "error"),
        ),
        ({"bad_pages": "FF"}, ("uncorrectable-errors", "error")),
        ({"bad_pages": "FF", "files": {"ras/event_state": False}}, ("correctable-errors", "warning")),
        (
            {
                "ras": "aca",
                "errors": {"umc": {"ue": 5}},
                "files": {"ras/umc_err_count": "Query currently inaccessible"},
            },
            ("uncorrectable-errors", "error"),
        ),
        (
            {"files": {"aer_dev_fatal": "TOTAL_ERR_FATAL 3", "aer_dev_nonfatal": False}},
            ("pcie-errors", "warning"),
        ),
        ({"aer": {"fatal": 1}, "files": {"aer_dev_fatal": "?"}}, ("pcie-errors", "warning")),
        ({"bad_pages": "RP"}, ("correctable-errors", "warning")),
        ({"errors": {"umc": {"ce": 900_000}}}, ("correctable-errors", "warning")),
        ({"link_width": 4}, ("link-narrow", "error")),
        ({"link_width": 4, "nic": "mlx5_0"}, ("link-narrow", "error")),
        ({"link_width": 4, "files": {"power": False}}, ("link-narrow", "error")),
        ({"aer": {"nonfatal": 1}}, ("pcie-errors", "warning")),
        ({"aer": {"fatal": 1}}, ("pcie-errors", "warning")),
    ],
)
def test_unhealthy_gpu_is_reported(machine, state, finding):
    assert list_findings(machine(make_host(make_mi300x(bridges=True, **state)))) == [finding]


def test_gpu_that_the_pci_core_has_disconnected(machine):
    subject = machine(make_host(make_mi300x()))
    with inject_errno("current_link_width", errno.EINVAL):
        assert list_findings(subject) == [("gpu-unreachable", "error")]
    with inject_errno("current_link_width", errno.EIO):
        assert (list_findings(subject), get_skip_reason(subject, "gpu-unreachable")) == (
            [],
            "a read failed: Input/output error",
        )


def test_nspawn_machine_sees_the_slot_too(machine):
    (finding,) = diagnose(
        restrict_to_nspawn(machine(make_host(make_mi300x(bridges=True, link_width=8)))).root
    ).findings
    assert finding.message == f"the PCIe link below {PORT} is x8; both ends allow x16"


def test_narrowest_link_is_named_even_above_a_switch(machine):
    subject = write_port_files(
        machine(make_host(make_mi300x(nic="mlx5_0", link_width=8))), 4, current_link_width=2
    )
    write_port_files(subject, 5, current_link_width=2)
    assert "below 0000:00:01.1 is x2" in diagnose(subject.root).findings[0].message


def test_error_seen_only_by_the_port_counts(machine):
    subject = write_port_files(
        machine(make_host(make_mi300x(bridges=True))), 3, aer_dev_fatal="TOTAL_ERR_FATAL 2"
    )
    assert list_findings(subject) == [("pcie-errors", "warning")]


def test_two_tahiti_cards_on_radeon(machine):
    subject = machine(
        {"gpu": [make_radeon(at, device="6798", revision="00", driver="radeon") for at in (A, B)]}
    )
    assert [(f.code, f.gpus) for f in diagnose(subject.root).findings] == [("other-driver", (A, B))]


@pytest.mark.parametrize("state", [{"slot_width": 8}, {"aer": {"correctable": 9000}}, {"bad_pages": "RRR"}])
def test_healthy_gpu_passes_every_check(machine, state):
    gpus = make_mi300x(A, bridges=True, hive=7, **state), make_mi300x(B, bridges=True, hive=7)
    diagnosis = diagnose(machine(make_host(*gpus)).root)
    skipped = [check.code for check in diagnosis.checks if not check.ran]
    assert (diagnosis.findings, skipped) == ((), ["gpu-missing", "recurring-fault", "rdma-port-down"])


def test_low_speed_is_no_fault_and_hides_no_narrow_link_of_an_instinct(machine):
    for width, expected in ((16, []), (4, [("link-narrow", "error")])):
        subject = machine(make_host(make_mi300x(bridges=True, link_width=width)))
        assert list_findings(write_port_files(subject, 2, current_link_speed="2.5 GT/s PCIe")) == expected


def test_radeons_width_is_judged_only_at_the_slots_full_speed(machine):
    subject = write_port_files(
        machine(make_host(make_radeon(bridges=True, link_width=1))), 2, current_link_speed="8.0 GT/s PCIe"
    )
    assert (list_findings(subject), "saving power" in get_skip_reason(subject, "link-narrow")) == ([], True)
    assert list_findings(write_port_files(subject, 3, max_link_speed="8.0 GT/s PCIe")) == [
        ("link-narrow", "warning")
    ]


@pytest.mark.parametrize(
    ("port", "expected"),
    [
        ({"current_link_width": 1}, [("link-narrow", "error")]),
        ({"current_link_width": 16}, []),
        ({"current_link_width": 1, "vendor": "0x1b36"}, []),
        ({"current_link_width": 1, "max_link_width": 255}, []),
    ],
)
def test_gpu_straight_below_a_port_as_in_a_guest(machine, port, expected):
    assert (
        list_findings(
            write_port_files(machine(make_host(make_mi300x(behind=[PORT], link_width=1))), 1, **port)
        )
        == expected
    )


def test_link_whose_ends_disagree_is_skipped_as_virtual_even_above_a_switch(machine):
    subject = write_port_files(machine(make_host(make_mi300x(bridges=True))), 3, vendor="0x8086")
    write_port_files(subject, 2, vendor="0x104c", current_link_width=1)
    assert (list_findings(subject), get_skip_reason(subject, "link-narrow")) == (
        [],
        "its link is a hypervisor's",
    )


@pytest.mark.parametrize(
    ("entry", "ports", "severity"),
    [
        (make_mi300x(behind=[PORT], link_width=4), [1], "error"),
        (make_mi300x(bridges=True, files={"current_link_width": "4\n"}), [1, 2, 3], "error"),
        (make_mi300x(bridges=True, link_width=4), [1, 3], "error"),
        (make_radeon(bridges=True, link_width=4), [3], "warning"),
    ],
)
def test_narrow_link_below_a_port_that_has_no_link_files(machine, entry, ports, severity):
    subject = machine(make_host(entry))
    for steps in ports:
        for file in subject.pci(0).parents[steps - 1].glob("*_link_*"):
            file.unlink()
    assert list_findings(subject) == [("link-narrow", severity)]


def test_virtual_function_is_known_by_its_parent_whatever_its_id(machine):
    function = make_mi300x("0000:05:02.0", physfn=A, unreachable=True)
    assert list_findings(machine(make_host(make_mi300x(A, driver="gim"), function))) == []


@pytest.mark.parametrize(
    ("entry", "code", "reason"),
    [
        (make_mi300x(**GUEST, bridges=True, link_width=1), "link-narrow", "a virtual function has no link"),
        (make_mi300x(**GUEST, unreachable=True), "gpu-unreachable", "a virtual function has no link"),
        (make_mi300x(**GUEST, aer={"fatal": 1}), "pcie-errors", "a virtual function has no link"),
        (gpu("raphael", A, behind=[PORT], link_width=1), "link-narrow", "an integrated GPU has no slot"),
        (make_mi300x(link_width=1), "link-narrow", "no PCIe port is seen above it"),
        (make_mi300x(bridges=True, link_width=0), "link-narrow", "invalid link width 0"),
        (make_mi300x(unreachable=True, driver="vfio-pci"), "gpu-unreachable", "it isn't on amdgpu"),
        (make_mi300x(unreachable=True, runtime_status="suspended"), "gpu-unreachable", "it is asleep"),
        (make_mi300x(runtime_status="err"), "gpu-unreachable", "invalid runtime_status 'err'"),
        (make_mi300x(files={"current_link_width": False}), "gpu-unreachable", "the kernel has no file"),
        (make_mi300x(files={"current_link_width": "6 3"}), "gpu-unreachable", "unexpected content"),
        (make_mi300x(files={"aer_dev_fatal": False}), "pcie-errors", "the kernel has no file"),
        (make_mi300x(files={"aer_dev_fatal": "DLP 4\n"}), "pcie-errors", "no AER total in 'DLP 4'"),
        (make_mi300x(ras=""), "uncorrectable-errors", "it has no RAS"),
        (
            make_mi300x(ras="", files={"ras/features": "feature mask: 0x1"}),
            "correctable-errors",
            "the kernel has no",
        ),
        (
            make_mi300x(files={"ras/umc_err_count": "ue: -1\n"}),
            "uncorrectable-errors",
            "umc: the driver says",
        ),
        (
            make_mi300x(files={"ras/gpu_vram_bad_pages": "F\n"}),
            "uncorrectable-errors",
            "malformed gpu_vram_bad_pages",
        ),
    ],
)
def test_check_is_skipped_when_its_data_is_unavailable(machine, entry, code, reason):
    subject = machine(make_host(entry))
    assert (list_findings(subject), get_skip_reason(subject, code)[: len(reason)]) == ([], reason)


@pytest.mark.parametrize(
    ("state", "transient"),
    [
        (
            {"runtime_status": "suspended"},
            f"gpu-unreachable gpu-hung link-narrow xgmi-link-down ecc-disabled pcie-errors {RAS_CODES}",
        ),
        (
            {"unreachable": True},
            "gpu-hung link-narrow outside-hive hive-incomplete xgmi-link-down capacity-differs "
            f"firmware-differs modes-differ ecc-disabled pcie-errors {RAS_CODES}",
        ),
        (GUEST | {"runtime_status": "suspended"}, f"gpu-unreachable {RAS_CODES}"),
        (
            {"files": {"ras/umc_err_count": "?", "ras/gfx_err_count": "Query currently inaccessible\n"}},
            RAS_CODES,
        ),
        ({"files": {"ras/umc_err_count": "", "aer_dev_fatal": "?"}}, f"pcie-errors {RAS_CODES}"),
        ({"files": {"current_link_width": False}}, ""),
        ({"ras": ""}, ""),
    ],
)
def test_checks_that_are_expected_to_run_later(machine, state, transient):
    checks = diagnose(machine(make_host(make_mi300x(bridges=True, **state))).root).checks
    assert {check.code for check in checks if check.transient} == set(transient.split())


def test_blocked_read_delays_no_other_gpu_and_keeps_earlier_values(machine, monkeypatch):
    monkeypatch.setattr(runner, "READ_TIMEOUT_SECONDS", 0.5)
    first = make_mi300x(A, errors={"umc": {"ue": 1}}, files={"ras/gfx_err_count": False})
    subject = machine(make_host(first, make_mi300x(B, errors={"mmhub": {"ue": 1}})))
    os.mkfifo(pipe := subject.pci(0) / "ras/gfx_err_count")
    diagnosis = diagnose(subject.root)
    pipe.write_text("")
    assert [finding.gpus for finding in diagnosis.findings] == [(A,), (B,)]
    assert {check.reason for check in diagnosis.checks if check.gpus == (A,)} == {"it hasn't answered yet"}


OPENED = """
import json, sys, threading
from click.testing import CliRunner
import gpuinfo
from gpuinfo.api.health import VitalsMonitor
from gpuinfo.cli import child_process, main as cli
child_process.start_subprocess = lambda function: function  # so that the hook sees the reads
paths = []
sys.addaudithook(lambda event, arguments: event in ("open", "os.listdir") and paths.append(str(arguments[0])))
inventory = gpuinfo.discover(sys.argv[1], links=True)
by_discovery = {path for path in paths if not path.endswith(("runtime_status", "current_link_width"))}
paths.clear()
for command in (["doctor", "--ras", "--dev-root", sys.argv[2]], ["snapshot", "-"]):
    CliRunner().invoke(cli.gpuinfo, [*command, "--sysfs-root", sys.argv[1]], catch_exceptions=False)
done = threading.Event()
VitalsMonitor(sys.argv[1], lambda vitals: vitals.complete and done.set()).follow(inventory)
assert done.wait(30)
print(json.dumps([sorted(set(paths) - by_discovery), paths]))
"""


def test_files_that_the_doctor_a_snapshot_and_the_monitor_open_in_each_state(machine, tmp_path):
    status, own_width = {"runtime_status"}, {"runtime_status", "current_link_width"}
    ras = {
        "ras",
        "features",
        "event_state",
        "gpu_vram_bad_pages",
        "aca_umc",
        "aca_sdma",
        "aca_gfx",
        "aca_mmhub",
        "aca_xgmi_wafl",
        "power_dpm_force_performance_level",
    }
    states = [
        (
            {},
            own_width
            | ras
            | {"max_link_width", "aer_dev_fatal", "aer_dev_nonfatal", "control", "gpu_metrics"},
        ),
        (GUEST, status | ras),
        ({"unreachable": True}, own_width),
        *(
            ({"runtime_status": name}, status)
            for name in ("suspended", "suspending", "resuming", "error", "?")
        ),
        ({"driver": "vfio-pci"}, set()),
        ({"driver": ""}, set()),
    ]
    entries = [
        make_mi300x(f"{n:04x}:05:00.0", bridges=True, ras="aca", **s) for n, (s, _) in enumerate(states, 1)
    ]
    beyond_discovery, everything = json.loads(run_python(OPENED, machine(make_host(*entries)).root, tmp_path))
    # Each GPU has a PCI domain to itself and its bridges.
    opened = [{os.path.basename(p) for p in beyond_discovery if f"/{e['address'][:5]}" in p} for e in entries]
    # A snapshot has what `gpuinfo devices` shows of each GPU on amdgpu, which the driver keeps in memory.
    assert opened == [files and files | {"mem_info_vram_used"} for _, files in states]
    # Those of the first two, and of the one whose status is unknown.
    assert {p for p in everything if "/dri/" in p} == {f"{tmp_path}/dri/renderD{n}" for n in (128, 136, 184)}
    hazards = (*(f"/{name}" for name in HAZARDS), "/dev/kfd")
    assert [path for path in everything if path.endswith(hazards)] == []


def test_an_unreachable_gpu_that_may_sleep_is_read_at_every_poll(machine):
    subject = machine(make_host(make_mi300x(unreachable=True, files={"power/control": "auto\n"})))
    collector = create_collector(StatusCollector, subject)
    assert not poll_status(collector, 0)
    subject.repair(0)
    assert poll_status(collector, 5)
