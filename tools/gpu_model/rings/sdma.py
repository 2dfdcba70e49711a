"""The copy engines (SDMA), with the packets of vega10_sdma_pkt_open.h."""

import logging
from collections.abc import Sequence
from enum import IntEnum
from functools import partial
from typing import NamedTuple

from tools.gpu_model.bits import DWORD_SIZE, BitField, join_dwords
from tools.gpu_model.chips import SDMA_PER_AID
from tools.gpu_model.registers import SDMA_OFFSETS, SDMA_SEGMENT_0
from tools.gpu_model.rings.ring import RING_ADDRESS_SHIFT, Ring, SharedBlocks

logger = logging.getLogger(__name__)

# sdma_4_4_2_offset.h
SDMA_STATUS_REG = SDMA_SEGMENT_0 + 0x25
SDMA_GFX_RB_CNTL = SDMA_SEGMENT_0 + 0x80
SDMA_GFX_RB_BASE = SDMA_SEGMENT_0 + 0x81
SDMA_GFX_RB_BASE_HI = SDMA_SEGMENT_0 + 0x82
SDMA_GFX_RB_RPTR_ADDR_HI = SDMA_SEGMENT_0 + 0x88
SDMA_GFX_RB_RPTR_ADDR_LO = SDMA_SEGMENT_0 + 0x89
SDMA_GFX_DOORBELL_OFFSET = SDMA_SEGMENT_0 + 0xAB
SDMA_PAGE_RB_CNTL = SDMA_SEGMENT_0 + 0xD8

STATUS_IDLE = 1
RB_ENABLE = BitField(0, 1)
RB_SIZE = BitField(1, 5)
DOORBELL_OFFSET = BitField(2, 26)
HEADER_OP = BitField(0, 8)
NOP_COUNT = BitField(16, 14)

# The offsets of the GFX and PAGE queues' registers from those of the GFX queue, by the interrupt's ring_id.
QUEUE_OFFSETS = {0: 0, 3: SDMA_PAGE_RB_CNTL - SDMA_GFX_RB_CNTL}
# SOC15_IH_CLIENTID_SDMA0 to SOC15_IH_CLIENTID_SDMA3, and AID0_NODEID to AID3_NODEID.
CLIENT_IDS = (0x08, 0x09, 0x01, 0x04)
AID_NODE_IDS = (0, 4, 8, 12)
SRCID_SDMA_TRAP = 224


class Opcode(IntEnum):
    """`SDMA_OP_*`."""

    NOP = 0
    COPY = 1
    WRITE = 2
    INDIRECT = 4
    FENCE = 5
    TRAP = 6
    POLL_REGMEM = 8
    CONST_FILL = 11
    PTEPDE = 12
    TIMESTAMP = 13
    SRBM_WRITE = 14


# The dwords after the header. A WRITE packet has as many more as its count field gives.
BODY_LENGTHS: dict[int, int] = {
    Opcode.COPY: 6,
    Opcode.WRITE: 4,
    Opcode.INDIRECT: 5,
    Opcode.FENCE: 3,
    Opcode.TRAP: 1,
    Opcode.POLL_REGMEM: 5,
    Opcode.CONST_FILL: 4,
    Opcode.PTEPDE: 9,
    Opcode.TIMESTAMP: 2,
    Opcode.SRBM_WRITE: 2,
}
WRITE_COUNT_INDEX = 2


class _Queue(NamedTuple):
    ring: Ring
    engine_index: int
    ring_id: int


