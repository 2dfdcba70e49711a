"""The binary gpu_metrics table."""

import struct

import pytest
from hypothesis import given, settings, strategies

from gpuinfo.kernel.gpu_metrics import parse_xgmi_links

STATES = (0xFFFF, 1, 1, 0, 1, 1, 1, 1)


def pack_struct(content_revision, size, states=STATES, format_revision=1):
    return struct.pack("<HBB260x8H", size, format_revision, content_revision, *states).ljust(size, b"\xff")


def pack_attributes(*attributes, content_revision=9):
    """Each attribute is its id, its type as a struct code, and its values."""
    body = b"".join(
        struct.pack(
            f"<Q{len(values)}{code}",
            3 << 24 | "BbHhIiQq".index(code) << 20 | key << 10 | len(values),
            *values,
        )
        for key, code, values in attributes
    )
    return struct.pack("<HBBi", 8 + len(body), 1, content_revision, len(attributes)) + body


@pytest.mark.parametrize(
    "table",
    [
        pack_struct(7, 2208),
        pack_struct(8, 3872),
        pack_attributes((0, "B", [1]), (900, "Q", [1, 1, 1]), (31, "H", STATES), (32, "Q", [5])),
        pack_attributes((31, "I", STATES), content_revision=12),
        pack_attributes((31, "H", STATES)).ljust(4096, b"\0"),
    ],
    ids=["1.7", "1.8", "1.9 with unknown attributes", "1.12", "padded copy"],
)
def test_links_are_counted(table):
    assert parse_xgmi_links(table) == (6, 1)


@pytest.mark.parametrize(
    "table",
    [
        pack_struct(5, 360),
        pack_struct(7, 2208, format_revision=2),
        pack_struct(7, 2208, [2] * 8),
        pack_attributes((0, "H", [40])),
        pack_attributes((31, "H", [0xFFFF] * 8)),
    ],
    ids=["1.5", "APU", "virtual function", "no attribute", "no hive"],
)
def test_table_without_link_status_has_no_links(table):
    assert parse_xgmi_links(table) is None


@pytest.mark.parametrize(
    "table", [b"", b"\x01", pack_struct(7, 2208)[:270], pack_attributes((31, "H", STATES))[:-1]]
)
def test_truncated_table_is_refused(table):
    with pytest.raises(ValueError, match="malformed gpu_metrics"):
        parse_xgmi_links(table)


@settings(derandomize=True, max_examples=200)
@given(strategies.binary(max_size=64))
def test_any_bytes_give_counts_or_value_error(body):
    try:
        links = parse_xgmi_links(struct.pack("<HBB", 4 + len(body), 1, 9) + body)
    except ValueError:
        return
    assert links is None or 0 < sum(links) <= len(body)
