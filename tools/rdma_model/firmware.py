"""The firmware commands of mthca_cmd.c. Their parameters are big-endian mailboxes in guest RAM."""

import logging
import struct
from enum import IntEnum

from tools.gpu_model.bits import BitField, pack_fields
from tools.gpu_model.chips import MIB
from tools.gpu_model.guest_ram import GuestRam
from tools.rdma_model.events import EQE_SIZE, PAGE_SIZE, EventQueue, EventQueues
from tools.rdma_model.port import IB_MTU_2048, IB_WIDTH_4X, MAD_SIZE, Port

logger = logging.getLogger(__name__)


class Opcode(IntEnum):
    """`CMD_*`."""

    SYS_EN = 0x01
    SYS_DIS = 0x02
    QUERY_DEV_LIM = 0x03
    QUERY_FW = 0x04
    QUERY_DDR = 0x05
    QUERY_ADAPTER = 0x06
    INIT_HCA = 0x07
    CLOSE_HCA = 0x08
    INIT_IB = 0x09
    CLOSE_IB = 0x0A
    SET_IB = 0x0C
    SW2HW_MPT = 0x0D
    HW2SW_MPT = 0x0F
    WRITE_MTT = 0x11
    MAP_EQ = 0x12
    SW2HW_EQ = 0x13
    HW2SW_EQ = 0x14
    SW2HW_CQ = 0x16
    HW2SW_CQ = 0x17
    RST2INIT_QPEE = 0x19
    INIT2RTR_QPEE = 0x1A
    RTR2RTS_QPEE = 0x1B
    TO_ERR_QPEE = 0x1E
    ERR2RST_QPEE = 0x21
    CONF_SPECIAL_QP = 0x23
    MAD_IFC = 0x24
    NOP = 0x31


class Status(IntEnum):
    """`MTHCA_CMD_STAT_*`."""

    OK = 0x00
    BAD_OP = 0x02


# These configure state that only a data path would use, so they succeed with no effect.
NO_EFFECT_OPCODES = frozenset(
    {
        *(Opcode.SYS_EN, Opcode.SYS_DIS, Opcode.INIT_HCA, Opcode.CLOSE_HCA, Opcode.NOP),
        *(Opcode.INIT_IB, Opcode.CLOSE_IB, Opcode.SET_IB),
        *(Opcode.HW2SW_MPT, Opcode.SW2HW_CQ, Opcode.HW2SW_CQ, Opcode.CONF_SPECIAL_QP),
        *(Opcode.RST2INIT_QPEE, Opcode.INIT2RTR_QPEE, Opcode.RTR2RTS_QPEE),
        *(Opcode.TO_ERR_QPEE, Opcode.ERR2RST_QPEE),
    }
)

# Offsets in the output mailboxes.
QUERY_OUT_SIZE = 0x100
QUERY_FW_VERSION = 0x02
QUERY_FW_LOG_MAX_COMMANDS = 0x0F
QUERY_FW_START = 0x20
QUERY_FW_END = 0x28
QUERY_FW_ERROR_START = 0x30
QUERY_FW_ERROR_DWORD_COUNT = 0x38
QUERY_DDR_END = 0x08
QUERY_DDR_INFO = 0x13
QUERY_DEV_LIM_LOG_MAX_QP_SIZE = 0x11
QUERY_DEV_LIM_LOG_MAX_CQ_SIZE = 0x19
QUERY_DEV_LIM_MTU_WIDTH = 0x36
QUERY_DEV_LIM_VL_PORT = 0x37
QUERY_DEV_LIM_LOG_PAGE_SIZE = 0x4B
QUERY_DEV_LIM_MAX_SG = 0x51
QUERY_DEV_LIM_MAX_DESCRIPTOR_SIZE = 0x52

# Major, subminor and minor of 4.8.200. The driver warns about an older version.
FIRMWARE_VERSION = (4, 200, 8)
# The driver allocates its tables in the adapter's memory, below the firmware. It never accesses that memory.
DDR_SIZE = 128 * MIB
DDR_INFO_HIDDEN = 1 << 4
FIRMWARE_SIZE = MIB
# An offset in BAR 0. The driver polls the buffer, and resets the adapter unless it is 0.
CATASTROPHIC_ERROR_BUFFER = 0x1F000
VIRTUAL_LANE_COUNT = 1
PORT_COUNT = 1

