import csv
import json
from typing import NamedTuple

import pytest
from hypothesis import given, strategies as st

from gpuinfo import Driver, Firmware, Gpu, Partition, Traits
from labeller.fleet.from_labels import count_labelled_gpus
from labeller.fleet.gpu_node import parse_gpu_node
from labeller.fleet.reports import check, diff, gpus, nodes as nodes_report, summary
from labeller.labels.definitions import INVENTORY_ANNOTATION, OWNED_ANNOTATION
from labeller.labels.plan import DesiredLabels
from labeller.state.annotation import encode_state
from labeller.state.gpu_cache import CachedGpu
from tests.unit.labeller.records import build_fault, build_state

HEALTHY = {"healthy": True, "unhealthy": False, "unknown": None}
ALL_REPORTS = (
    summary.build_report,
    nodes_report.build_report,
    gpus.build_report,
    check.build_report,
    diff.build_report,
)
RECORD = Gpu(
    address="a0",
    product="MI300X",
    device_id="74a1",
    driver="amdgpu",
    gfx_target="gfx942",
    vram_bytes=1024,
    part_number="P1",
    vbios_version="V1",
    compute_partition="DPX",
    memory_partition="NPS1",
    firmware_files=[Firmware(block="mec", version=177), Firmware(block="sos", version=9)],
    partitions=[Partition(index=0), Partition(index=1)],
)
MISSING = build_fault("gpu-missing", "error", ("a1",), "1 of 2; lost serial S1", "Reseat it.")


def build_gpu(number, state="settled", **fields):
    own = {
        "address": f"a{number}",
        "serial_number": f"S{number}",
        "unique_id": f"U{number}",
        "oam_id": number,
    }
    return CachedGpu(RECORD.model_copy(update=own | fields), state)


def build_annotation(**fields):
    drivers = (Driver(name="amdgpu", version="6.12"),)
    return encode_state(
        build_state(
            **{"gpus": (build_gpu(0), build_gpu(1)), "drivers": drivers, "expected_count": 2, "healthy": True}
            | fields
        )
    )


def expand_keys(labels):
    """Short keys stand for amd.com/gpu.KEY, and with a dot in front for the beta one."""
    return {
        key if "/" in key else f"beta.amd.com/gpu{key}" if key[0] == "." else f"amd.com/gpu.{key}": value
        for key, value in labels.items()
    }


class FakeReader(NamedTuple):
    is_ready: bool | None = True
    condition_status: str | None = None

    def has_ready_pod(self, node_name, account):
        return self.is_ready

    def get_condition_status(self, node_name):
        return self.condition_status


def build_node(
    name, text=None, labels=None, annotations=(), managers=(), cluster=None, status="Ready", **fields
):
    text = build_annotation(**fields) if text is None else text
    metadata = {"name": name, "uid": name, "resourceVersion": "1", "managedFields": list(managers)}
    metadata["labels"] = expand_keys({"vram": "192G"} if labels is None else labels)
    metadata["annotations"] = dict(annotations) | ({INVENTORY_ANNOTATION: text} if text else {})
    return parse_gpu_node({"metadata": metadata, "cells": {"Status": status}}, cluster or FakeReader())


def build_go_node(name):
    return build_node(name, "", {"device-id": "74a1", ".device-id.74a1": "2", "driver-version": "6.12"})


def build_unhealthy_node(name):
    return build_node(name, gpus=(build_gpu(0), build_gpu(1, "missing")), healthy=False, findings=(MISSING,))


def build_managed_fields(manager, second, **more):
    fields = {"f:metadata": {"f:labels": {"f:amd.com/gpu.vram": {}}}}
    return {"manager": manager, "time": f"2026-01-01T00:00:0{second}Z", "fieldsV1": fields} | more


