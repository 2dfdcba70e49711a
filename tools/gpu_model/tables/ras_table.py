"""The EEPROM table in which the driver records retired pages (amdgpu_ras_eeprom.h)."""

import struct

RAS_TABLE_HDR_VAL = 0x414D4452
RAS_TABLE_VER_V2_1 = 0x21000
FULL_HEALTH_PERCENT = 100

# struct amdgpu_ras_eeprom_table_header: header, version, first_rec_offset and tbl_size; then checksum.
HEADER = struct.Struct("<4I")
CHECKSUM = struct.Struct("<I")
# struct amdgpu_ras_eeprom_table_ras_info: health_percent.
RAS_INFO = struct.Struct("<xB254x")


def build_empty_ras_table() -> bytes:
    """Build a table without records. Linux 7.3 can't append to one that it formats, until it is reloaded."""
    size = HEADER.size + CHECKSUM.size + RAS_INFO.size
    header = HEADER.pack(RAS_TABLE_HDR_VAL, RAS_TABLE_VER_V2_1, size, size)
    info = RAS_INFO.pack(FULL_HEALTH_PERCENT)
    return header + CHECKSUM.pack(-sum(header + info) % 256) + info
