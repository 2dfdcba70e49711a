"""The SMU's metrics tables, for an idle GPU. Fields that are not named here are 0."""

import struct
from typing import NamedTuple

from tools.gpu_model.chips import AID_COUNT, XCC_COUNT, HardwareId
from tools.gpu_model.state import Board
from tools.gpu_model.tables.fru import FRU_ID, MANUFACTURER

TEMPERATURE_CELSIUS = 40
IDLE_POWER_WATTS = 130
BOARD_VOLTAGE_MILLIVOLTS = 54000
MIN_GFX_CLOCK_MHZ = 500
DPM_LEVELS_MHZ = (900, 1100, 1200, 1300)
# FCLK, UCLK, SOCCLK, VCLK, DCLK and LCLK.
DPM_CLOCK_COUNT = 6


class MetricsTables(NamedTuple):
    version: int
    dynamic_table: bytes
    static_table: bytes


def _pack_q10(*values: int) -> bytes:
    """Pack `values` as fixed-point dwords with 10 fractional bits."""
    return struct.pack(f"<{len(values)}I", *(value << 10 for value in values))


def _pack_clock_limits(board: Board) -> bytes:
    return _pack_q10(board.chip.max_gfx_clock_mhz, MIN_GFX_CLOCK_MHZ, *DPM_LEVELS_MHZ * DPM_CLOCK_COUNT)


def _pack_serial_numbers(board: Board) -> bytes:
    die_count = AID_COUNT + XCC_COUNT
    return struct.pack(f"<{die_count}Q", *map(board.get_die_serial_number, range(die_count)))


def _join_fields(fields_by_offset: dict[int, bytes]) -> bytes:
    table = b""
    for offset, data in sorted(fields_by_offset.items()):
        table = table.ljust(offset, b"\0") + data
    return table


def _build_v13_0_6_tables(board: Board) -> MetricsTables:
    """Build MetricsTableV0_t of smu_v13_0_6_pmfw.h. The modelled firmware version has no static table."""
    power_limit = board.chip.power_limit_watts
    fields = {
        0: struct.pack("<I", 1),  # AccumulationCounter
        4: _pack_q10(TEMPERATURE_CELSIUS) * 3,  # MaxSocketTemperature to MaxHbmTemperature
        40: _pack_q10(power_limit, power_limit, IDLE_POWER_WATTS),  # SocketPowerLimit to SocketPower
        1020: _pack_clock_limits(board),  # MaxGfxclkFrequency to LclkFrequencyTable
        1404: _pack_serial_numbers(board),  # PublicSerialNumber_AID and _XCD
    }
    return MetricsTables(0x11, _join_fields(fields), b"")


def _build_v13_0_12_tables(board: Board) -> MetricsTables:
    """Build MetricsTable_t and StaticMetricsTable_t of smu_v13_0_12_pmfw.h."""
    chip = board.chip
    dynamic_fields = {
        0: struct.pack("<Q", 1),  # AccumulationCounter
        8: _pack_q10(TEMPERATURE_CELSIUS) * 3,  # MaxSocketTemperature to MaxHbmTemperature
        44: _pack_q10(chip.power_limit_watts, IDLE_POWER_WATTS),  # SocketPowerLimit and SocketPower
    }
    product_info = (chip.part_number, chip.product_name, board.serial_number, MANUFACTURER, FRU_ID)
    static_fields = {
        0: struct.pack("20s64s20s32s32s", *map(str.encode, product_info)),  # ProductInfo
        168: _pack_q10(chip.power_limit_watts),  # MaxSocketPowerLimit
        172: _pack_clock_limits(board),  # MaxGfxclkFrequency to LclkFrequencyTable
        276: _pack_serial_numbers(board),  # PublicSerialNumber_AID and _XCD
        380: struct.pack("<I", BOARD_VOLTAGE_MILLIVOLTS),  # InputTelemetryVoltageInmV
        384: bytes(24),  # pldmVersion to PPT1Default
    }
    return MetricsTables(0x15, _join_fields(dynamic_fields), _join_fields(static_fields))


_BUILDERS = {(13, 0, 6): _build_v13_0_6_tables, (13, 0, 12): _build_v13_0_12_tables}


def build_metrics_tables(board: Board) -> MetricsTables:
    return _BUILDERS[board.chip.ip_versions[HardwareId.MP1]](board)
