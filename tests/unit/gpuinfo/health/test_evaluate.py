"""Readings into findings, with no file read."""

from pathlib import Path

import pytest

from gpuinfo import Baseline, Driver, Firmware, Gpu, GpuinfoError, Inventory, Problem, ProblemCode
from gpuinfo.health.diagnosis import Check
from gpuinfo.health.evaluate import judge
from gpuinfo.health.registry import FindingCode
from gpuinfo.health.vitals import (
    NO_RAS,
    READ_PENDING,
    SUSPENDED,
    GpuVitals,
    PcieLink,
    Skip,
    SkipReason,
    Vitals,
)
from gpuinfo.kernel.ras import BadPages, RasBlock

ADDRESSES = A, B, C, D, *_ = [f"0000:0{bus}:00.0" for bus in range(1, 10)]
_PROBLEM_CODES = {*ProblemCode, "missing-mounts", "gpus-hidden"} - {"gpu-unreachable"}
GPU_CHECK_CODES = [code for code in FindingCode if code not in _PROBLEM_CODES]
OAM = {"device_id": "74a1", "revision": "00", "driver": "amdgpu", "board_type": "oam"}


def make_inventory(*changes, problems=()):
    gpus = [Gpu(address=address, **OAM | change) for address, change in zip(ADDRESSES, changes, strict=False)]
    return Inventory(gpus=gpus, problems=problems)


def make_problem(code, gpu=None, *, transient=False):
    return Problem(code=code, message="so it is", gpu=gpu, passing=transient)


def list_findings(subject, vitals=None, **options):
    diagnosis = judge(subject, vitals or Vitals(), **options)
    assert diagnosis.healthy == all(finding.severity == "warning" for finding in diagnosis.findings)
    return [(finding.code, finding.severity, *finding.gpus) for finding in diagnosis.findings]


def list_messages(subject, vitals=None, **options):
    return [finding.message for finding in judge(subject, vitals or Vitals(), **options).findings]


def make_vitals(*entries):
    return Vitals(
        gpus=[GpuVitals(address=at, **entry) for at, entry in zip(ADDRESSES, entries, strict=False)]
    )


def make_ras(**counts):
    return {"ras": [RasBlock(block="umc", **counts)]}


def make_link(width):
    return {"link": PcieLink(port="0000:00:01.1", width=width, best_width=16)}


@pytest.mark.parametrize(
    ("reading", "expected"),
    [
        ({}, None),
        ({"reachable": True, "pcie_errors": 0, "bad_pages": BadPages(retired=500), **make_link(16)}, None),
        ({"reachable": False}, ("gpu-unreachable", "error")),
        (make_ras(uncorrectable=0, deferred=0, correctable=10_000), None),
        ({"ras": [RasBlock(block="a", correctable=10_000), RasBlock(block="b")]}, None),
        (make_ras(correctable=10_001), ("correctable-errors", "warning")),
        (
            {"ras": [RasBlock(block=name, correctable=5001) for name in "ab"]},
            ("correctable-errors", "warning"),
        ),
        (make_ras(uncorrectable=1), ("uncorrectable-errors", "error")),
        (make_ras(deferred=1), ("deferred-errors", "warning")),
        ({"bad_pages": BadPages(failed=1)}, ("uncorrectable-errors", "error")),
        ({"bad_pages": BadPages(pending=1)}, ("correctable-errors", "warning")),
        (make_link(8), ("link-narrow", "error")),
        ({"pcie_errors": 1}, ("pcie-errors", "warning")),
    ],
)
def test_each_reading(reading, expected):
    assert list_findings(make_inventory({}), make_vitals(reading)) == ([(*expected, A)] if expected else [])