NFD = {"nfd.node.kubernetes.io/feature-labels": "cpu.x,amd.com/gpu.healthy"}
OWN_ENTRY = build_managed_fields("amdgpu-labeller", 5)
CONDITION_FIELDS = {"f:status": {"f:conditions": {'k:{"type":"AMDGPUHealthy"}': {"f:status": {}}}}}
OWN_CONDITION = build_managed_fields("amdgpu-labeller", 5, fieldsV1=CONDITION_FIELDS, subresource="status")
OWNS_HEALTH = {OWNED_ANNOTATION: "amd.com/gpu.healthy"}
OBSERVED = DesiredLabels({"amd.com/gpu.vram": "1G"})
IN_POD = {"pod_account": "infra/labeller"}


@pytest.mark.parametrize(
    ("settings", "labeller", "healthy", "codes"),
    [
        ({}, "labelling", True, []),
        ({"healthy": None}, "labelling", None, ["no-verdict"]),
        ({"healthy": False}, "labelling", False, ["unhealthy"]),
        ({"findings": (MISSING,)}, "labelling", False, ["gpu-missing"]),
        ({"findings": (MISSING.copy_with(severity="warning"),)}, "labelling", True, ["gpu-missing"]),
        ({"labels": {"healthy": "false", "fault": "by-hand"}}, "labelling", False, ["by-hand"]),
        ({"labels": {}, "observed": DesiredLabels({"amd.com/gpu.vram": "1G"})}, "observing", True, []),
        ({"labels": {}}, "gone", None, ["labeller-gone"]),
        ({"labels": {}, "gpus": (build_gpu(0, driver=None),)}, "labelling", True, []),
        ({"labels": {}, "gpus": (build_gpu(0, "unsettled"),)}, "labelling", True, []),
        ({"labels": {}, "findings": (MISSING,)}, "labelling", False, ["gpu-missing"]),
        ({"annotations": {OWNED_ANNOTATION: "amd.com/gpu.count"}}, "gone", None, ["labeller-gone"]),
        (
            {"managers": [OWN_ENTRY, build_managed_fields("k8s-node-labeller", 6)]},
            "gone",
            None,
            ["labeller-gone"],
        ),
        (
            {
                "managers": [
                    OWN_ENTRY,
                    build_managed_fields("k8s-node-labeller", 5),
                    build_managed_fields("kubectl", 6),
                ]
            },
            "labelling",
            True,
            [],
        ),
        (
            {"managers": [OWN_ENTRY, build_managed_fields("k8s-node-labeller", 6, fieldsV1={})]},
            "labelling",
            True,
            [],
        ),
        ({"status": "NotReady,SchedulingDisabled"}, "labelling", None, ["node-not-ready"]),
        ({"status": "Ready,SchedulingDisabled"}, "labelling", True, []),
        (
            {"status": "NotReady", "findings": (MISSING,)},
            "labelling",
            False,
            ["gpu-missing", "node-not-ready"],
        ),
        (IN_POD, "labelling", True, []),
        (IN_POD | {"cluster": FakeReader(is_ready=False)}, "gone", None, ["labeller-gone"]),
        (IN_POD | {"cluster": FakeReader(is_ready=None)}, "labelling", True, []),
        (
            IN_POD | {"cluster": FakeReader(is_ready=False), "observed": OBSERVED},
            "gone",
            None,
            ["labeller-gone"],
        ),
        ({"cluster": FakeReader(is_ready=False)}, "labelling", True, []),
        (
            {"text": '{"version":1,"pod_account":"../secrets/a"}'},
            "unreadable",
            None,
            ["unreadable-inventory"],
        ),
        ({"node": "another"}, "labels-only", None, ["labels-only"]),
        (
            {"labels": {"healthy": "true"}, "healthy": False, "findings": (MISSING,)},
            "labelling",
            False,
            ["gpu-missing", "stale-labels"],
        ),
        ({"labels": {"healthy": "false"}, "annotations": OWNS_HEALTH}, "labelling", True, ["stale-labels"]),
        ({"labels": {"healthy": "true"}, "annotations": OWNS_HEALTH}, "labelling", True, []),
        ({"observed": OBSERVED, "managers": [OWN_ENTRY]}, "observing", True, ["stale-labels"]),
        ({"observed": OBSERVED}, "observing", True, []),
        (
            {"observed": DesiredLabels({"beta.amd.com/gpu.vram.1G": "2"}), "managers": [OWN_ENTRY]},
            "observing",
            True,
            ["stale-labels"],
        ),
        ({"text": "", "annotations": NFD}, "feature-file", None, ["no-verdict"]),
        (
            {"managers": [OWN_CONDITION], "cluster": FakeReader(True, "False")},
            "labelling",
            True,
            ["stale-labels"],
        ),
        ({"managers": [OWN_CONDITION], "cluster": FakeReader(True, "True")}, "labelling", True, []),
        (
            {"managers": [OWN_CONDITION], "cluster": FakeReader(True, "False"), "keeps_condition": True},
            "labelling",
            True,
            [],
        ),
        ({"text": ""}, "labels-only", None, ["labels-only"]),
        ({"text": "", "labels": {"healthy": "true"}}, "labels-only", None, ["labels-only"]),
        ({"text": "", "labels": {"healthy": "true"}, "annotations": NFD}, "feature-file", True, []),
        (
            {"text": "", "labels": {"healthy": "false"}, "annotations": NFD},
            "feature-file",
            False,
            ["unhealthy"],
        ),
        (
            {"text": "", "labels": {"feature.node.kubernetes.io/amd-gpu": "true"}},
            "none",
            None,
            ["no-labeller"],
        ),
        ({"text": "{", "labels": {"healthy": "true"}}, "unreadable", None, ["unreadable-inventory"]),
    ],
)
def test_node_is_healthy_only_if_a_running_labeller_reports_it(settings, labeller, healthy, codes):
    found = build_node("n", **settings)
    assert (found.labeller, HEALTHY[found.health], [finding.code for finding in found.findings]) == (
        labeller,
        healthy,
        codes,
    )


