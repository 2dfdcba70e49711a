"""Parses the binary gpu_metrics table (kgd_pp_interface.h), as far as the health checks use it."""

import struct
from typing import NamedTuple

# The table's size, format revision and content revision.
_HEADER = struct.Struct("<HBB")
# Versions 1.7 and 1.8 are structs, with eight link states at this offset.
_LINK_STATUS = struct.Struct("<264x8H")
# From version 1.9, a count precedes unpadded attributes, each of which is a tag and its values.
_ATTRIBUTE_COUNT = struct.Struct("<4xi")
_TAG = struct.Struct("<Q")
_VALUE_TYPES = "BbHhIiQq"
_LINK_STATUS_ID = 31
# Other values stand for a link that is disabled or unsupported, or for a virtual function.
_LINK_DOWN, _LINK_UP = 0, 1


class XgmiLinks(NamedTuple):
    """A GPU's Infinity Fabric links. A link of an I/O die that the chip lacks counts as down too."""

    up_count: int
    down_count: int


def parse_xgmi_links(table: bytes) -> XgmiLinks | None:
    """Return the link counts in `table`, or None if its version has none or is unknown.

    Raises ValueError if `table` is truncated or malformed.
    """
    try:
        size, format_revision, content_revision = _HEADER.unpack_from(table)
        if format_revision != 1 or content_revision < 7:
            return None
        if content_revision < 9:
            states = _LINK_STATUS.unpack_from(table[:size])
        else:
            states = _find_attribute(table[:size], _LINK_STATUS_ID)
    except (struct.error, IndexError):
        raise ValueError(f"malformed gpu_metrics of {len(table)} bytes") from None
    links = XgmiLinks(states.count(_LINK_UP), states.count(_LINK_DOWN))
    return links if any(links) else None


def _find_attribute(table: bytes, attribute_id: int) -> tuple[int, ...]:
    (attribute_count,), offset = _ATTRIBUTE_COUNT.unpack_from(table), _ATTRIBUTE_COUNT.size
    for _ in range(attribute_count):
        # Bits 0 to 9 are the number of values, 10 to 19 the id, and 20 to 23 the type.
        (tag,) = _TAG.unpack_from(table, offset)
        layout = f"<{tag & 0x3FF}{_VALUE_TYPES[tag >> 20 & 0xF]}"
        if tag >> 10 & 0x3FF == attribute_id:
            return struct.unpack_from(layout, table, offset + _TAG.size)
        offset += _TAG.size + struct.calcsize(layout)
    return ()
