"""The command processor (CP) of each XCC: compute, KIQ and HIQ queues, with the PM4 packets of soc15d.h."""

import logging
from collections.abc import Sequence
from enum import IntEnum
from functools import partial
from typing import NamedTuple

from tools.gpu_model.bits import DWORD_SIZE, BitField, join_dwords
from tools.gpu_model.registers import GC_SEGMENT_0, XCC_OFFSETS, resolve_xcc_register
from tools.gpu_model.rings.ring import RING_ADDRESS_SHIFT, Ring, SharedBlocks

logger = logging.getLogger(__name__)

# gc_9_4_3_offset.h. These registers describe a queue; struct v9_mqd has a copy of them at MQD_HQD_OFFSET.
CP_MQD_BASE_ADDR = GC_SEGMENT_0 + 0x1245
CP_HQD_ACTIVE = GC_SEGMENT_0 + 0x1247
CP_HQD_PQ_BASE = GC_SEGMENT_0 + 0x124D
CP_HQD_PQ_BASE_HI = GC_SEGMENT_0 + 0x124E
CP_HQD_PQ_RPTR_REPORT_ADDR = GC_SEGMENT_0 + 0x1250
CP_HQD_PQ_RPTR_REPORT_ADDR_HI = GC_SEGMENT_0 + 0x1251
CP_HQD_PQ_DOORBELL_CONTROL = GC_SEGMENT_0 + 0x1254
CP_HQD_PQ_CONTROL = GC_SEGMENT_0 + 0x1256
HQD_REGISTERS = range(CP_MQD_BASE_ADDR, CP_HQD_PQ_CONTROL + 1)
MQD_HQD_OFFSET = 512

ACTIVE = BitField(0, 1)
QUEUE_SIZE = BitField(0, 6)
DOORBELL_OFFSET = BitField(2, 26)

HEADER_TYPE = BitField(30, 2)
HEADER_COUNT = BitField(16, 14)
HEADER_OPCODE = BitField(8, 8)
PACKET_TYPE3 = 3
# PACKET3(PACKET3_NOP, 0x3FFF), which has no body and pads the rings.
HEADER_ONLY_NOP = 0xFFFF1000
PACKET3_SET_UCONFIG_REG_START = 0xC000
WRITE_DATA_DST_SEL = BitField(8, 4)
DST_SEL_REGISTER = 0
INDIRECT_BUFFER_SIZE = BitField(0, 20)
RELEASE_MEM_INT_SEL = BitField(24, 3)
# 1 and 2 select 32 and 64 bits of data.
RELEASE_MEM_DATA_SEL = BitField(29, 3)
MAP_QUEUES_QUEUE = BitField(13, 3)
MAP_QUEUES_PIPE = BitField(16, 2)
MAP_QUEUES_ME = BitField(18, 3)

SOC15_IH_CLIENTID_GRBM_CP = 0x14
SRCID_CP_EOP_INTERRUPT = 181
RING_ID_PIPE = BitField(0, 2)
RING_ID_ME = BitField(2, 2)
RING_ID_QUEUE = BitField(4, 3)
# XCD0_NODEID to XCD7_NODEID.
XCC_NODE_IDS = (1, 2, 5, 6, 9, 10, 13, 14)


class Opcode(IntEnum):
    """`PACKET3_*`. A packet that is not listed is skipped and logged."""

    NOP = 0x10
    WRITE_DATA = 0x37
    WAIT_REG_MEM = 0x3C
    INDIRECT_BUFFER = 0x3F
    COPY_DATA = 0x40
    RELEASE_MEM = 0x49
    ACQUIRE_MEM = 0x58
    SET_UCONFIG_REG = 0x79
    INVALIDATE_TLBS = 0x98
    SET_RESOURCES = 0xA0
    MAP_QUEUES = 0xA2
    UNMAP_QUEUES = 0xA3
    QUERY_STATUS = 0xA4
    RUN_LIST = 0xA5


KNOWN_OPCODES = frozenset(Opcode)


class _Queue(NamedTuple):
    ring: Ring
    xcc_index: int
    ring_id: int


