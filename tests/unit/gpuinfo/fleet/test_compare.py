import json
import re

import pytest
from hypothesis import given, strategies as st

from gpuinfo import Driver, Firmware, Gpu, GpuinfoError
from gpuinfo.fleet.compare import FleetFinding, HostFinding, Peer, Traits, compare
from gpuinfo.render.fleet_findings import format_fleet_findings, format_names
from tools.manifests import REPOSITORY

MAJORITY = Traits("MI300X", "74a1", "6.12", "spx_nps1", "V1", (("mec", 177), ("sos", 9)))
MISSING = HostFinding("gpu-missing", "error", ("05:00.0",), "one is gone", "Reseat it.")


def make_peer(name, count=8, findings=(), **traits):
    return Peer(name, {MAJORITY._replace(**traits): count}, findings)


def list_findings(*peers, **options):
    return [(finding.code, hosts, finding.message) for finding, hosts in compare(peers, **options)]


def compare_with_majority(*peers):
    return list_findings(make_peer("a"), make_peer("b"), *peers)


@pytest.mark.parametrize(
    ("outlier", "code", "message"),
    [
        ({"count": 7}, "fewer-gpus", "GPU count 7, but 2 of 3 MI300X nodes have 8"),
        ({"count": 10}, "more-gpus", "GPU count 10, but 2 of 3 MI300X nodes have 8"),
        ({"driver": "in-tree"}, "odd-driver", "driver in-tree, but 2 of 3 MI300X nodes have 6.12"),
        ({"vbios": "V2"}, "odd-vbios", "VBIOS V2, but 2 of 3 MI300X nodes have V1"),
        ({"mode": "cpx_nps4"}, "odd-mode", "mode cpx_nps4, but 2 of 3 MI300X nodes have spx_nps1"),
        (
            {"firmware": (("mec", 1), ("sos", 2))},
            "odd-firmware",
            "firmware mec 1, sos 2, but 2 of 3 MI300X nodes have mec 177, sos 9",
        ),
    ],
)
def test_each_way_to_differ_is_a_warning(outlier, code, message):
    [(finding, hosts)] = compare([make_peer("a"), make_peer("b"), make_peer("c", **outlier)])
    assert (finding[:4], hosts) == ((code, "warning", (), message), ["c"])
    assert finding.remedy.endswith(".")


def test_what_is_unknown_is_not_compared_and_has_no_vote():
    blank = {"driver": None, "mode": None, "vbios": None, "firmware": (("mec", 177),)}
    unknown = [make_peer(name, 0, **blank) for name in "xyz"]
    assert compare_with_majority(*unknown) == []
    assert (
        compare_with_majority(*unknown, make_peer("c", vbios="V2"))[0][2]
        == "VBIOS V2, but 2 of 3 MI300X nodes have V1"
    )


def test_other_models_and_virtual_functions_are_no_peers():
    assert (
        compare_with_majority(
            make_peer("c", 1, device_id="74b5"), make_peer("d", 4, model="MI250", driver="5")
        )
        == []
    )


def test_one_outlier_gpu_flags_its_host_but_not_its_gpu_count():
    host = Peer("c", {MAJORITY: 7, MAJORITY._replace(vbios="V2"): 1, Traits("610M"): 1})
    assert compare_with_majority(host) == [
        ("odd-vbios", ["c"], "VBIOS V1 and V2, but 2 of 3 MI300X nodes have V1")
    ]


def test_tie_names_no_host():
    assert list_findings(
        make_peer("a", driver="6.9"),
        make_peer("b"),
        make_peer("c"),
        make_peer("d", driver="6.9"),
        make_peer("e", driver="1"),
    ) == [("odd-driver", [], "MI300X nodes have no usual driver: 2 with 6.12, 2 with 6.9, 1 with 1")]
    [(_, _, message)] = list_findings(*(make_peer(str(n), firmware=(("mec", n),)) for n in range(1, 9)))
    assert message.endswith("firmware: 1 with mec 1, 1 with mec 2, 1 with mec 3, 1 with mec 4")