@pytest.mark.parametrize(
    ("pages", "lacks_event_state", "version", "expected"),
    [
        ({"failed": 2}, True, None, ["warning"]),
        ({"failed": 2}, True, "6.7.0", ["warning"]),
        ({"failed": 2}, True, "5.18.13", ["warning"]),
        ({"failed": 2}, True, "custom", ["warning"]),
        ({"failed": 2}, True, "6.8", ["error"]),
        ({"failed": 2}, True, "6.10.5", ["error"]),
        ({"failed": 2}, True, "7.0.1", ["error"]),
        ({"failed": 2}, False, None, ["error"]),
        ({"failed": 2, "retired": 1}, True, None, ["error"]),
        ({"failed": 2, "pending": 1}, True, None, ["error", "warning"]),
        ({}, True, None, []),
    ],
)
def test_failed_page_is_a_warning_only_from_a_driver_that_may_flag_every_page_so(
    pages, lacks_event_state, version, expected
):
    drivers = Driver(name="gim", version="8.1"), Driver(name="amdgpu", version=version)
    subject = make_inventory({}).model_copy(update={"drivers": drivers})
    readings = make_vitals({"bad_pages": BadPages(**pages), "lacks_event_state": lacks_event_state})
    codes = {"error": "uncorrectable-errors", "warning": "correctable-errors"}
    assert list_findings(subject, readings) == [(codes[severity], severity, A) for severity in expected]


def test_messages_describe_the_reading():
    readings = make_vitals(
        {"reachable": False}, {"reachable": False, "runtime_status": "error"}, make_link(4)
    )
    assert list_messages(make_inventory({}, {}, {}), readings) == [
        "it has fallen off the PCIe bus",
        "its runtime power status is error",
        "the PCIe link below 0000:00:01.1 is x4; both ends allow x16",
    ]


def test_narrow_link_of_a_card_is_a_warning():
    assert list_findings(make_inventory({"board_type": "cem"}), make_vitals(make_link(4))) == [
        ("link-narrow", "warning", A)
    ]


def test_rising_counts_change_no_finding():
    def get_findings(n):
        counts = make_ras(uncorrectable=n, correctable=20_000 * n) | {"pcie_errors": n}
        return judge(
            make_inventory({}), make_vitals(counts | {"bad_pages": BadPages(pending=n, failed=n)})
        ).findings

    assert (len(get_findings(1)), get_findings(1)) == (5, get_findings(2))


def test_vitals_of_a_gpu_that_has_left_amdgpu_or_the_inventory_count_for_nothing():
    readings = make_vitals(make_ras(uncorrectable=1), {"reachable": False})
    assert list_findings(make_inventory({"driver": "vfio-pci"}), readings) == []


def test_errors_come_first_then_the_order_of_the_codes_and_like_findings_are_one():
    subject = make_inventory({}, {}, {"board_type": "cem"}, problems=[make_problem(ProblemCode.GPU_BUSY, A)])
    readings = make_vitals(
        make_ras(uncorrectable=1), make_ras(uncorrectable=2), make_link(4) | {"reachable": False}
    )
    assert list_findings(subject, readings, expect_gpus=4) == [
        ("gpu-unreachable", "error", C),
        ("gpu-missing", "error"),
        ("uncorrectable-errors", "error", A, B),
        ("gpu-busy", "error", A),
        ("link-narrow", "warning", C),
    ]


@pytest.mark.parametrize("code", ProblemCode)
def test_every_problem_is_a_finding_with_a_remedy(code):
    (finding,) = judge(make_inventory(problems=[make_problem(code, A)]), Vitals()).findings
    errors = "bus-unreadable no-driver driver-not-ready gpu-busy topology-changing partitions-incomplete"
    errors += " gpu-unreachable"
    assert (type(finding.code), FindingCode(finding.code), finding.message) == (str, code, "so it is")
    assert (finding.severity == "error", bool(finding.remedy)) == (code in errors.split(), True)


def test_ignored_code_is_left_out_and_a_misspelt_one_refused():
    assert list_findings(make_inventory({}), make_vitals(make_link(4)), ignore=["link-narrow"]) == []
    assert list_findings(make_inventory({}), make_vitals(make_link(4)), ignore="link-narrow") == []
    with pytest.raises(GpuinfoError, match="'link_narrow' is no finding's code"):
        list_findings(make_inventory({}), ignore=["link_narrow"])