# Omitted fields are 0. For a logarithm that means 1: one GID, one partition key and a UAR BAR of 1 MiB.
QUERY_FIELDS: dict[int, list[tuple[int | str, ...]]] = {
    Opcode.QUERY_ADAPTER: [],
    Opcode.QUERY_FW: [
        (QUERY_FW_VERSION, ">3H", *FIRMWARE_VERSION),
        (QUERY_FW_LOG_MAX_COMMANDS, "B", 4),
        (QUERY_FW_START, ">Q", DDR_SIZE - FIRMWARE_SIZE),
        (QUERY_FW_END, ">Q", DDR_SIZE - 1),
        (QUERY_FW_ERROR_START, ">Q", CATASTROPHIC_ERROR_BUFFER),
        (QUERY_FW_ERROR_DWORD_COUNT, ">I", 1),
    ],
    Opcode.QUERY_DDR: [(QUERY_DDR_END, ">Q", DDR_SIZE - 1), (QUERY_DDR_INFO, "B", DDR_INFO_HIDDEN)],
    Opcode.QUERY_DEV_LIM: [
        (QUERY_DEV_LIM_LOG_MAX_QP_SIZE, "B", 16),
        (QUERY_DEV_LIM_LOG_MAX_CQ_SIZE, "B", 17),
        (QUERY_DEV_LIM_MTU_WIDTH, "B", IB_MTU_2048 << 4 | IB_WIDTH_4X),
        (QUERY_DEV_LIM_VL_PORT, "B", VIRTUAL_LANE_COUNT << 4 | PORT_COUNT),
        (QUERY_DEV_LIM_LOG_PAGE_SIZE, "B", PAGE_SIZE.bit_length() - 1),
        (QUERY_DEV_LIM_MAX_SG, "B", 28),
        (QUERY_DEV_LIM_MAX_DESCRIPTOR_SIZE, ">H", 512),
    ],
}

# The memory translation table (MTT) lists pages. The header has the MTT address of the first entry.
WRITE_MTT_HEADER = struct.Struct(">Q8x")
MTT_ENTRY = struct.Struct(">Q")
MTT_FLAG_PRESENT = 1
# An entry of the memory protection table (MPT) describes a memory region: its key and its MTT address.
MPT_ENTRY = struct.Struct(">8xI32xQ")
# The logarithm of the entry count, the interrupt, and the key of the ring's memory region.
EQ_CONTEXT = struct.Struct(">12xB10xB4xI")
EQ_MSIX_VECTOR = BitField(0, 7)
MAP_EQ_NUMBER = BitField(0, 31)
MAP_EQ_UNMAP = BitField(31, 1)


class Firmware:
    """Records the memory regions only to find the pages of the event queues."""

    def __init__(self, guest_ram: GuestRam, events: EventQueues, port: Port) -> None:
        self._guest_ram = guest_ram
        self._events = events
        self._port = port
        self._page_addresses_by_mtt_address: dict[int, int] = {}
        self._mtt_addresses_by_key: dict[int, int] = {}

    def run_command(self, opcode: int, in_param: int, in_modifier: int, out_param: int) -> Status:
        """Run one command. `in_param` and `out_param` are mailbox addresses, except for MAP_EQ's mask."""
        match opcode:
            case Opcode.MAD_IFC:
                request = self._guest_ram.read(in_param, MAD_SIZE)
                self._guest_ram.write(out_param, self._port.process_mad(request))
            case Opcode.WRITE_MTT:
                self._write_mtt(in_param, entry_count=in_modifier)
            case Opcode.SW2HW_MPT:
                key, mtt_address = self._read_struct(MPT_ENTRY, in_param)
                self._mtt_addresses_by_key[key] = mtt_address
            case Opcode.SW2HW_EQ:
                self._events.queues[in_modifier] = self._read_eq_context(in_param)
            case Opcode.HW2SW_EQ:
                del self._events.queues[in_modifier]
            case Opcode.MAP_EQ:
                queue_number = None if MAP_EQ_UNMAP.decode(in_modifier) else MAP_EQ_NUMBER.decode(in_modifier)
                self._events.map_events(in_param, queue_number)
            case _ if opcode in QUERY_FIELDS:
                self._guest_ram.write(out_param, bytes(pack_fields(QUERY_OUT_SIZE, QUERY_FIELDS[opcode])))
            case _ if opcode not in NO_EFFECT_OPCODES:
                logger.warning("unsupported firmware command %#x with in_modifier %#x", opcode, in_modifier)
                return Status.BAD_OP
        return Status.OK

    def _read_struct(self, layout: struct.Struct, address: int) -> tuple[int, ...]:
        return layout.unpack(self._guest_ram.read(address, layout.size))

    def _write_mtt(self, mailbox_address: int, entry_count: int) -> None:
        (mtt_address,) = self._read_struct(WRITE_MTT_HEADER, mailbox_address)
        for offset in range(0, entry_count * MTT_ENTRY.size, MTT_ENTRY.size):
            (entry,) = self._read_struct(MTT_ENTRY, mailbox_address + WRITE_MTT_HEADER.size + offset)
            self._page_addresses_by_mtt_address[mtt_address + offset] = entry & ~MTT_FLAG_PRESENT

    def _read_eq_context(self, mailbox_address: int) -> EventQueue:
        log_entry_count, interrupt, key = self._read_struct(EQ_CONTEXT, mailbox_address)
        entry_count = 1 << log_entry_count
        mtt_address = self._mtt_addresses_by_key[key]
        page_addresses = [
            self._page_addresses_by_mtt_address[mtt_address + page_index * MTT_ENTRY.size]
            for page_index in range(max(1, entry_count * EQE_SIZE // PAGE_SIZE))
        ]
        return EventQueue(page_addresses, entry_count, EQ_MSIX_VECTOR.decode(interrupt))
