"""The labels generation, fp8 and memory-gib."""

import pytest

from gpuinfo import Gpu
from gpuinfo.catalog.chips import COMPILER_TARGETS
from labeller.labels.render import LabelSelection, render_labels
from labeller.labels.targets import get_fp8_encoding, get_generation
from labeller.state.gpu_records import join_record, split_record
from tests.unit.support import A, B, make_host, make_mi300x, make_radeon, read_inventory, read_short_labels
from tools.samples import NAMES, gpu, load_expected_labels

# By the longest prefix of a target: its generation and FP8 encoding.
EXPECTED_BY_PREFIX = {
    "gfx7": ("GCN2", None),
    "gfx8": ("GCN3", None),
    "gfx803": (None, None),  # it takes a device id
    "gfx90": ("GCN5", None),
    "gfx908": ("CDNA1", None),
    "gfx90a": ("CDNA2", None),
    "gfx94": ("CDNA3", "fnuz"),
    "gfx950": ("CDNA4", "ocp"),
    "gfx101": ("RDNA1", None),
    "gfx103": ("RDNA2", None),
    "gfx110": ("RDNA3", None),
    "gfx115": ("RDNA3.5", None),
    "gfx117": ("RDNA4m", "ocp"),
    "gfx120": ("RDNA4", "ocp"),
    "gfx1250": ("CDNA5", "ocp"),
    "gfx1251": (None, "ocp"),
}
RX9070 = {"device": "7550", "revision": "c3", "gc": "12.0.1", "target": 120001}


def read_generation_and_fp8(subject):
    labels = read_short_labels(subject)
    return labels.get("generation"), labels.get("fp8")


@pytest.mark.parametrize("target", sorted(COMPILER_TARGETS))
def test_every_target_in_the_catalog_has_its_generation_and_fp8_encoding(target):
    record = Gpu(address=A, gfx_target=target)
    prefix = max(filter(target.startswith, EXPECTED_BY_PREFIX), key=len)
    assert (get_generation(record), get_fp8_encoding(record)) == EXPECTED_BY_PREFIX[prefix]


@pytest.mark.parametrize("target", [None, "gfx943", "gfx1105", "gfx1202", "gfx1900"])
def test_unknown_target_has_no_generation_or_fp8_encoding(target):
    record = Gpu(address=A, gfx_target=target, family="AI")
    assert (get_generation(record), get_fp8_encoding(record)) == (None, None)


@pytest.mark.parametrize(
    ("generation", "device_ids"),
    [
        ("GCN1", "6798"),
        ("GCN2", "665c 67b0 130f 9830"),
        ("GCN3", "6900 6938 7300 730f 9874 98e4"),
        ("GCN4", "67df 67ef 699f 694c 6fdf"),
    ],
)
def test_generation_before_vega_follows_from_the_device_id(machine, generation, device_ids):
    subjects = (machine(make_host(make_radeon(device=device, driver=""))) for device in device_ids.split())
    assert set(map(read_generation_and_fp8, subjects)) == {(generation, None)}


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (make_radeon(A), make_radeon(B, device="7480", gc="11.0.2", target=110002), ("RDNA3", None)),
        (gpu("mi355x", A), make_radeon(B, **RX9070), (None, "ocp")),
        (gpu("mi355x", A), make_mi300x(B), (None, None)),
        (make_radeon(A, **RX9070), gpu("raphael", B), (None, None)),
        (make_mi300x(A), make_mi300x(B, device="7fff", gc="13.0.0", target=130000), (None, None)),
    ],
    ids=["one generation", "one encoding", "two encodings", "one without FP8", "one unknown"],
)
def test_mixed_node_has_only_the_labels_that_are_true_of_every_gpu(machine, first, second, expected):
    assert read_generation_and_fp8(machine(make_host(first, second))) == expected


@pytest.mark.parametrize(
    ("memory_mib", "expected"), [(196592, "192"), (16895, "16"), (16896, "17"), (256, "0")]
)
def test_memory_gib_is_that_of_the_smallest_device_rounded_as_vram(machine, memory_mib, expected):
    labels = read_short_labels(machine(make_host(gpu("mi355x", A), make_radeon(B, vram_mib=memory_mib))))
    assert (labels["memory-gib"], labels[f"vram.{expected}G"]) == (expected, "1")


@pytest.mark.parametrize("name", NAMES)
def test_labels_follow_from_the_stored_records(machine, name):
    kinds = frozenset({"memory-gib", "generation", "fp8", "mode"})
    inventory = read_inventory(machine(name))
    stored_gpus = tuple(join_record(*split_record(record), record.address) for record in inventory.gpus)
    assert render_labels(inventory.model_copy(update={"gpus": stored_gpus}), LabelSelection(kinds)) == {
        key: value for key, value in load_expected_labels(name).items() if key.partition("/gpu.")[2] in kinds
    }
