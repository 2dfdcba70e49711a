"""Product names, short models and libdrm's table."""

import errno

import pytest

import gpuinfo
from gpuinfo import GpuinfoError
from gpuinfo.catalog import identity, names, products
from gpuinfo.catalog.chips import Chip
from gpuinfo.testing import gpu
from tests.unit.support import (
    GUEST,
    A,
    inject_errno,
    intercept_sysfs,
    make_host,
    make_mi300x,
    make_radeon,
    read_inventory,
)

ROWS = "# A comment, with, commas\n\n1.0.0\n744C,\tC8,\tAMD Radeon RX 7900 XTX\n74A1,\t00,\tFrom the table\n"


@pytest.fixture
def write_table(tmp_path):
    def write(content):
        path = tmp_path / "amdgpu.ids"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


def test_name_is_the_boards_then_the_tables_then_built_in_then_generic(machine, write_table):
    def read_name(entry, rows):
        return read_inventory(machine(make_host(entry)), amdgpu_ids=write_table(rows)).gpus[0].product_name

    assert read_name(make_mi300x(), ROWS) == "AMD Instinct MI300X OAM"
    assert read_name(make_mi300x(board_name=""), ROWS) == "From the table"
    assert read_name(make_mi300x(board_name=""), "744C, C8, Another") == "AMD Instinct MI300X"
    assert read_name(make_radeon(revision="ff"), ROWS) == "AMD Radeon Graphics"


@pytest.mark.parametrize("content", [False, "", "\n", "   \n"])
def test_virtual_function_with_no_name_file_or_a_blank_one_is_named_by_its_id(machine, content):
    inventory = read_inventory(machine(make_host(make_mi300x(**GUEST, files={"product_name": content}))))
    assert (inventory.gpus[0].product_name, inventory.problems) == ("AMD Instinct MI300X VF", ())


@pytest.mark.parametrize("rows", [None, "67DF, E7, AMD Radeon RX 580 Series", "744C, C8, AMD Radeon RX 7900"])
def test_current_card_is_named_whatever_table_is_installed(machine, write_table, tmp_path, monkeypatch, rows):
    monkeypatch.setattr(names, "INSTALLED_TABLE", write_table(rows) if rows else tmp_path / "missing")
    (actual,) = gpuinfo.discover(machine(make_host(make_radeon())).root).gpus
    assert (actual.product_name, actual.product, actual.series) == (
        "AMD Radeon RX 7900 XTX",
        "RX7900XTX",
        "Radeon",
    )


def test_installed_table_names_what_the_catalog_lacks(machine, write_table, monkeypatch):
    monkeypatch.setattr(names, "INSTALLED_TABLE", write_table("67DF, E7, AMD Radeon RX 580 Series"))
    (actual,) = gpuinfo.discover(machine(make_host(make_radeon(device="67df", revision="e7"))).root).gpus
    assert (actual.product_name, actual.product) == ("AMD Radeon RX 580 Series", "RX580")


def test_wrong_row_in_a_given_table_does_not_change_the_product(machine, write_table):
    strix = machine(
        make_host(gpu("raphael", A, device="150e", revision="c4", gc="11.5.0", cus=12, target=110500))
    )
    assert (
        read_inventory(strix, amdgpu_ids=write_table("150E, C4, AMD Radeon 890M Graphics")).gpus[0].product
        == "880M"
    )


@pytest.mark.parametrize(
    ("device", "product"), [("73ab", "W6800X"), ("73a2", "W6900X"), ("7461", "V710"), ("73a1", "V620")]
)
def test_single_model_id_is_named_at_any_revision_unless_a_table_has_a_row(device, product):
    assert identity.identify_model(device, "7e", Chip()).product == product
    assert identity.identify_model(device, "7e", Chip(), table_name="AMD Radeon Pro W1").product == "W1"


def test_each_id_of_one_model_has_one_name():
    assert all(map(names.get_sole_model_name, products.SOLE_MODEL_IDS.split()))


@pytest.mark.parametrize(
    ("state", "expected"),
    [
        ({"device": "75a2"}, "oam"),
        ({"device": "75ab"}, "oam"),
        ({"device": "75ab", "board_info": "cem"}, "cem"),
        ({"device": "75ab", "board_info": "unknown"}, None),
        ({"device": "75ab", "board_info": ""}, None),
        ({"device": "75bb"}, None),
        ({"device": "74a1", "board_info": "cem"}, "oam"),
    ],
)
def test_driver_gives_the_board_type_that_the_catalog_lacks_but_not_in_a_reset(machine, state, expected):
    subject = machine(make_host(make_mi300x(board_name="", **state)))
    assert read_inventory(subject).gpus[0].board_type == expected
    with (
        inject_errno("unique_id", errno.EPERM),
        intercept_sysfs("board_info", lambda _: pytest.fail("it was read")),
    ):
        assert read_inventory(subject).gpus[0].board_type == identity.get_board_type(
            state["device"], Chip(), None
        )


