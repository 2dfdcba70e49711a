"""A minimal ATOM VBIOS image (atomfirmware.h and atom.h)."""

import struct

from tools.gpu_model.chips import Chip
from tools.gpu_model.tables.pf2vf import SHARED_REGION_SIZE_KIB

IMAGE_SIZE = 0x1000
IMAGE_SIZE_UNIT = 512

# Offsets that the format defines.
OFFSET_TO_GET_ATOMBIOS_NUMBER_OF_STRINGS = 0x2F
ATOM_ATI_MAGIC_PTR = 0x30
ATOM_ROM_TABLE_PTR = 0x48
OFFSET_TO_VBIOS_DATE = 0x50
OFFSET_TO_GET_ATOMBIOS_STRING_START = 0x6E

# Offsets that the model chooses.
STRINGS = 0x100
VERSION_STRING = 0x140
ROM_HEADER = 0x200
MASTER_COMMAND_TABLE = 0x300
MASTER_DATA_TABLE = 0x400
FIRMWARE_INFO = 0x500
ASIC_INIT = 0x600
UMC_INFO = 0x700
VRAM_USAGE = 0x800

# The entry counts of the master tables, and the indexes of the entries that the driver requires.
COMMAND_TABLE_COUNT = 81
ASIC_INIT_INDEX = 0
DATA_TABLE_COUNT = 35
FIRMWARE_INFO_INDEX = 4
VRAM_USAGE_INDEX = 11
UMC_INFO_INDEX = 24

ATOM_BIOS_MAGIC = 0xAA55
ATOM_OP_EOT = 91
ATOM_DGPU_VRAM_TYPE_HBM3 = 0x80
ATOM_VRAM_BLOCK_SRIOV_MSG_SHARE_RESERVATION = 2 << 30
FIRMWARE_REVISION = 1
BOOT_SCLK_10_KHZ = 50000
BOOT_MCLK_10_KHZ = 90000
CHANNEL_COUNT = 128
CHANNEL_WIDTH_LOG2 = 6

# struct atom_common_table_header: structuresize, format_revision and content_revision.
TABLE_HEADER = struct.Struct("<HBB")
# The tables below are given without that header.
# struct atom_rom_header_v2_2: atom_bios_string, masterhwfunction_offset and masterdatatable_offset.
ROM_HEADER_V2_2 = struct.Struct("<4s22xHH6x")
# struct atom_firmware_info_v3_4: firmware_revision, the boot clocks and bios_scratch_reg_startaddr.
FIRMWARE_INFO_V3_4 = struct.Struct("<III8xI80x")
# struct atom_umc_info_v4_0: vram_type, channel_num and channel_width.
UMC_INFO_V4_0 = struct.Struct("<22xB37xBB18x")
# struct vram_usagebyfirmware_v2_1: start_address_in_kb with its flags, and used_by_firmware_in_kb.
VRAM_USAGE_V2_1 = struct.Struct("<IH2x")
# A command table with no workspace or parameters: one opcode.
COMMAND_TABLE = struct.Struct("<2xB")


def _build_table(revision: tuple[int, int], body: bytes) -> bytes:
    return TABLE_HEADER.pack(TABLE_HEADER.size + len(body), *revision) + body


def _build_master_table(entry_count: int, offsets_by_index: dict[int, int]) -> bytes:
    offsets = (offsets_by_index.get(index, 0) for index in range(entry_count))
    return _build_table((2, 1), struct.pack(f"<{entry_count}H", *offsets))


def build_vbios(chip: Chip, bios_scratch_address: int) -> bytes:
    """Build the image. `bios_scratch_address` is the address of the register BIOS_SCRATCH_0."""
    data_tables = {FIRMWARE_INFO_INDEX: FIRMWARE_INFO, UMC_INFO_INDEX: UMC_INFO}
    if chip.is_virtual_function:
        data_tables[VRAM_USAGE_INDEX] = VRAM_USAGE
    vram_usage = (ATOM_VRAM_BLOCK_SRIOV_MSG_SHARE_RESERVATION, SHARED_REGION_SIZE_KIB)
    firmware_info = (FIRMWARE_REVISION, BOOT_SCLK_10_KHZ, BOOT_MCLK_10_KHZ, bios_scratch_address)
    umc_info = (ATOM_DGPU_VRAM_TYPE_HBM3, CHANNEL_COUNT, CHANNEL_WIDTH_LOG2)
    parts = {
        0: struct.pack("<HB", ATOM_BIOS_MAGIC, IMAGE_SIZE // IMAGE_SIZE_UNIT),
        OFFSET_TO_GET_ATOMBIOS_NUMBER_OF_STRINGS: bytes([1]),
        ATOM_ATI_MAGIC_PTR: b" 761295520",
        ATOM_ROM_TABLE_PTR: struct.pack("<H", ROM_HEADER),
        OFFSET_TO_VBIOS_DATE: b"01/01/25 00:00",
        OFFSET_TO_GET_ATOMBIOS_STRING_START: struct.pack("<H", STRINGS),
        STRINGS: f"113-MODEL-001\0\r\n{chip.name} model\0".encode(),
        VERSION_STRING: b"ATOMBIOSBK-AMD VER022.040.003.043.000001\0",
        ROM_HEADER: _build_table(
            (2, 2), ROM_HEADER_V2_2.pack(b"ATOM", MASTER_COMMAND_TABLE, MASTER_DATA_TABLE)
        ),
        MASTER_COMMAND_TABLE: _build_master_table(COMMAND_TABLE_COUNT, {ASIC_INIT_INDEX: ASIC_INIT}),
        MASTER_DATA_TABLE: _build_master_table(DATA_TABLE_COUNT, data_tables),
        FIRMWARE_INFO: _build_table((3, 4), FIRMWARE_INFO_V3_4.pack(*firmware_info)),
        ASIC_INIT: _build_table((2, 1), COMMAND_TABLE.pack(ATOM_OP_EOT)),
        UMC_INFO: _build_table((4, 0), UMC_INFO_V4_0.pack(*umc_info)),
        VRAM_USAGE: _build_table((2, 1), VRAM_USAGE_V2_1.pack(*vram_usage)),
    }
    image = bytearray(IMAGE_SIZE)
    for offset, data in parts.items():
        image[offset : offset + len(data)] = data
    return bytes(image)
