"""What a GPU is, from its ids and names alone."""

import pytest

from gpuinfo.catalog import identity
from gpuinfo.catalog.chips import Chip


def test_table_key_covers_single_ids_and_whole_ranges():
    ids = [None, "65ff", "6600", "6631", "6632", "6fde", "6fdf"]
    assert [device_id for device_id in ids if identity.has_id("6600-6631 6fdf", device_id)] == [
        "6600",
        "6631",
        "6fdf",
    ]


def test_virtual_function_is_known_by_its_id_or_its_parent():
    assert [identity.is_virtual(device_id) for device_id in ("74b5", "74a1", None)] == [True, False, False]
    assert identity.is_virtual("74a1", has_parent=True)


@pytest.mark.parametrize(
    ("device", "gc_version", "target"),
    [
        ("738c", "11.0.0", "gfx908"),
        ("744c", "11.0.2", "gfx1102"),
        ("744c", None, "gfx1100"),
        (None, None, None),
    ],
)
def test_chip_lookup_order_is_driver_id_then_gc_version_then_device_id(device, gc_version, target):
    assert identity.identify_chip(device, gc_version).gfx_target == target


@pytest.mark.parametrize(
    ("kfd_target", "catalog_target", "target"),
    [("gfx941", "gfx942", "gfx941"), ("gfx943", "gfx942", "gfx942"), ("gfx1900", None, "gfx1900")],
)
def test_kfd_target_is_overridden_only_if_invalid_for_a_cataloged_chip(kfd_target, catalog_target, target):
    assert identity.select_gfx_target(kfd_target, catalog_target) == target


GENERIC = identity.GENERIC_NAME


@pytest.mark.parametrize(
    ("ids", "given", "expected"),
    [
        (("744c", "c8"), {}, ("AMD Radeon RX 7900 XTX", "RX7900XTX", "Radeon")),
        (("74a1", "00"), {"table_name": "MI1000"}, ("MI1000", "MI300X", "Instinct")),
        (("7fff", "00"), {"board_name": "MI450", "table_name": "MI400"}, ("MI450", "MI400", "Instinct")),
        (("7fff", "00"), {"board_name": "MI450", "table_name": "?"}, ("MI450", "MI450", "Instinct")),
        (("7fff", "00"), {}, (GENERIC, None, None)),
        (("7fff", None), {}, (None, None, None)),
        ((None, "00"), {}, (None, None, None)),
        (("7551", "ff"), {}, (GENERIC, None, "Radeon_PRO")),
        (("7480", "ff"), {}, (GENERIC, None, None)),
    ],
)
def test_names(ids, given, expected):
    assert identity.identify_model(*ids, Chip(), **given) == expected


@pytest.mark.parametrize(
    ("chip", "series"),
    [
        (Chip(gfx_target="gfx942", integrated=True), "Instinct"),
        (Chip(gfx_target="gfx1100"), "Radeon"),
        (Chip(integrated=True), "Radeon"),
        (Chip(gfx_target="gfx906"), None),
    ],
)
def test_series_that_a_chip_implies(chip, series):
    assert identity.identify_model("163f", "00", chip).series == series


CARD = Chip("NV", "gfx1030", False)


@pytest.mark.parametrize(
    ("device", "chip", "name", "expected"),
    [
        ("7fff", CARD, "AMD MI450 OAM", "oam"),
        ("7fff", CARD, "FOAM", "cem"),
        ("74a1", Chip(), None, "oam"),
        ("73ae", CARD, None, None),
        (None, CARD, None, "cem"),
        ("7fff", CARD._replace(family=None), None, None),
        ("7fff", CARD._replace(integrated=None), None, None),
        ("7fff", CARD._replace(gfx_target="gfx950"), None, None),
    ],
)
def test_board_type(device, chip, name, expected):
    assert identity.get_board_type(device, chip, name) == expected