def test_id_that_several_products_share_has_no_name_without_its_revision():
    assert [names.get_built_in_name(device, None) for device in ("66a1", "744c", None)] == [None] * 3


@pytest.mark.parametrize(
    "content",
    [
        "744C,\tC8,\tRX 7900\n",
        "744c , c8 ,  RX 7900  ",
        "\ufeff744C,C8,RX 7900\r\n",
        "1.0.0\r744C,C8,RX 7900\r",
        "744C,C8,RX 7900,\n",
        "744C,C8,RX 7900,checked\n",
        "744C,C8,RX 7900\0\0\n",
        "744C,C8,RX 7900\n744C,C8,a later row\n",
        "#744C,C8,commented out\n744C,C8,\n744C,C8,,\n744C,C8,RX 7900\n",
        b"# caf\xe9\n744C,C8,RX 7900\n",
    ],
)
def test_table_is_read_as_libdrm_reads_it(write_table, content):
    assert names.load_table(write_table(content)) == {("744c", "c8"): "RX 7900"}


def test_table_numbers_need_no_leading_zero(write_table):
    assert names.load_table(write_table("BF,1,Short")) == {("00bf", "01"): "Short"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "has no"),
        ("744C;C8;RX", "has no"),
        (ROWS.encode("utf-16"), "UTF-8"),
        (ROWS * 20000, "over 1 MiB"),
    ],
    ids=["empty", "semicolons", "utf-16", "huge"],
)
def test_invalid_name_table_is_rejected(write_table, content, cause):
    with pytest.raises(GpuinfoError, match=cause):
        names.load_table(write_table(content))


@pytest.mark.parametrize(
    ("name", "product", "series"),
    [
        ("AMD Radeon RX 7900 XTX", "RX7900XTX", "Radeon"),
        ("AMD Radeon (TM) RX 480 Graphics", "RX480", "Radeon"),
        ("AMD Radeon RX 580 Series", "RX580", "Radeon"),
        ("AMD Radeon 780M Graphics", "780M", "Radeon"),
        ("AMD Radeon VII", "VII", "Radeon"),
        ("AMD Radeon PRO W7900 Dual Slot", "W7900", "Radeon_PRO"),
        ("AMD Radeon Pro V620 MxGPU", "V620", "Radeon_PRO"),
        ("AMD Radeon AI PRO R9700", "R9700", "Radeon_PRO"),
        ("AMD INSTINCT MI450 (MCM) OAM", "MI450", "Instinct"),
        ("AMD Radeon HD 7900 Series", None, "Radeon"),
        ("AMD Radeon RX 550 / 550 Series", None, "Radeon"),
        ("AMD Instinct MI450X / MI450", None, "Instinct"),
        ("AMD Instinct MI308X HF VF", "MI308XHF", "Instinct"),
        ("AMD Radeon Instinct MI25x2 MxGPU", "MI25x2", "Instinct"),
        ("AMD Radeon RX 580 2048SP", "RX5802048SP", "Radeon"),
        ("AMD Radeon RX Vega M GH Graphics", "RXVegaMGH", "Radeon"),
        ("AMD Radeon RX Vega 8 Graphics WS", "RXVega8", "Radeon"),
        ("AMD Radeon Vega Frontier Edition", "VegaFrontier", "Radeon"),
        ("AMD Radeon PRO VII", "ProVII", "Radeon_PRO"),
        ("AMD Radeon Pro Duo", "ProDuo", "Radeon_PRO"),
        ("AMD Radeon Pro WX 3200 Series", "WX3200", "Radeon_PRO"),
        ("AMD Radeon R7 M265 Series", "R7M265", "Radeon"),
        ("AMD Radeon 550X Series", "550X", "Radeon"),
        ("AMD Radeon R7 200 Series", None, "Radeon"),
        ("AMD Radeon R9 390 Series", None, "Radeon"),
        ("AMD Ryzen Embedded V1605B with Radeon Vega Gfx", "V1605B", "Radeon"),
        ("AMD Custom GPU 0405", "CustomGPU0405", None),
        ("AMD Radeon FirePro W9100", "W9100", None),
        ("AMD FirePro S9300 x2", "S9300x2", None),
    ],
)
def test_short_model_and_series(name, product, series):
    actual = identity.identify_model("7fff", "00", Chip(), table_name=name)
    assert actual == (name, product, series)


@pytest.mark.parametrize(
    ("board_name", "cu_count", "product"),
    [
        ("AMD INSTINCT MI250 (MCM) OAM AC MBA", None, "MI250"),
        ("AMD Instinct MI250X", None, "MI250X"),
        ("AMD INSTINCT MI200 (MCM) OAM", 110, "MI250X"),
        (None, 104, "MI250"),
        (None, 108, None),
        (None, None, None),
    ],
)
def test_models_that_share_an_id_are_distinguished_by_board_name_or_cu_count(board_name, cu_count, product):
    actual = identity.identify_model("740c", "01", Chip(), board_name=board_name, cu_count=cu_count)
    assert actual.product == product