@pytest.mark.parametrize(("expected", "is_missing"), [(None, False), (1, False), (2, False), (3, True)])
def test_fewer_gpus_than_expected(expected, is_missing):
    assert (
        list_findings(make_inventory({}, {}), expect_gpus=expected) == [("gpu-missing", "error")] * is_missing
    )


@pytest.mark.parametrize("code", [ProblemCode.BUS_UNREADABLE, ProblemCode.UNIDENTIFIED_DEVICE])
def test_gpu_that_may_be_there_is_not_missing(code):
    assert [
        entry[0] for entry in list_findings(make_inventory(problems=[make_problem(code)]), expect_gpus=1)
    ] == [code]


def test_missing_gpu_is_matched_by_id_after_pci_renumbering():
    boards = [{"unique_id": name, "serial_number": f"SN-{name}"} for name in "abc"]
    options = {"expect_gpus": 3, "known_gpus": make_inventory(*boards).gpus}
    assert list_findings(make_inventory(*boards[1:]), **options) == [("gpu-missing", "error", A)]
    assert list_messages(make_inventory(*boards[1:]), **options) == [
        "the bus has 2 of 3 expected GPUs; lost serial SN-a"
    ]
    serials = [{"serial_number": name} for name in "abc"]
    assert list_findings(
        make_inventory(*serials[1:]), expect_gpus=3, known_gpus=make_inventory(*serials).gpus
    )[0][2:] == (A,)
    # With no id to go by, as without a driver, the address decides.
    assert list_findings(make_inventory(boards[0], {}), **options) == [("gpu-missing", "error", C)]
    assert list_findings(
        make_inventory(*boards[:2]), expect_gpus=3, known_gpus=make_inventory({}, {}, {}).gpus
    )[0][2:] == (C,)


def make_hives(names, **more):
    return [{"hive_id": name.strip() or None} | more for name in names]


@pytest.mark.parametrize("names", ["1", "11", "1111", "11111111", "11112222", "1122", "   ", "123", "1" * 9])
def test_hives_that_systems_have(names):
    assert list_findings(make_inventory(*make_hives(names))) == []


@pytest.mark.parametrize("size", [3, 5, 6, 7])
def test_hive_of_a_size_that_no_system_has(size):
    assert list_findings(make_inventory(*make_hives("1" * size))) == [
        ("hive-incomplete", "warning", *ADDRESSES[:size])
    ]
    assert list_findings(make_inventory(*make_hives("1" * size, board_type="cem"))) == []


@pytest.mark.parametrize("names", ["111 ", "1112"])
@pytest.mark.parametrize(("board", "severity"), [("oam", "error"), ("cem", "warning"), (None, "warning")])
def test_gpu_outside_its_peers_hive(names, board, severity):
    assert list_findings(make_inventory(*make_hives(names, board_type=board))) == [
        ("outside-hive", severity, D)
    ]


def test_hive_may_join_boards_of_several_revisions_and_ids():
    assert list_findings(make_inventory(*make_hives("111", revision="01"), *make_hives("12222"))) == []
    assert list_findings(make_inventory(*make_hives("111", device_id="74a9"), *make_hives("12222"))) == []


def test_lone_board_of_another_revision_is_outside_the_hive():
    subject = make_inventory(*make_hives("111"), {"revision": "01"})
    assert list_findings(subject) == [("outside-hive", "error", D)]
    assert list_skips(subject, "outside-hive") == list_skips(subject, "hive-incomplete") == []
    no_peer = [("there is no like GPU to compare it with", False, D)]
    assert list_skips(subject, "firmware-differs") == list_skips(subject, "modes-differ") == no_peer


