"""Whatever an inventory holds, the API server accepts its labels."""

import json
import re

from hypothesis import given, settings, strategies as st

from gpuinfo import Driver, Firmware, Gpu, Inventory, Partition
from gpuinfo.kernel.sysfs import decode_text
from labeller.labels.definitions import get_kind
from labeller.labels.gpu_selection import MODES
from labeller.labels.render import LabelSelection, render_labels
from labeller.state.annotation import MAX_LENGTH, encode_state
from labeller.state.gpu_cache import CachedGpu
from tests.unit.labeller.records import build_state

# Kubernetes' rule for a key's name and for a value, except that these are never empty.
VALID = re.compile(r"[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?")

TEXT = (
    st.binary(max_size=90).map(decode_text)
    | st.text(max_size=90)
    | st.text("aZ9 _.-/()", min_size=40, max_size=90)
)
MAYBE_TEXT = st.none() | TEXT
MAYBE_NUMBER = st.none() | st.integers(0, 2**64) | st.integers()
TEXT_FIELDS = (
    "device_id product_name product series family gfx_target compute_partition memory_partition hive_id"
)
PARTITIONS = st.builds(
    Partition, index=st.just(0), vram_bytes=MAYBE_NUMBER, simd_count=MAYBE_NUMBER, cu_count=MAYBE_NUMBER
)
FIRMWARE = st.builds(Firmware, block=TEXT, version=MAYBE_NUMBER, feature=MAYBE_NUMBER)


def gpus(virtual_functions):
    return st.builds(
        Gpu,
        address=st.uuids().map(str),
        driver=st.sampled_from(["amdgpu", "gim", "vfio-pci", None]),
        integrated=st.none() | st.booleans(),
        iommu_group=MAYBE_NUMBER,
        firmware=st.lists(FIRMWARE, max_size=2),
        partitions=st.lists(PARTITIONS, max_size=2),
        virtual_functions=virtual_functions,
        **dict.fromkeys(TEXT_FIELDS.split(), MAYBE_TEXT),
    )


DRIVERS = st.builds(
    Driver, name=st.sampled_from(["amdgpu", "gim"]), version=MAYBE_TEXT, src_version=MAYBE_TEXT
)
INVENTORIES = st.builds(
    Inventory,
    gpus=st.lists(gpus(st.lists(gpus(st.just(())), max_size=1)), min_size=1, max_size=3),
    drivers=st.lists(DRIVERS, max_size=2),
)


def build_named_gpus(*names):
    boards = [Gpu(address=str(index), driver="amdgpu", product_name=name) for index, name in enumerate(names)]
    return render_labels(Inventory(gpus=boards), LabelSelection(frozenset(["product-name"])))


@settings(max_examples=150)
@given(INVENTORIES, st.sampled_from([None, *MODES]))
def test_every_key_and_value_is_valid_and_of_a_known_kind(inventory, mode):
    found = render_labels(inventory, LabelSelection(mode=mode))
    assert found["amd.com/gpu.present"] == "true"
    for key, value in found.items():
        prefix, name = key.split("/")
        assert prefix in ("amd.com", "beta.amd.com")
        assert VALID.fullmatch(name)
        assert VALID.fullmatch(value)
        assert get_kind(key)


@given(INVENTORIES)
@settings(max_examples=40)
def test_order_of_gpus_does_not_matter(inventory):
    reverse = inventory.model_copy(update={"gpus": inventory.gpus[::-1]})
    assert render_labels(reverse, LabelSelection()) == render_labels(inventory, LabelSelection())


@given(
    st.text("aZ9_.-", min_size=30, max_size=80),
    st.sets(st.text("abc012", min_size=1), min_size=2, max_size=4),
)
def test_names_that_differ_only_at_the_end_never_merge(stem, endings):
    names = [f"A{stem}{ending}" for ending in endings]
    assert list(build_named_gpus(*names).values()) == ["1"] * 2 * len(names)
    assert len({build_named_gpus(name)["amd.com/gpu.product-name"] for name in names}) == len(names)


@given(st.lists(TEXT.map("A{}".format), min_size=1, max_size=5))
def test_counters_add_up_to_the_gpus_whatever_cleaning_merges(names):
    counters = [
        value
        for key, value in build_named_gpus(*names).items()
        if key.startswith("beta.amd.com/gpu.product-name.")
    ]
    assert sum(map(int, counters)) == len(names)


@given(INVENTORIES)
@settings(max_examples=60)
def test_any_inventory_makes_an_annotation_within_the_limit(inventory):
    text = encode_state(build_state(tuple(map(CachedGpu, inventory.gpus * 20)), inventory.drivers))
    assert (text.isascii(), len(text) <= MAX_LENGTH, json.loads(text)["version"]) == (True, True, 1)