def test_gpu_count_tie_names_the_host_with_fewer_gpus():
    assert list_findings(make_peer("a", 7), make_peer("b")) == [
        ("fewer-gpus", ["a"], "GPU count 7, but 1 of 2 MI300X nodes have 8")
    ]


def test_hosts_that_differ_only_in_another_model_all_have_a_vote():
    with_apu = Peer("c", {MAJORITY: 8, Traits("610M"): 1})
    assert (
        compare_with_majority(with_apu, make_peer("d", 7))[0][2]
        == "GPU count 7, but 3 of 4 MI300X nodes have 8"
    )


def test_missing_gpu_is_reported_once():
    assert compare_with_majority(make_peer("c", 7, [MISSING, MISSING])) == [
        ("gpu-missing", ["c"], "one is gone")
    ]


def test_equal_findings_are_grouped_and_errors_come_first():
    narrow = HostFinding("link-narrow", "warning", (), "x4", "")
    newer = HostFinding("a-newer-code", "error", (), "?", "")
    peers = [make_peer(f"usual{number}") for number in range(9)]
    peers += [
        make_peer("a", driver="1"),
        make_peer("z", driver="2"),
        make_peer("y", driver="2"),
        make_peer("n", 8, [narrow, newer]),
    ]
    peers += [make_peer("m", 7, [MISSING])]
    assert [entry[:2] for entry in list_findings(*peers)] == [
        ("gpu-missing", ["m"]),
        ("a-newer-code", ["n"]),
        ("link-narrow", ["n"]),
        ("odd-driver", ["y", "z"]),
        ("odd-driver", ["a"]),
    ]
    assert len(list_findings(*peers, ignore=["odd-driver", "gpu-missing"])) == 2


def test_misspelt_code_is_refused_and_any_that_a_report_can_have_is_taken():
    with pytest.raises(
        GpuinfoError, match=r"^'odd_mode' is no finding's code; choose from gpu-unr.*, odd-mode, "
    ):
        compare([], ["odd-mode", "odd_mode"])
    table = (
        (REPOSITORY / "docs/fleet.md").read_text().partition("| code | the node |")[2].partition("\n\n")[0]
    )
    documented = re.findall(r"`([a-z-]+)`(?=,| \|)", table)
    assert "labels-only" in documented
    assert compare([], [*documented, "link-narrow", "no-gpus", "unreadable-dump"]) == []
    assert (
        list_findings(make_peer("a", findings=[MISSING._replace(code="a-newer-code")]), ignore="a-newer-code")
        == []
    )


@given(st.lists(st.tuples(st.integers(0, 3), st.sampled_from(["1", "2", None])), max_size=8), st.randoms())
def test_the_order_of_hosts_does_not_matter(hosts, random):
    peers = [make_peer(str(number), count, driver=driver) for number, (count, driver) in enumerate(hosts)]
    assert compare(peers) == compare(random.sample(peers, len(peers)))


@pytest.mark.parametrize(
    ("driver", "modules", "expected"),
    [
        ("amdgpu", [Driver(name="gim", version="8"), Driver(name="amdgpu", version="6")], "6"),
        ("amdgpu", [Driver(name="amdgpu")], "in-tree"),
        ("amdgpu", [], None),
        ("gim", [Driver(name="gim", version="8")], "gim 8"),
        ("vfio-pci", [], "vfio-pci"),
        (None, [], None),
    ],
)
def test_a_gpus_driver(driver, modules, expected):
    assert Traits.of(Gpu(address="", driver=driver), modules).driver == expected


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"product": "X1", "device_id": "74a1"}, "X1"),
        ({"device_id": "74a1"}, "MI300X"),
        ({"device_id": "744c", "revision": "cc"}, "RX7900XT"),
        ({"product_name": "AMD Radeon RX 7900 XTX"}, "RX7900XTX"),
        ({"product_name": "A Board"}, "A Board"),
        ({"device_id": "ffff"}, "device ffff"),
        ({}, "unknown"),
    ],
)
def test_a_gpus_model(fields, expected):
    assert Traits.of(Gpu(address="", **fields)).model == expected