class CommandProcessors:
    def __init__(self, blocks: SharedBlocks) -> None:
        self._registers, self._memory, self._doorbells, self._interrupts, self._counter = blocks
        registers = blocks.registers
        for xcc_index, offset in enumerate(XCC_OFFSETS):
            # The driver waits for 0 after a dequeue request.
            registers.add_constant(CP_HQD_ACTIVE + offset, 0)
            registers.add_write_handler(CP_HQD_ACTIVE + offset, partial(self._write_hqd_active, xcc_index))

    def _write_hqd_active(self, xcc_index: int, value: int) -> None:
        """Add the queue that the registers describe. The driver starts the KIQ this way."""
        if ACTIVE.decode(value):
            hqd = {address: self._registers[address + XCC_OFFSETS[xcc_index]] for address in HQD_REGISTERS}
            self._add_queue(
                hqd, DOORBELL_OFFSET.decode(hqd[CP_HQD_PQ_DOORBELL_CONTROL]), xcc_index, ring_id=0
            )

    def _map_queue(self, xcc_index: int, selection: int, doorbell: int, mqd_address: int) -> None:
        values = self._memory.read_dwords(mqd_address + MQD_HQD_OFFSET, len(HQD_REGISTERS))
        # The packet numbers the compute microengines from 0, and the interrupt from 1.
        ring_id = (
            RING_ID_ME.encode(MAP_QUEUES_ME.decode(selection) + 1)
            | RING_ID_PIPE.encode(MAP_QUEUES_PIPE.decode(selection))
            | RING_ID_QUEUE.encode(MAP_QUEUES_QUEUE.decode(selection))
        )
        hqd = dict(zip(HQD_REGISTERS, values, strict=True))
        self._add_queue(hqd, DOORBELL_OFFSET.decode(doorbell), xcc_index, ring_id)

    def _add_queue(self, hqd: dict[int, int], doorbell_index: int, xcc_index: int, ring_id: int) -> None:
        ring = Ring(
            address=join_dwords(hqd[CP_HQD_PQ_BASE], hqd[CP_HQD_PQ_BASE_HI]) << RING_ADDRESS_SHIFT,
            dword_count=2 << QUEUE_SIZE.decode(hqd[CP_HQD_PQ_CONTROL]),
            read_pointer_address=join_dwords(
                hqd[CP_HQD_PQ_RPTR_REPORT_ADDR], hqd[CP_HQD_PQ_RPTR_REPORT_ADDR_HI]
            ),
        )
        self._doorbells.set_handler(
            doorbell_index, partial(self._run_queue, _Queue(ring, xcc_index, ring_id))
        )

    def _run_queue(self, queue: _Queue, write_pointer: int) -> None:
        self._counter.counts.compute_jobs += 1
        dwords = queue.ring.consume_dwords(self._memory, write_pointer)
        self._memory.write_dwords(queue.ring.read_pointer_address, write_pointer % queue.ring.dword_count)
        self._run_packets(queue, dwords)

    def _run_packets(self, queue: _Queue, dwords: Sequence[int]) -> None:
        position = 0
        while position < len(dwords):
            header = dwords[position]
            position += 1
            if header == HEADER_ONLY_NOP or HEADER_TYPE.decode(header) != PACKET_TYPE3:
                continue
            length = HEADER_COUNT.decode(header) + 1
            self._run_packet(queue, HEADER_OPCODE.decode(header), dwords[position : position + length])
            position += length

    def _run_packet(self, queue: _Queue, opcode: int, body: Sequence[int]) -> None:
        """Run one packet. An `Opcode` without a case has no effect."""
        memory, registers = self._memory, self._registers
        match opcode:
            case Opcode.SET_UCONFIG_REG:
                offset, value, *_ = body
                registers.write(
                    resolve_xcc_register(queue.xcc_index, PACKET3_SET_UCONFIG_REG_START + offset), value
                )
            case Opcode.WRITE_DATA:
                control, low, high, *values = body
                if WRITE_DATA_DST_SEL.decode(control) == DST_SEL_REGISTER:
                    registers.write(resolve_xcc_register(queue.xcc_index, low), values[0])
                else:
                    memory.write_dwords(join_dwords(low, high), *values)
            case Opcode.COPY_DATA:
                _control, register, _, low, high = body
                memory.write_dwords(
                    join_dwords(low, high), registers.read(resolve_xcc_register(queue.xcc_index, register))
                )
            case Opcode.INDIRECT_BUFFER:
                low, high, control = body
                address = join_dwords(low, high) & -DWORD_SIZE
                self._run_packets(queue, memory.read_dwords(address, INDIRECT_BUFFER_SIZE.decode(control)))
            case Opcode.RELEASE_MEM:
                _event, control, low, high, *values = body
                memory.write_dwords(join_dwords(low, high), *values[: RELEASE_MEM_DATA_SEL.decode(control)])
                if RELEASE_MEM_INT_SEL.decode(control):
                    self._interrupts.send_vector(
                        SOC15_IH_CLIENTID_GRBM_CP,
                        SRCID_CP_EOP_INTERRUPT,
                        queue.ring_id,
                        XCC_NODE_IDS[queue.xcc_index],
                    )
            case Opcode.MAP_QUEUES:
                selection, doorbell, low, high, *_write_pointer_address = body
                self._map_queue(queue.xcc_index, selection, doorbell, join_dwords(low, high))
            case Opcode.QUERY_STATUS:
                _control, _doorbell, low, high, *fence_value = body
                memory.write_dwords(join_dwords(low, high), *fence_value)
            case _ if opcode not in KNOWN_OPCODES:
                logger.warning("unknown PM4 packet with opcode %#04x", opcode)
