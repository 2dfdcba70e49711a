"""The inventory annotation: a stored format, with limits, read from text that can't be trusted."""

import json

import pytest

import gpuinfo
from gpuinfo import Driver, Firmware, Inventory, Partition
from labeller.labels.gpu_selection import HealthLabels
from labeller.labels.plan import DesiredLabels
from labeller.labels.render import LabelSelection, render_labels
from labeller.state.annotation import MAX_LENGTH, UnreadableAnnotationError, decode_state, encode_state
from labeller.state.faults import PendingFault
from labeller.state.gpu_cache import CachedGpu
from labeller.state.stored_labels import flatten_labels
from tests.unit.labeller.records import build_bound_gpu, build_fault, build_state, build_unbound_gpu
from tools.samples import FIXTURES, NAMES

# Never regenerate it: it is what Nodes hold.
VERSION_1 = (FIXTURES / "stored" / "annotation-v1.json").read_text()
BOARD = {
    "revision": "00",
    "product_name": "AMD Instinct MI300X OAM",
    "series": "Instinct",
    "family": "AI",
    "vram_bytes": 192 << 30,
    "part_number": "102-G30211-0C",
    "vbios_version": "113-M3000100-102",
    "available_compute_partitions": ["SPX", "CPX"],
    "available_memory_partitions": ["NPS1", "NPS4"],
    "firmware_files": [Firmware(block="sos", version=1540096)],
    "hive_id": "7001",
}
ESTIMATED = Partition(
    index=0, vram_bytes=24 << 30, vram_estimated=True, simd_count=152, cu_count=38, usable=False
)
FUNCTIONS = [
    build_unbound_gpu(f"0000:47:00.0/{index}", device_id="74b5", driver="vfio-pci", iommu_group=group)
    for index, group in enumerate([0, 0, None])
]
FIELDS = dict(  # noqa: C408
    gpus=(
        CachedGpu(build_bound_gpu("0000:05:00.0", 8, oam_id=0, **BOARD)),
        CachedGpu(
            build_bound_gpu("0000:27:00.0", partitions=[ESTIMATED], unreadable=["hive_id"], **BOARD),
            "held",
            1800000000.5,
        ),
        CachedGpu(build_unbound_gpu("0000:47:00.0", driver="gim", virtual_functions=FUNCTIONS)),
        CachedGpu(build_bound_gpu("0000:65:00.0", 8, **BOARD), "missing"),
    ),
    drivers=(Driver(name="amdgpu", version="6.12.12", src_version="AB12"), Driver(name="gim")),
    inherited={"beta.amd.com/gpu.firmware.MEC.feat.49": "2"},
    expected_count=4,
    own_count=0,
    node="gpu-17",
    healthy=False,
    findings=(
        build_fault("gpu-missing", "error", ("0000:65:00.0",), "3 of 4", "Look.", 1700000000),
        build_fault("kfd-closed", "warning", (), "", "", None, 1800000001),
    ),
    pending=(PendingFault("gpu-busy", "0000:27:00.0", 1800000000.5), PendingFault("no-kfd", None, 5)),
    observed=DesiredLabels(
        {"amd.com/gpu.vram": "24G"}, frozenset(["family"]), frozenset(["amd.com/gpu.count"])
    ),
)
EVERYTHING = build_state(**FIELDS)


def build_state_from(inventory, **fields):
    return build_state(tuple(map(CachedGpu, inventory.gpus)), inventory.drivers, **fields)


def test_version_1_opens_whole_and_is_what_is_written():
    assert decode_state(VERSION_1) == EVERYTHING
    assert json.loads(encode_state(EVERYTHING)) == json.loads(VERSION_1)


def test_unknown_keys_are_ignored():
    assert decode_state(VERSION_1.replace('"address"', '"colour": "red", "address"')) == EVERYTHING


def test_node_without_gpus_has_no_annotation():
    assert (encode_state(build_state()), encode_state(build_state(expected_count=8))) == (
        "",
        '{"version":1,"expected_count":8}',
    )
    assert decode_state('{"version":1}') == build_state()


@pytest.mark.parametrize("name", NAMES)
def test_cached_records_give_the_same_labels_and_annotation(machine, name):
    inventory = gpuinfo.discover(machine(name).root)
    state = decode_state(text := encode_state(build_state_from(inventory, expected_count=1)))
    cached_inventory = Inventory(gpus=[gpu.record for gpu in state.unpack_gpus()], drivers=state.drivers)
    assert (render_labels(cached_inventory, LabelSelection()), encode_state(state)) == (
        render_labels(inventory, LabelSelection()),
        text,
    )


