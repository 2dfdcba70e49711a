"""Machine check (MCA) banks of the memory controller, which the driver collects through the SMU."""

import struct
from enum import IntEnum

from tools.gpu_model.bits import BitField

STATUS_VAL = 1 << 63
STATUS_UC = 1 << 61
STATUS_PCC = 1 << 57
STATUS_CECC = 1 << 46
STATUS_UECC = 1 << 45
STATUS_DEFERRED = 1 << 44

CORRECTABLE_STATUS = STATUS_VAL | STATUS_CECC
UNCORRECTABLE_STATUS = STATUS_VAL | STATUS_UC | STATUS_PCC | STATUS_UECC
DEFERRED_STATUS = STATUS_VAL | STATUS_DEFERRED

MISC0_ERR_CNT = BitField(32, 12)
IPID_HARDWARE_ID = BitField(32, 12)
# The socket id is split between InstanceIdHi and InstanceIdLo.
IPID_SOCKET_ID_LOW = BitField(44, 2)
IPID_SOCKET_ID_HIGH = BitField(0, 1)
UMC_HARDWARE_ID = 0x96

# The argument of the SMU's dump messages.
DUMP_OFFSET = BitField(0, 16)
DUMP_BANK_INDEX = BitField(16, 16)


class BankRegister(IntEnum):
    """`ACA_REG_IDX_*` of amdgpu_aca.h: indexes of 64-bit registers."""

    STATUS = 1
    ADDR = 2
    MISC0 = 3
    IPID = 5
    COUNT = 16


def build_umc_bank(socket_id: int, status: int, error_count: int, address: int = 0) -> bytes:
    socket_high, socket_low = divmod(socket_id, 1 << IPID_SOCKET_ID_LOW.width)
    registers = [0] * BankRegister.COUNT
    registers[BankRegister.STATUS] = status
    registers[BankRegister.ADDR] = address
    registers[BankRegister.MISC0] = MISC0_ERR_CNT.encode(error_count)
    registers[BankRegister.IPID] = (
        IPID_HARDWARE_ID.encode(UMC_HARDWARE_ID)
        | IPID_SOCKET_ID_LOW.encode(socket_low)
        | IPID_SOCKET_ID_HIGH.encode(socket_high)
    )
    return struct.pack(f"<{len(registers)}Q", *registers)


class BankQueue:
    """Banks that are reported once: the driver asks for their count, then reads them a dword at a time."""

    def __init__(self) -> None:
        self._pending_banks: list[bytes] = []
        self._latched_banks: list[bytes] = []

    def add_bank(self, bank: bytes) -> None:
        self._pending_banks.append(bank)

    def latch_banks(self) -> int:
        """Make the pending banks the ones that `read_dword` reads, and return their count."""
        self._latched_banks, self._pending_banks = self._pending_banks, []
        return len(self._latched_banks)

    def read_dword(self, argument: int) -> int:
        bank = self._latched_banks[DUMP_BANK_INDEX.decode(argument)]
        return int(struct.unpack_from("<I", bank, DUMP_OFFSET.decode(argument))[0])