class CopyEngines:
    """While `is_hung` is set, no engine runs its packets."""

    def __init__(self, blocks: SharedBlocks) -> None:
        self._registers, self._memory, self._doorbells, self._interrupts, self._counter = blocks
        registers = blocks.registers
        self.is_hung = False
        for engine_index, engine_offset in enumerate(SDMA_OFFSETS):
            registers.add_constant(SDMA_STATUS_REG + engine_offset, STATUS_IDLE)
            for ring_id, queue_offset in QUEUE_OFFSETS.items():
                handler = partial(self._write_ring_control, engine_index, ring_id)
                registers.add_write_handler(SDMA_GFX_RB_CNTL + engine_offset + queue_offset, handler)

    def reset(self) -> None:
        self.is_hung = False

    def _write_ring_control(self, engine_index: int, ring_id: int, control: int) -> None:
        if not RB_ENABLE.decode(control):
            return
        registers = self._registers
        offset = SDMA_OFFSETS[engine_index] + QUEUE_OFFSETS[ring_id]
        base = registers.get_pair(SDMA_GFX_RB_BASE + offset, SDMA_GFX_RB_BASE_HI + offset)
        writeback = registers.get_pair(SDMA_GFX_RB_RPTR_ADDR_LO + offset, SDMA_GFX_RB_RPTR_ADDR_HI + offset)
        ring = Ring(base << RING_ADDRESS_SHIFT, 1 << RB_SIZE.decode(control), writeback & -DWORD_SIZE)
        doorbell_index = DOORBELL_OFFSET.decode(registers[SDMA_GFX_DOORBELL_OFFSET + offset])
        self._doorbells.set_handler(
            doorbell_index, partial(self._run_queue, _Queue(ring, engine_index, ring_id))
        )

    def _run_queue(self, queue: _Queue, write_pointer_bytes: int) -> None:
        self._counter.counts.copy_jobs += 1
        if self.is_hung:
            return
        dwords = queue.ring.consume_dwords(self._memory, write_pointer_bytes // DWORD_SIZE)
        self._memory.write_qwords(queue.ring.read_pointer_address, write_pointer_bytes)
        self._run_packets(queue, dwords)

    def _run_packets(self, queue: _Queue, dwords: Sequence[int]) -> None:
        position = 0
        while position < len(dwords):
            header = dwords[position]
            position += 1
            opcode = HEADER_OP.decode(header)
            if opcode == Opcode.NOP:
                position += NOP_COUNT.decode(header)
                continue
            if opcode not in BODY_LENGTHS:
                logger.warning("unknown SDMA packet with header %#010x; the submission is dropped", header)
                return
            length = BODY_LENGTHS[opcode]
            if opcode == Opcode.WRITE:
                length += dwords[position + WRITE_COUNT_INDEX]
            self._run_packet(queue, opcode, dwords[position : position + length])
            position += length

    def _run_packet(self, queue: _Queue, opcode: int, body: Sequence[int]) -> None:
        """Run one packet. An opcode without a case has no effect. `last_index` is a count minus 1."""
        memory = self._memory
        match opcode:
            case Opcode.COPY:
                last_index, _parameter, source_low, source_high, low, high = body
                data = memory.read(join_dwords(source_low, source_high), last_index + 1)
                memory.write(join_dwords(low, high), data)
            case Opcode.WRITE:
                low, high, _last_index, *values = body
                memory.write_dwords(join_dwords(low, high), *values)
            case Opcode.INDIRECT:
                low, high, dword_count, *_context_save_address = body
                self._run_packets(queue, memory.read_dwords(join_dwords(low, high), dword_count))
            case Opcode.FENCE:
                low, high, value = body
                memory.write_dwords(join_dwords(low, high), value)
            case Opcode.TRAP:
                aid_index, instance = divmod(queue.engine_index, SDMA_PER_AID)
                node_id = AID_NODE_IDS[aid_index]
                self._interrupts.send_vector(CLIENT_IDS[instance], SRCID_SDMA_TRAP, queue.ring_id, node_id)
            case Opcode.CONST_FILL:
                low, high, value, last_index = body
                memory.write(join_dwords(low, high), bytes([value & 0xFF]) * (last_index + 1))
            case Opcode.PTEPDE:
                low, high, flags_low, flags_high, first_low, first_high, increment, _, last_index = body
                flags, first = join_dwords(flags_low, flags_high), join_dwords(first_low, first_high)
                entries = (flags | (first + index * increment) for index in range(last_index + 1))
                memory.write_qwords(join_dwords(low, high), *entries)
