"""The IP discovery binary (discovery.h), which lists a chip's blocks, shader geometry and memory ranges."""

import struct

from tools.gpu_model.chips import AID_COUNT, Chip, HardwareId
from tools.gpu_model.registers import SEGMENT_BASES
from tools.gpu_model.state import Board

# The distance of the binary from the end of VRAM.
DISCOVERY_TMR_OFFSET = 64 << 10

BINARY_SIGNATURE = 0x28211407
DISCOVERY_TABLE_SIGNATURE = 0x53445049
GC_TABLE_ID = 0x4347
HARVEST_TABLE_SIGNATURE = 0x56524148
NPS_INFO_TABLE_ID = 0x0053504E
TOTAL_TABLES = 6
HARVEST_LIST_LENGTH = 32
NPS_INFO_TABLE_MAX_NUM_INSTANCES = 12

# struct binary_header: signature, version and checksum. Then come binary_size and the table_info list.
BINARY_HEADER = struct.Struct("<IHHH")
BINARY_SIZE = struct.Struct("<H")
# struct table_info: offset, checksum and size.
TABLE_INFO = struct.Struct("<HHH2x")
FIRST_TABLE_OFFSET = BINARY_HEADER.size + BINARY_SIZE.size + TOTAL_TABLES * TABLE_INFO.size
# struct ip_discovery_header: signature, version, size, num_dies and the first die_offset.
IP_DISCOVERY_HEADER = struct.Struct("<IHH4xH2xH62x")
IP_DISCOVERY_VERSION = 3
# struct die_header: num_ips.
DIE_HEADER = struct.Struct("<2xH")
# struct ip_v3: hw_id, instance_number, num_base_address, major, minor, revision and sub_revision.
IP_V3 = struct.Struct("<H6B")
# struct gpu_info_header and nps_info_header: table_id, version_major, version_minor and size.
INFO_HEADER = struct.Struct("<IHHI")
# struct harvest_info_header: signature. struct harvest_info: hw_id and number_instance.
HARVEST_HEADER = struct.Struct("<I4x")
HARVEST_INFO = struct.Struct("<HBx")
# struct nps_instance_info_v1_0: base_address and limit_address.
NPS_INSTANCE_INFO = struct.Struct("<QQ")

# NBIF's sub-revision 1 marks production silicon: gfx942, not gfx941.
SUB_REVISIONS = {HardwareId.NBIF: 1}


def _compute_checksum(data: bytes) -> int:
    return sum(data) & 0xFFFF


def _build_info_table(table_id: int, version: tuple[int, int], body: bytes) -> bytes:
    return INFO_HEADER.pack(table_id, *version, INFO_HEADER.size + len(body)) + body


def _build_ip_table(chip: Chip) -> bytes:
    entries = [
        IP_V3.pack(block, instance, len(bases), *version, SUB_REVISIONS.get(block, 0))
        + struct.pack(f"<{len(bases)}I", *bases)
        for block, version in chip.ip_versions.items()
        for instance, bases in enumerate(SEGMENT_BASES[block])
    ]
    die = DIE_HEADER.pack(len(entries)) + b"".join(entries)
    size = IP_DISCOVERY_HEADER.size + len(die)
    die_offset = FIRST_TABLE_OFFSET + IP_DISCOVERY_HEADER.size
    return (
        IP_DISCOVERY_HEADER.pack(DISCOVERY_TABLE_SIGNATURE, IP_DISCOVERY_VERSION, size, 1, die_offset) + die
    )


def _build_gc_table(chip: Chip) -> bytes:
    gc_info_v2_1 = {
        "gc_num_se": 4,
        "gc_num_cu_per_sh": chip.cus_per_shader_engine,
        "gc_num_sh_per_se": 1,
        "gc_num_rb_per_se": 1,
        "gc_num_tccs": 16,
        "gc_num_gprs": 512,
        "gc_num_max_gs_thds": 32,
        "gc_gs_table_depth": 32,
        "gc_gsprim_buff_depth": 1792,
        "gc_parameter_cache_depth": 1024,
        "gc_double_offchip_lds_buffer": 1,
        "gc_wave_size": 64,
        "gc_max_waves_per_simd": 8,
        "gc_max_scratch_slots_per_cu": 32,
        "gc_lds_size": chip.lds_size_kib,
        "gc_num_sc_per_se": 1,
        "gc_num_packer_per_sc": 1,
        "gc_num_tcp_per_sh": chip.cus_per_shader_engine,
        "gc_tcp_size_per_cu": 32,
        "gc_num_sdp_interface": 16,
        "gc_num_cu_per_sqc": 2,
        "gc_instruction_cache_size_per_sqc": 64,
        "gc_scalar_data_cache_size_per_sqc": 16,
        "gc_tcc_size": 4096,
    }
    return _build_info_table(
        GC_TABLE_ID, (2, 1), struct.pack(f"<{len(gc_info_v2_1)}I", *gc_info_v2_1.values())
    )


def _build_harvest_table() -> bytes:
    """List every video engine as fused off, so that the model needs none."""
    entries = b"".join(HARVEST_INFO.pack(HardwareId.VCN, instance) for instance in range(AID_COUNT))
    entries = entries.ljust(HARVEST_LIST_LENGTH * HARVEST_INFO.size, b"\0")
    return HARVEST_HEADER.pack(HARVEST_TABLE_SIGNATURE) + entries


def _build_nps_table(board: Board, memory_partition: int) -> bytes:
    """Divide the HBM into `memory_partition` equal ranges of the hive's physical address space."""
    range_size = board.chip.hbm_size // memory_partition
    starts = (board.vram_base_offset + index * range_size for index in range(memory_partition))
    ranges = b"".join(NPS_INSTANCE_INFO.pack(start, start + range_size - 1) for start in starts)
    ranges = ranges.ljust(NPS_INFO_TABLE_MAX_NUM_INSTANCES * NPS_INSTANCE_INFO.size, b"\0")
    nps_type_and_count = struct.pack("<II", memory_partition, memory_partition)
    return _build_info_table(NPS_INFO_TABLE_ID, (1, 0), nps_type_and_count + ranges)


def build_discovery_binary(board: Board, memory_partition: int) -> bytes:
    tables = {
        "IP_DISCOVERY": _build_ip_table(board.chip),
        "GC": _build_gc_table(board.chip),
        "HARVEST_INFO": _build_harvest_table(),
        "VCN_INFO": b"",
        "MALL_INFO": b"",
        "NPS_INFO": _build_nps_table(board, memory_partition),
    }
    table_list = contents = b""
    for table in tables.values():
        offset = FIRST_TABLE_OFFSET + len(contents) if table else 0
        table_list += TABLE_INFO.pack(offset, _compute_checksum(table), len(table))
        contents += table
    body = BINARY_SIZE.pack(FIRST_TABLE_OFFSET + len(contents)) + table_list + contents
    return BINARY_HEADER.pack(BINARY_SIGNATURE, 1, 0, _compute_checksum(body)) + body