def test_a_gpus_id_and_its_firmware_of_labels_alone():
    traits = Traits.of(Gpu(address="", device_id="74a1", firmware=[Firmware(block="SDMA0", version=24)]))
    assert (traits.device_id, traits.firmware) == ("74a1", (("sdma", 24),))


def test_firmware_from_labels_and_from_files_has_the_same_names():
    blocks = [Firmware(block="SDMA0", version=24), Firmware(block="CE", version=0), Firmware(block="MC")]
    files = [Firmware(block="sos", version=9), Firmware(block="sdma", version=24)]
    modes = {"compute_partition": "CPX", "memory_partition": "NPS4"}
    gpu = Gpu(address="", product="P", vbios_version="V", firmware=blocks, firmware_files=files, **modes)
    assert Traits.of(gpu) == Traits("P", None, None, "cpx_nps4", "V", (("sdma", 24), ("sos", 9)))
    assert Traits.of(Gpu(address="", compute_partition="CPX")).mode is None


FINDINGS = [
    FleetFinding(MISSING, ["a"]),
    FleetFinding(HostFinding("odd-mode", "warning", (), "=odd\x1b[2J", "Fix it."), ["a", "b"]),
    FleetFinding(HostFinding("odd-vbios", "warning", (), "split", "Flash it."), []),
]


def test_the_table():
    assert format_fleet_findings(FINDINGS, 5000, "table").splitlines() == [
        "SEVERITY  CODE         NODES  DETAIL",
        "error     gpu-missing  a      05:00.0: one is gone",
        "warning   odd-mode     a, b   =odd\\x1b[2J",
        "warning   odd-vbios    -      split",
        "",
        "gpu-missing: Reseat it.",
        "Checked 5,000 nodes: 1 with errors, 1 with only warnings, "
        "and 1 warning about nodes that are evenly split.",
    ]
    assert format_fleet_findings([], 1, "table") == "Checked 1 node: nothing is wrong."


@pytest.mark.parametrize(
    ("findings", "total"),
    [
        (FINDINGS[:1], "1 with errors, 0 with only warnings."),
        (FINDINGS[2:] * 2, "0 with errors, and 2 warnings about nodes that are evenly split."),
    ],
)
def test_total_accounts_for_a_warning_that_names_no_host(findings, total):
    assert format_fleet_findings(findings, 2, "table").endswith(f"\nChecked 2 nodes: {total}")


def test_json_and_csv():
    report = json.loads(format_fleet_findings(FINDINGS, 3, "json"))
    assert report.pop("findings")[0] == MISSING._asdict() | {"gpus": ["05:00.0"], "nodes": ["a"]}
    assert report == {"nodes": 3, "nodes_with_errors": 1, "nodes_with_only_warnings": 1}
    assert format_fleet_findings(FINDINGS, 3, "csv").splitlines() == [
        "node,code,severity,gpus,message,remedy",
        "a,gpu-missing,error,05:00.0,one is gone,Reseat it.",
        "a,odd-mode,warning,,'=odd\\x1b[2J,Fix it.",
        "b,odd-mode,warning,,'=odd\\x1b[2J,Fix it.",
        ",odd-vbios,warning,,split,Flash it.",
    ]


def test_a_table_of_thousands_stays_short():
    many = [FleetFinding(MISSING._replace(message=f"{n:04}" + "x" * 500), [f"n{n:04}"]) for n in range(2000)]
    lines = format_fleet_findings(many, 2000, "table").splitlines()
    assert len(lines) == 1 + 20 + 1 + 3
    assert lines[20].endswith("05:00.0: 0019" + "x" * 387 + "...")
    assert "n0020, n0021, n0022 +1,977 more  more of the same kind" in lines[21]
    assert [format_names("abc"), format_names("abcd")] == ["a, b, c", "a, b, c +1 more"]
