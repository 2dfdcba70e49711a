"""Fatal events, bad pages, ECC and capacity."""

import errno

import pytest

from gpuinfo import diagnose, discover, judge, read_vitals
from gpuinfo.health.collectors.error_counts import ErrorCountCollector
from gpuinfo.health.collectors.status import StatusCollector
from gpuinfo.testing import Machine, gpu
from tests.unit.gpuinfo.health.support import create_collector
from tests.unit.support import GUEST, MI300A, A, B, C, inject_errno, make_host, make_mi300x, make_radeon

LAST_PAGE = 196592 * 256 - 1


def list_findings(subject):
    return [(finding.code, *finding.gpus) for finding in diagnose(subject.root).findings]


def test_fatal_event_names_its_hive_unless_a_gpu_has_counted_it(machine):
    subject = machine(
        make_host(make_mi300x(A, hive=7), make_mi300x(B, hive=7), make_mi300x(C, device="74a5"))
    )
    subject.add_fatal_error(0)
    assert list_findings(subject) == [("uncorrectable-errors", A, B)]
    subject.add_errors(1, uncorrectable=1)
    assert list_findings(subject) == [("uncorrectable-errors", B)]


def test_fatal_event_names_only_the_gpu_whose_counts_cannot_be_read(machine):
    culprit = make_mi300x(B, hive=7, errors={"umc": {"ue": 1}}, files={"ras/umc_err_count": ""})
    assert list_findings(machine(make_host(make_mi300x(A, hive=7), culprit))) == [("uncorrectable-errors", B)]


def test_fatal_event_is_put_down_to_a_missing_gpu(machine):
    subject = machine(make_host(make_mi300x(A, hive=7), make_mi300x(B, hive=7, fatal_errors=1)))
    known_gpus = discover(subject.root).gpus
    subject.lose(1)
    inventory = discover(subject.root)
    diagnosis = judge(inventory, read_vitals(subject.root, inventory), expect_gpus=2, known_gpus=known_gpus)
    assert [(finding.code, *finding.gpus) for finding in diagnosis.findings] == [("gpu-missing", B)]


def test_fatal_event_waits_for_the_counts_for_at_most_30_seconds(machine):
    subject = machine(make_host(make_mi300x()))
    status = create_collector(StatusCollector, subject)
    counter = ErrorCountCollector(status.state, *status.state.gpus)

    def poll(now):
        status.collect(now)
        if counter.start_read(now):
            counter.collect(now)
        return counter.gpu.vitals.has_fatal_event

    assert not poll(0)
    subject.add_fatal_error(0)
    with inject_errno("err_count", errno.EINVAL):
        assert [now for now in range(5, 45, 5) if poll(now)] == [35, 40]


@pytest.mark.parametrize(
    ("entry", "code"),
    [
        (make_mi300x(bad_pages="F", first_bad_page=LAST_PAGE), "uncorrectable-errors"),
        (make_mi300x(bad_pages="F", first_bad_page=LAST_PAGE + 1), None),
        (make_mi300x(bad_pages="R" * 128), None),
        (make_mi300x(bad_pages="R" * 129), "bad-page-limit"),
        (make_mi300x(bad_pages="F" * 129, first_bad_page=LAST_PAGE + 1), "bad-page-limit"),
        (make_mi300x(bad_pages="R" * 256, files={"ip_discovery/die/0/MP0/0/revision": "14\n"}), None),
        (
            make_mi300x(bad_pages="R" * 257, files={"ip_discovery/die/0/MP0/0/revision": "14\n"}),
            "bad-page-limit",
        ),
        (make_radeon(ras="err_count", bad_pages="R" * 245), None),
        (make_radeon(ras="err_count", bad_pages="R" * 246), "bad-page-limit"),
        (make_mi300x(ras_mask=0x8E), "ecc-disabled"),
        (make_mi300x(ras_mask=0x8E, **GUEST), None),
        (make_mi300x(ras_mask=0x0E, **MI300A), None),
        (gpu("mi250", A, ras_mask=0x0E, device="7408"), None),
        (make_radeon(ras="err_count", ras_mask=0), None),
        (make_mi300x(ras=""), None),
        (make_mi300x(files={"ras/features": ""}), None),
    ],
)
def test_pages_and_ecc(machine, entry, code):
    assert list_findings(machine(make_host(entry))) == ([(code, A)] if code else [])


@pytest.mark.parametrize("parameter", ["ras_enable", "ras_mask"])
def test_ras_that_a_module_parameter_turns_off_has_no_directory(machine, parameter):
    host = make_host(make_mi300x(ras=""), module={"amdgpu": {f"parameters/{parameter}": 0}})
    assert list_findings(machine(host)) == [("ecc-disabled", A)]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"vram_mib": 98304}, "its memory is 96 GiB, while like GPUs have 192 GiB"),
        ({"cus": 228}, "its CU count is 228, while like GPUs have 304"),
        ({"vram_mib": 196288}, None),
        ({"compute": "CPX"}, None),
        ({"compute": "CPX", "nodes": 7}, None),
    ],
)
def test_capacity_is_compared_between_instincts(tmp_path, change, message):
    subject = Machine.of(tmp_path, "mi300x", 4)
    subject.change(0, **change)
    findings = [finding for finding in diagnose(subject.root).findings if finding.code == "capacity-differs"]
    assert [(finding.gpus, finding.message) for finding in findings] == ([((A,), message)] if message else [])


@pytest.mark.parametrize(("board", "overrides"), [("rx7900xtx", {}), ("mi300x", GUEST)])
def test_radeons_and_virtual_functions_may_differ_in_capacity(tmp_path, board, overrides):
    subject = Machine.of(tmp_path, board, 2, **overrides)
    subject.change(0, vram_mib=8192)
    assert list_findings(subject) == []


def test_ras_that_a_failed_reset_leaves_off_is_no_second_finding(machine):
    host = machine(make_host(make_mi300x(ras_mask=0x8E)))
    host.fail_reset(0)
    assert list_findings(host) == [("gpu-hung", A)]