@pytest.mark.parametrize("key", ["rack", "amd.com/gpu", "feature.node.kubernetes.io/pci-0300_1002.present"])
def test_node_without_gpu_labels_is_omitted(key):
    assert build_node("n", "", {key: "true"}) is None


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (
            {"device-id": "74a1", ".device-id.74a1": "8", ".device-id.740c": "4", "driver-version": ""}
            | {
                "compute-memory-partition": "spx_nps1",
                ".firmware.SDMA0.fw.24": "8",
                ".firmware.MEC.feat.3": "8",
            }
            | {".firmware.RLC.fw.1": "8", ".firmware.RLC.fw.2": "8"},
            {Traits("MI300X", "74a1", "in-tree", "spx_nps1", None, (("sdma", 24),)): 8},
        ),
        (
            {
                ".device-id.74a1": "2",
                ".device-id.ffff": "1",
                ".firmware.MEC.fw.1": "2",
                "driver-version": "6",
            },
            {Traits("MI300X", "74a1", "6"): 2, Traits("device ffff", "ffff", "6"): 1},
        ),
        (
            {".product-name.AMD_Radeon_RX_7900_XTX": "2", ".product-name.A_Board": "1"},
            {Traits("RX7900XTX"): 2, Traits("A Board"): 1},
        ),
        ({".device-id": "0x74b5", "mode": "pf-passthrough"}, {Traits("MI300X", "74b5", "vfio-pci"): 0}),
        ({"mode": "vf-passthrough", "driver-version": "8"}, {Traits("unknown", None, "gim 8"): 0}),
        ({"product": "X1", "physical-count": "256"}, {Traits("X1"): 256}),
        ({"product": "X1", "physical-count": "257"}, {Traits("X1"): 0}),
        ({"family": "AI", ".family.AI": "4"}, {Traits("unknown"): 4}),
    ],
)
def test_gpus_are_counted_from_labels(labels, expected):
    assert count_labelled_gpus(expand_keys(labels)) == expected


def build_fleet():
    mixed = build_node(
        "mixed", gpus=(build_gpu(0), build_gpu(1, product="610M", device_id="164e", compute_partition=None))
    )
    empty = build_node("empty", gpus=(build_gpu(1, "missing"),), healthy=False, findings=(MISSING,))
    return [build_node("n-02"), mixed, build_go_node("go"), build_unhealthy_node("n-01"), empty]


