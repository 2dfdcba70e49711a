"""Bit fields and 64-bit values of registers and packets."""

import struct
from collections.abc import Iterable
from typing import Any, NamedTuple

UINT32_MAX = 0xFFFF_FFFF
DWORD_SIZE = 4


class BitField(NamedTuple):
    """`width` bits that start at bit `shift`."""

    shift: int
    width: int

    def decode(self, word: int) -> int:
        return (word >> self.shift) & ((1 << self.width) - 1)

    def encode(self, value: int) -> int:
        if value >> self.width:
            raise ValueError(f"value {value:#x} does not fit in {self.width} bits")
        return value << self.shift


def pack_fields(size: int, fields: Iterable[tuple[Any, ...]]) -> bytearray:
    """Return `size` bytes that are 0 except for `fields`: each an offset, a `struct` format and values."""
    data = bytearray(size)
    for offset, layout, *values in fields:
        struct.pack_into(layout, data, offset, *values)
    return data


def join_dwords(low: int, high: int) -> int:
    return low | high << 32
