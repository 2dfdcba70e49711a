"""The EEPROMs on the SMU's I2C bus: the FRU data, and the RAS table of retired pages."""

import struct
from collections import defaultdict

from tools.gpu_model.state import Board
from tools.gpu_model.tables.fru import build_fru
from tools.gpu_model.tables.ras_table import build_empty_ras_table

RAS_I2C_ADDRESS = 0x54
FRU_I2C_ADDRESS = 0x58
# Each I2C address selects 64 KiB, which a 2-byte offset at the start of a transfer addresses.
EEPROM_SIZE = 1 << 16
OFFSET_SIZE = 2

# SwI2cRequest_t: SlaveAddress and NumCmds. Then come the SwI2cCmd_t: ReadWriteData and CmdConfig.
REQUEST_HEADER = struct.Struct("<2xBB")
COMMAND_SIZE = 2
MAX_SW_I2C_COMMANDS = 24
REQUEST_SIZE = REQUEST_HEADER.size + MAX_SW_I2C_COMMANDS * COMMAND_SIZE
CMDCONFIG_READWRITE_MASK = 1 << 2


class EepromBus:
    """The contents persist across resets and guest reboots."""

    def __init__(self, board: Board) -> None:
        self._eeproms: dict[int, bytearray] = defaultdict(lambda: bytearray(b"\xff" * EEPROM_SIZE))
        for address, data in (
            (FRU_I2C_ADDRESS, build_fru(board)),
            (RAS_I2C_ADDRESS, build_empty_ras_table()),
        ):
            self._eeproms[address][: len(data)] = data

    def run_request(self, request: bytes) -> bytes:
        """Run a SwI2cRequest_t, and return it with the bytes that were read."""
        shifted_address, command_count = REQUEST_HEADER.unpack_from(request)
        eeprom = self._eeproms[shifted_address >> 1]
        positions = range(REQUEST_HEADER.size, REQUEST_SIZE, COMMAND_SIZE)[:command_count]
        start = int.from_bytes([request[position] for position in positions[:OFFSET_SIZE]], "big")
        response = bytearray(request)
        for offset, position in enumerate(positions[OFFSET_SIZE:], start):
            data, config = request[position : position + COMMAND_SIZE]
            if config & CMDCONFIG_READWRITE_MASK:
                eeprom[offset % EEPROM_SIZE] = data
            else:
                response[position] = eeprom[offset % EEPROM_SIZE]
        return bytes(response)