def test_summary_groups_by_model_mode_and_driver():
    assert summary.build_report(build_fleet(), "table").text.splitlines() == [
        "MODEL   MODE      DRIVER  NODES  GPUS  UNHEALTHY  UNKNOWN",
        "MI300X  dpx_nps1  6.12    4      4     2          0",
        "MI300X  -         6.12    1      2     0          1",
        "610M    -         6.12    1      1     0          0",
        "total                     5      7     2          1",
    ]
    assert summary.build_report(build_fleet(), "csv").text.splitlines()[::3] == [
        "model,mode,driver,nodes,gpus,unhealthy,unknown",
        "610M,,6.12,1,1,0,0",
    ]
    totals = {"nodes": 1, "gpus": 1, "unhealthy": 1, "unknown": 0}
    group = {"model": "MI300X", "mode": "dpx_nps1", "driver": "6.12"}
    assert json.loads(summary.build_report([build_unhealthy_node("n")], "json").text) == totals | {
        "groups": [group | totals]
    }


def test_nodes_lists_unhealthy_nodes_first():
    assert nodes_report.build_report(
        [*build_fleet(), build_node("vague", "")], "table"
    ).text.splitlines() == [
        "NODE   HEALTH     FAULT        GPUS  EXPECTED  MODEL        MODE      DRIVER  LABELLER",
        "empty  unhealthy  gpu-missing  0     2         MI300X       dpx_nps1  6.12    labelling",
        "n-01   unhealthy  gpu-missing  1     2         MI300X       dpx_nps1  6.12    labelling",
        "go     unknown    -            2     -         MI300X       -         6.12    labels-only",
        "vague  unknown    -            -     -         unknown      -         -       labels-only",
        "mixed  healthy    -            2     2         610M,MI300X  dpx_nps1  6.12    labelling",
        "n-02   healthy    -            2     2         MI300X       dpx_nps1  6.12    labelling",
    ]


def test_gpus_lists_every_field_and_unhealthy_gpus_first():
    missing, *rest = json.loads(
        gpus.build_report([build_unhealthy_node("n-01"), build_go_node("go")], "json").text
    )
    assert missing == {
        "node": "n-01",
        "address": "a1",
        "product": "MI300X",
        "serial_number": "S1",
        "health": "unhealthy",
        "findings": ["gpu-missing"],
        "state": "missing",
        "device_id": "74a1",
        "part_number": "P1",
        "unique_id": "U1",
        "oam_id": 1,
        "gfx_target": "gfx942",
        "vram_bytes": 1024,
        "mode": "dpx_nps1",
        "partitions": 2,
        "driver": "6.12",
        "vbios_version": "V1",
        "firmware": {"mec": 177, "sos": 9},
    }
    assert [(row["node"], row["address"], row["product"], row["health"]) for row in rest] == [
        *[("go", None, "MI300X", "unknown")] * 2,
        ("n-01", "a0", "MI300X", "healthy"),
    ]
    assert gpus.build_report([build_node("n")], "csv").text.endswith(",V1,mec=177 sos=9")
    assert gpus.build_report([], "json").text == "[]"


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"findings": (MISSING.copy_with(gpus=()),)}, "unknown"),
        ({"gpus": (build_gpu(0, "held"),)}, "unknown"),
        ({"healthy": None}, "unknown"),
        ({"findings": (MISSING.copy_with(gpus=("a0",), severity="warning"),)}, "healthy"),
        ({"findings": (MISSING.copy_with(gpus=("a0",)),)}, "unhealthy"),
    ],
)
def test_gpu_health_depends_on_its_state_and_findings(settings, expected):
    assert json.loads(gpus.build_report([build_node("n", **settings)], "json").text)[0]["health"] == expected


def test_check_fails_only_on_an_error():
    assert (
        check.build_report(
            [build_node("a"), build_go_node("b"), build_node("c", gpus=(build_gpu(0),))], "table"
        ).exit_status
        == 0
    )
    assert check.build_report([build_node("a"), build_unhealthy_node("b")], "table").exit_status == 1
    assert (
        check.build_report([build_node("a"), build_unhealthy_node("b")], "table", ["gpu-missing"]).exit_status
        == 0
    )