def test_incomplete_hive_is_not_reported_beside_a_missing_gpu():
    subject = make_inventory(*make_hives("111"))
    assert list_findings(subject, expect_gpus=4) == [("gpu-missing", "error")]
    assert list_findings(subject, expect_gpus=4, ignore=["gpu-missing"]) == [
        ("hive-incomplete", "warning", A, B, C)
    ]


@pytest.mark.parametrize("last", [{"driver": "vfio-pci"}, {"unreadable": ["hive_id"]}])
def test_gpu_whose_hive_is_unknown_is_neither_outside_nor_missing(last):
    assert list_findings(make_inventory(*make_hives("111"), last)) == []


def test_gpu_that_is_being_probed_is_compared_with_nothing():
    probing = [make_problem(ProblemCode.DRIVER_NOT_READY, D)]
    subject = make_inventory(*make_hives("111", vbios_version="a"), {"vbios_version": "b"}, problems=probing)
    assert list_findings(subject) == [("driver-not-ready", "error", D)]


def make_firmware(vbios="a", **versions):
    files = [Firmware(block=block, version=version) for block, version in versions.items()]
    return {"vbios_version": vbios, "firmware_files": files}


def test_board_with_another_bundle_is_one_finding():
    subject = make_inventory(
        make_firmware(sos=16, mec=1), make_firmware("b", sos=17, mec=1), make_firmware(sos=16, mec=1)
    )
    assert list_findings(subject) == [("firmware-differs", "warning", B)]
    assert list_messages(subject) == [
        "its VBIOS is b, while like GPUs have a; its sos firmware is 0x11, while like GPUs have 0x10"
    ]


def test_firmware_tie_names_every_gpu():
    subject = make_inventory(make_firmware("a"), make_firmware("b"))
    assert (list_findings(subject)[0][2:], list_messages(subject)) == (
        (A, B),
        ["like GPUs differ in VBIOS: a, b"],
    )


@pytest.mark.parametrize(
    "other",
    [
        make_firmware(ta_xgmi=0),
        make_firmware(),
        make_firmware(None, ta_xgmi=None),
        make_firmware("b", ta_xgmi=5) | {"subsystem_vendor_id": "1da2"},
        make_firmware("b", ta_xgmi=5) | {"subsystem_device_id": "0002"},
        make_firmware("b", ta_xgmi=6) | {"revision": "01"},
        make_firmware("b", ta_xgmi=6) | {"device_id": "74a5"},
    ],
)
def test_firmware_that_may_differ(other):
    assert list_findings(make_inventory(make_firmware(ta_xgmi=5), make_firmware(ta_xgmi=5), other)) == []


def test_modes_that_differ():
    majority = {"compute_partition": "SPX", "memory_partition": "NPS1"}
    subject = make_inventory(
        majority, majority | {"compute_partition": "CPX"}, majority | {"memory_partition": "NPS4"}, {}
    )
    assert list_findings(subject) == [("modes-differ", "warning", B), ("modes-differ", "warning", C)]
    assert list_messages(subject)[0] == "its compute mode is CPX, while like GPUs have SPX"


@pytest.mark.parametrize(
    ("gpu", "code"),
    [
        ({"driver": "radeon"}, "other-driver"),
        ({"driver": "vfio-pci"}, None),
        ({"driver": "gim"}, None),
        ({"product_name": "AMD Radeon Graphics", "gfx_target": "gfx1300"}, "unnamed-gpu"),
        ({"product_name": "AMD Radeon Graphics", "integrated": True}, "unnamed-gpu"),
        ({"product_name": "AMD Radeon Graphics", "integrated": True, "gfx_target": "gfx1036"}, None),
        ({"product_name": "AMD Radeon Graphics", "product": "MI210"}, None),
        ({"product_name": "AMD Radeon RX Vega"}, None),
        # As an older release recorded GPUs that the catalog now names.
        ({"product_name": "AMD Radeon Graphics", "device_id": "744c", "revision": "c8"}, None),
        ({"product_name": "AMD Radeon Graphics", "device_id": "73ab"}, None),
    ],
)
def test_driver_and_name(gpu, code):
    assert list_findings(make_inventory({"device_id": "7fff"} | gpu)) == (
        [(code, "warning", A)] if code else []
    )


