"""The board's IPMI FRU data, which the driver shows as product_name, serial_number and so on."""

import struct

from tools.gpu_model.state import Board

MANUFACTURER = "AMD"
PRODUCT_VERSION = "01"
ASSET_TAG = "none"
FRU_ID = "113-AMDG302110B14"

FORMAT_VERSION = 1
LANGUAGE_ENGLISH = 0
TYPE_ASCII = 0xC0
END_OF_FIELDS = b"\xc1"
# Offsets and lengths are in blocks of this many bytes.
BLOCK_SIZE = 8
CHECKSUM_SIZE = 1
# Without their checksums: format version and product area offset; format version, length and language.
COMMON_HEADER = struct.Struct("B3xB2x")
PRODUCT_AREA_HEADER = struct.Struct("BBB")


def _append_checksum(data: bytes) -> bytes:
    return data + bytes([-sum(data) % 256])


def build_fru(board: Board) -> bytes:
    """Build a common header, and the product info area in the block after it."""
    chip = board.chip
    texts = (MANUFACTURER, chip.product_name, chip.part_number, PRODUCT_VERSION, board.serial_number)
    fields = b"".join(bytes([TYPE_ASCII | len(text)]) + text.encode() for text in (*texts, ASSET_TAG, FRU_ID))
    fields += END_OF_FIELDS
    block_count = (PRODUCT_AREA_HEADER.size + len(fields) + CHECKSUM_SIZE + BLOCK_SIZE - 1) // BLOCK_SIZE
    area = PRODUCT_AREA_HEADER.pack(FORMAT_VERSION, block_count, LANGUAGE_ENGLISH) + fields
    area = area.ljust(block_count * BLOCK_SIZE - CHECKSUM_SIZE, b"\0")
    return _append_checksum(COMMON_HEADER.pack(FORMAT_VERSION, 1)) + _append_checksum(area)