def test_diff_groups_nodes_by_their_changes():
    expected = DesiredLabels(expand_keys({"vram": "192G", "count": "2"}))
    nodes = [build_node(name, observed=expected) for name in ("b", "a")]
    nodes += [
        build_node("same", labels={"vram": "192G", "count": "2"}, observed=expected),
        build_go_node("go"),
        build_node("labelled"),
    ]
    nodes += [
        build_node(
            "odd", labels={"vram": "24G", ".vram.24G": "8", "count": "1", "rack": "7"}, observed=expected
        )
    ]
    report = diff.build_report(nodes, "table")
    assert report.text.splitlines() == [
        "1 node: odd",
        "  change amd.com/gpu.vram=24G -> 192G",
        "  remove beta.amd.com/gpu.vram.24G=8",
        "  keep   amd.com/gpu.count=1, which someone else set; the truth is 2",
        "",
        "2 nodes: a, b",
        "  add    amd.com/gpu.count=2",
        "",
        "1 node: same",
        "  no change",
        "",
        "Observed 4 nodes: 1 would have a label changed or removed.",
    ]
    assert report.note == "Not observed, so not shown: go."
    added = {"action": "add", "label": "amd.com/gpu.count", "old": None, "new": "2"}
    assert json.loads(diff.build_report(nodes[:2], "json").text) == [
        {"nodes": ["a", "b"], "changes": [added]}
    ]
    assert diff.build_report(nodes[:1], "csv").text == "node,action,label,old,new\nb,add,amd.com/gpu.count,,2"


@pytest.mark.parametrize("text", ["", '{"version":1,"abridged":true,"observed":{"labels":{}}}'])
def test_diff_without_observed_labels_prints_a_note(text):
    report = diff.build_report([build_node("n", text)], "table")
    assert (report.text, "--observe" in report.note) == ("", True)


def assert_only_text(nodes):
    for report in ALL_REPORTS:
        for output_format in ("table", "json", "csv"):
            text = report(nodes, output_format).text
            assert all(map(str.isprintable, text.split("\n")))
            if output_format == "json":
                json.loads(text)
            elif output_format == "csv":
                assert not any(
                    cell.startswith(tuple("=+-@")) for row in csv.reader(text.split("\n")) for cell in row
                )
            else:
                assert max(map(len, text.split("\n"))) < 2000


@pytest.mark.parametrize("text", ["\x1b]0;owned\x07\r\n", "=cmd|' /C calc'!A0", "\u202e\x9b\x7f", "x" * 1200])
def test_untrusted_text_is_escaped_and_truncated(text):
    fields = ("address", "product", "serial_number", "vbios_version", "compute_partition", "part_number")
    gpu = build_gpu(0, firmware_files=[Firmware(block=text, version=1)], **dict.fromkeys(fields, text))
    finding = build_fault("gpu-missing", "error", (text,), text, text)
    found = build_node(
        "evil", gpus=(gpu,), findings=(finding,), drivers=(Driver(name="amdgpu", version=text),)
    )
    assert found.labeller == "labelling"
    assert_only_text([found, build_node("a"), build_node("b")])


def list_paths(value, path=()):
    yield path
    children = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    )
    for key, child in children:
        yield from list_paths(child, (*path, key))


FULL_ANNOTATION = build_annotation(
    findings=(MISSING,), observed=DesiredLabels(expand_keys({"vram": "1G"}), zero={"amd.com/gpu.count"})
)
DELETE = object()
ODD_VALUES = [DELETE, None, True, 0, -1, 7, 2**63, 1.5, "", "=\x1b", "\ud800", [], [{}], {}, {"a": "b"}]


@given(st.sampled_from(list(list_paths(json.loads(FULL_ANNOTATION)))[1:]), st.sampled_from(ODD_VALUES))
def test_corrupt_annotation_breaks_no_report(path, value):
    parent = document = json.loads(FULL_ANNOTATION)
    for key in path[:-1]:
        parent = parent[key]
    if value is DELETE:
        del parent[path[-1]]
    else:
        parent[path[-1]] = value
    assert_only_text([build_node("odd", json.dumps(document)), build_node("a")])
