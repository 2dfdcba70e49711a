"""The parsers of the kernel's formats: a value or ValueError, whatever the bytes."""

import contextlib
import inspect
import re

import pytest
from hypothesis import given, strategies as st

from gpuinfo.catalog import names
from gpuinfo.kernel import parsers
from gpuinfo.kernel.sysfs import decode_text

TEXT_PARSERS = [
    function
    for name, function in inspect.getmembers(parsers, inspect.isfunction)
    if not name.startswith("_") and name not in ("extract_field", "format_gfx_target", "find_lowest_index")
]
WORDS = [
    "0x",
    "74a1",
    "1",
    "0",
    "-",
    "\n",
    " ",
    ", ",
    "SPX",
    "NPS",
    "size_in_bytes ",
    "9" * 30,
    "\u0663",
    "\0",
]
ANY_TEXT = st.binary().map(decode_text) | st.lists(st.sampled_from(WORDS)).map("".join)


@pytest.mark.parametrize(
    ("parser", "text", "value"),
    [
        (parsers.parse_pci_id, "0x74A1\n", "74a1"),
        (parsers.parse_pci_revision, "0xC8\n", "c8"),
        (parsers.parse_flag, "0x1\n", True),
        (parsers.parse_flag, "0x0\n", False),
        (parsers.parse_cpu_list, "0-47,96\n", "0-47,96"),
        (parsers.parse_cpu_list, "\n", None),
        (parsers.parse_size, "5\n", 5),
        (parsers.parse_hive_id, "12\n", "12"),
        (parsers.parse_hive_id, "0\n", None),
        (parsers.parse_unique_id, "00000000000000AB\n", "00000000000000ab"),
        (parsers.parse_optional_text, " \n", None),
        (parsers.parse_optional_text, " -\nA b\n", "-\nA b"),
        (parsers.parse_vram_vendor, "hynix\n", "hynix"),
        (parsers.parse_vram_vendor, "unknown\n", None),
        (parsers.parse_board_type, "type : oam\n", "oam"),
        (parsers.parse_board_type, "type : cem\n", "cem"),
        (parsers.parse_board_type, "type : unknown\n", None),
        (parsers.parse_compute_mode, "cpx\n", "CPX"),
        (parsers.parse_compute_mode, "UNKNOWN\n", None),
        (parsers.parse_memory_mode, "nps4\n", "NPS4"),
        (parsers.parse_modes, "nps1, NPS16\n", ("NPS1", "NPS16")),
        (parsers.parse_bank_size, "heap_type 1\nsize_in_bytes 2061\n", 2061),
        (parsers.format_gfx_target, 60000, "gfx600"),
        (parsers.format_gfx_target, 991515, "gfx99ff"),
        (parsers.parse_pci_class, "0x120000\n", "1200"),
        (parsers.parse_pci_class, "0x0C0330\n", "0c03"),
        (parsers.parse_firmware_version, "0x000000b1\n", 177),
        (parsers.parse_numa_node, "-1\n", None),
        (parsers.parse_numa_node, "0\n", 0),
        (parsers.parse_size, "0\n", None),
        (parsers.parse_size, "8573157376", 8573157376),
        (parsers.parse_unique_id, "", None),
        (parsers.parse_modes, "SPX, DPX, QPX, CPX\n", ("SPX", "DPX", "QPX", "CPX")),
        (parsers.parse_modes, "Not supported\n", ()),
        (parsers.parse_memory_mode, "UNKNOWN\n", None),
        (
            parsers.parse_properties,
            "a 1\nnew_key 18446744073709551615\nb x\nc 12",
            {"a": 1, "new_key": 2**64 - 1},
        ),
        (parsers.format_gfx_target, 90010, "gfx90a"),
        (parsers.format_gfx_target, 90012, "gfx90c"),
        (parsers.format_gfx_target, 110003, "gfx1103"),
    ],
)
def test_value(parser, text, value):
    assert parser(text) == value


@pytest.mark.parametrize(
    ("parser", "text", "message"),
    [
        (parsers.parse_pci_id, "0x74", "unexpected content '0x74'"),
        (parsers.parse_pci_id, " \n", "empty value"),
        (parsers.parse_firmware_version, "0x0000", "unexpected content '0x0000'"),
        (parsers.parse_size, "2061416", "truncated value '2061416': no trailing newline"),
        (parsers.parse_size, "-1\n", "unexpected content '-1'"),
        (parsers.parse_integer, "\u0663\n", "unexpected content '\u0663'"),
        pytest.param(parsers.parse_integer, "9" * 5000, f"unexpected content '{'9' * 40}'", id="long"),
        (parsers.parse_hive_id, "1234", "truncated value '1234': no trailing newline"),
        (
            parsers.parse_bank_size,
            "heap_type 1\nsize_in_bytes 2061",
            "truncated value '2061': no trailing newline",
        ),
        (parsers.parse_bank_size, "heap_type 1\n", "no size_in_bytes in 'heap_type 1'"),
        (parsers.parse_compute_mode, "CP", "unexpected content 'CP'"),
        (parsers.parse_required_text, "\ufffd\ufffd\n", "unexpected content '\ufffd\ufffd'"),
        *(
            (parsers.format_gfx_target, n, f"invalid gfx_target_version {n}")
            for n in (904, 50000, 1000000, 91600, 90016)
        ),
    ],
)
def test_malformed_text_raises_value_error(parser, text, message):
    with pytest.raises(ValueError, match=f"^{re.escape(message)}$"):
        parser(text)


def test_lowest_number_with_a_prefix():
    assert parsers.find_lowest_index("card", ["card10", "card9", "card1-DP-1", "rend3"]) == 9
    assert [parsers.find_lowest_index("card", names) for names in (None, ["card"])] == [None, None]


@given(ANY_TEXT)
def test_parsers_return_a_nonempty_value_or_raise_value_error(text):
    for parser in TEXT_PARSERS:
        with contextlib.suppress(ValueError):
            assert parser(text) != ""


@given(st.dictionaries(st.text("abz_", min_size=1), st.integers(0, 2**64 - 1)), st.integers(0))
def test_truncated_properties_contain_no_wrong_value(values, length):
    text = "".join(f"{key} {value}\n" for key, value in values.items())
    assert parsers.parse_properties(text) == values
    assert parsers.parse_properties(text[: length % (len(text) + 1)]).items() <= values.items()


@given(ANY_TEXT)
def test_arbitrary_name_does_not_corrupt_the_next_row(name):
    table = names.parse_table(f"1234, 00, {name}\n744C, C8, Next\n")
    assert table["744c", "c8"] == "Next"
    assert all(table.values())