def test_check_records_list_their_gpus():
    subject = make_inventory({}, {}, {"device_id": "744c"}, {"driver": None, "device_id": "6798"})
    checks = judge(
        subject,
        make_vitals({}, {"not_checked": {"link": Skip(SkipReason.READ_FAILED, "asleep")}}),
        expect_gpus=4,
    ).checks
    assert [(c.ran, c.gpus, c.reason) for c in checks if c.code == "link-narrow"] == [
        (True, (A,), None),
        (False, (B,), "asleep"),
        (False, (C,), "not read"),
        (False, (D,), "it isn't on amdgpu"),
    ]
    assert Check(code="gpu-missing", ran=True) in checks
    assert Check(code="pcie-errors", ran=True, gpus=(A, B)) in checks
    assert Check(code="modes-differ", ran=True, gpus=(A, B)) in checks
    assert Check(code="unnamed-gpu", ran=True, gpus=(A, B, C, D)) in checks
    assert list(dict.fromkeys(check.code for check in checks)) == GPU_CHECK_CODES


def list_skips(subject, code, vitals=None, **options):
    checks = judge(subject, vitals or Vitals(), **options).checks
    assert not any(check.ran and check.transient for check in checks)
    return [(c.reason, c.transient, *c.gpus) for c in checks if c.code == code and not c.ran]


@pytest.mark.parametrize(
    ("code", "subject", "skip", "transient"),
    [
        ("uncorrectable-errors", "ras", SUSPENDED, True),
        ("uncorrectable-errors", "ras", NO_RAS, False),
        ("gpu-unreachable", "reachable", READ_PENDING, True),
        ("gpu-unreachable", "reachable", SUSPENDED, True),
        ("gpu-unreachable", "reachable", Skip(SkipReason.READ_FAILED, transient=True), False),
    ],
)
def test_check_is_transient_as_its_reading_is_or_while_the_gpu_is_unsettled(code, subject, skip, transient):
    readings = make_vitals({"not_checked": {subject: skip}})
    settled = make_inventory({}, problems=[make_problem(ProblemCode.BAD_FILE, A)])
    busy = make_inventory({}, problems=[make_problem(ProblemCode.GPU_BUSY, A, transient=True)])
    assert list_skips(settled, code, readings) == [(skip.reason, transient, A)]
    assert list_skips(busy, code, readings) == [(skip.reason, True, A)]
    assert list_skips(busy, code, readings, ignore=[code]) == [("it is ignored", False, A)]
    assert list_skips(settled, code) == [("not read", True, A)]


@pytest.mark.parametrize("code", ["outside-hive", "hive-incomplete", "firmware-differs", "modes-differ"])
def test_comparison_is_transient_while_the_gpu_or_its_only_peer_is_unsettled(code):
    problems = [
        make_problem(ProblemCode.DRIVER_NOT_READY, A, transient=True),
        make_problem(ProblemCode.NO_DRIVER, C, transient=True),
    ]
    gpus = {}, {}, {"driver": None}, {"driver": "vfio-pci"}, {"device_id": "744c"}
    assert list_skips(make_inventory(*gpus, problems=problems), code) == [
        ("it hasn't settled", True, A),
        ("there is no like GPU to compare it with", True, B),
        ("it isn't on amdgpu", True, C),
        ("it isn't on amdgpu", False, D),
        ("there is no like GPU to compare it with", False, ADDRESSES[4]),
    ]