@pytest.mark.parametrize("modes", ["SPX", "CPX", "SPX DPX QPX CPX"])
@pytest.mark.parametrize("observing", [False, True])
def test_eight_identical_gpus_take_at_most_4_kb(machine, modes, observing):
    hardware = machine("mi300x")
    for index, gpu in enumerate(hardware.gpus):
        gpu["compute"] = modes.split()[index % len(modes.split())]
    hardware.sync()
    inventory = gpuinfo.discover(hardware.root)
    closed = [
        build_fault(
            "render-node-closed", "warning", tuple(gpu.address for gpu in inventory.gpus), "m" * 96, "r" * 99
        )
    ]
    labels = render_labels(inventory, LabelSelection(), HealthLabels(True, None, 8))
    text = encode_state(
        build_state_from(
            inventory, findings=tuple(closed), observed=DesiredLabels(labels) if observing else None
        )
    )
    assert len(text) <= 4000 or (observing and " " in modes and len(text) < 4700)
    assert {gpu for finding in decode_state(text).findings for gpu in finding.gpus} == {
        gpu.address for gpu in inventory.gpus
    }
    assert "abridged" not in text


def test_findings_whose_text_differs_stay_apart():
    faults = tuple(build_fault("link-narrow", "error", (gpu,), gpu * 1500) for gpu in "abcd")
    assert decode_state(encode_state(build_state(expected_count=1, findings=faults))).findings == faults


def test_excess_findings_are_abridged_to_their_codes():
    faults = tuple(build_fault("bad-file", "warning", ("a",), str(index)) for index in range(1000))
    state = decode_state(encode_state(build_state(expected_count=1, findings=faults)))
    assert (state.findings, state.abridged) == ((build_fault("bad-file", "warning"),), True)


def test_unknown_code_or_severity_leaves_the_rest_readable():
    state = decode_state(VERSION_1.replace("kfd-closed", "new-code").replace('"warning"', '"notice"'))
    assert (state.findings[1].code, state.findings[1].severity) == ("new-code", "warning")
    assert state.copy_with(findings=EVERYTHING.findings) == EVERYTHING


HUGE = "x" * MAX_LENGTH
STEPS = ["firmware_files", "serial_number", "message", "pending", "models", "vram"]


@pytest.mark.parametrize(
    ("step", "change"),
    [
        (0, {"findings": (EVERYTHING.findings[0].copy_with(remedy=HUGE),)}),
        (1, {"gpus": (CachedGpu(build_bound_gpu("a", **BOARD | {"vbios_version": HUGE})),)}),
        (2, {"findings": (EVERYTHING.findings[0].copy_with(gpus=(HUGE,)),)}),
        (3, {"inherited": {"amd.com/gpu.family": HUGE}}),
        (4, {"drivers": (Driver(name=HUGE),)}),
        (5, {"observed": DesiredLabels({"amd.com/gpu.vram": HUGE})}),
    ],
)
def test_abridging_drops_details_first_and_never_the_fault(step, change):
    text = encode_state(build_state(**FIELDS | change))
    assert [key for key in STEPS if f'"{key}"' in text] == STEPS[step + 1 :]
    state = decode_state(text)
    assert (state.first_error.code, state.expected_count, json.loads(text)["abridged"]) == (
        "gpu-missing",
        4,
        True,
    )
    assert state.observed is not None


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ('{"version":2,"gpus":5}', "from a newer labeller"),
        (VERSION_1.ljust(MAX_LENGTH + 1), "longer than 16,000 characters"),
        *(
            (text, "damaged")
            for text in (
                "",
                "[]",
                "{}",
                "[" * 9000,
                '{"version":0}',
                '{"version":1,"expected_count":4097}',
                '{"version":"2"}',
                '{"version":1,"expected_count":"8"}',
                '{"version":1,"gpus":[{"address":"a","model":0,"layout":0}]}',
                VERSION_1[:-20],
                VERSION_1.replace('"model": 1', '"model": 2'),
                VERSION_1.replace('"layout": 2', '"layout": 3'),
                VERSION_1.replace('"count": 8', '"count": 1000000'),
                VERSION_1.replace("1800000000.5", "NaN"),
                VERSION_1.replace("gpu-missing", "\\u001b[2J"),
            )
        ),
    ],
    ids=range(17),
)
def test_unreadable_annotation_names_the_cause(text, reason):
    with pytest.raises(UnreadableAnnotationError, match=f"^{reason}$"):
        decode_state(text)


def test_annotation_at_the_length_limit_is_read():
    assert decode_state(VERSION_1.ljust(MAX_LENGTH)) == EVERYTHING


def test_only_valid_labels_of_known_kinds_are_decoded():
    labels = {"amd.com/gpu.": {"vram": "1G", "rack": "r7", "family": "a b", "vram.a b": "1"}}
    state = decode_state(
        json.dumps({"version": 1, "inherited": labels, "observed": {"labels": labels, "zero": ["zone"]}})
    )
    assert (flatten_labels(state.inherited), state.observed.to_desired()) == (
        {"amd.com/gpu.vram": "1G"},
        DesiredLabels({"amd.com/gpu.vram": "1G"}),
    )


def test_device_count_above_the_limit_is_refused():
    layout = {"partitions": [{"count": 60}], "virtual_functions": [{"count": 4}]}

    def text(gpus):
        return json.dumps(
            {
                "version": 1,
                "gpus": [{"address": "a", "model": 0, "layout": 0}] * gpus,
                "models": [{}],
                "layouts": [layout],
            }
        )

    assert len(decode_state(text(64)).gpus) == 64
    with pytest.raises(UnreadableAnnotationError, match=r"^of more than 4,096 devices$"):
        decode_state(text(65))