@pytest.mark.parametrize(
    ("code", "options", "expected"),
    [
        ("bus-unreadable", {"expect_gpus": 2}, [("the bus can't be listed", True)]),
        ("bus-unreadable", {"expect_gpus": 2, "ignore": ["gpu-missing"]}, [("it is ignored", False)]),
        ("bus-unreadable", {}, [("no number of GPUs was given to expect", False)]),
        ("unidentified-device", {"expect_gpus": 1}, []),
        (
            "unidentified-device",
            {"expect_gpus": 2},
            [("a device that can't be identified may be a GPU", True)],
        ),
        ("unidentified-device", {"expect_gpus": 3}, []),
    ],
)
def test_count_is_transient_while_the_gpus_may_all_be_there(code, options, expected):
    assert list_skips(make_inventory({}, problems=[make_problem(code)]), "gpu-missing", **options) == expected


def test_counts_are_passed_on():
    assert judge(make_inventory({}), make_vitals(make_ras(correctable=1))).ras == {
        A: (RasBlock(block="umc", correctable=1),)
    }


def list_all_findings():
    counts = [RasBlock(block=name, uncorrectable=1, correctable=6000) for name in ("umc", "gfx")]
    unhealthy = {
        "reachable": False,
        "pcie_errors": 1,
        "ras": counts,
        "bad_pages": BadPages(pending=1, failed=1),
    }
    old_driver = {"bad_pages": BadPages(failed=1), "lacks_event_state": True}
    majority = {"hive_id": "1", "vbios_version": "a", "memory_partition": "NPS1"}
    unnamed = {"driver": "radeon", "device_id": "7fff", "product_name": "AMD Radeon Graphics"}
    instinct = {"series": "Instinct", "hive_id": "1", "vram_bytes": 192 << 30}
    worn = make_ras(deferred=1) | {"bad_pages": BadPages(retired=200, limit=128), "has_memory_ras": False}
    lost = make_inventory({"serial_number": "S1"}, {"serial_number": "S2"}).gpus
    for diagnosis in (
        judge(make_inventory({}, {}), make_vitals(unhealthy | make_link(4), old_driver), expect_gpus=3),
        judge(make_inventory(), Vitals(), expect_gpus=2, known_gpus=lost),
        judge(
            make_inventory(majority, majority, {"vbios_version": "b", "memory_partition": "NPS4"}, unnamed),
            Vitals(),
        ),
        judge(make_inventory(*make_hives("111")), Vitals()),
        judge(
            make_inventory(instinct, instinct, instinct | {"vram_bytes": 96 << 30}, instinct),
            make_vitals(
                {"hang": "reset"},
                {"hang": "firmware", "has_fatal_event": True, "xgmi_links": (6, 1)},
                {"xgmi_links": (7, 0)},
            ).model_copy(update={"rdma_ports": ()}),
            baseline=Baseline(rdma_ports=[("0000:99:00.0", 1)]),
            episodes={A: [1, 2, 3]},
        ),
        judge(make_inventory(instinct), make_vitals(worn)),
    ):
        yield from diagnosis.findings


def test_wording_of_every_finding():
    """Admins act on these words, and a change to them is a write to every Node that has the finding."""
    findings = list(list_all_findings())
    assert {finding.code for finding in findings} == set(GPU_CHECK_CODES)
    text = "".join(f"{finding.code}: {finding.message}\n  {finding.remedy}\n" for finding in findings)
    assert text == Path(__file__).with_name("findings.txt").read_text()


def test_only_errors_that_no_reset_can_cause_are_not_debounced():
    codes = [code for code in (*FindingCode, "from-a-newer-release") if not FindingCode.is_debounced(code)]
    assert codes == ["gpu-missing", "uncorrectable-errors", "recurring-fault"]


def test_hardware_errors():
    codes = [code for code in (*FindingCode, "from-a-newer-release") if FindingCode.is_hardware_error(code)]
    expected = (
        "gpu-unreachable gpu-missing gpu-hung uncorrectable-errors link-narrow outside-hive recurring-fault"
    )
    assert codes == expected.split()


def test_each_enum_member_is_named_after_its_code():
    assert [name.lower().replace("_", "-") for name in FindingCode.__members__] == list(FindingCode)
