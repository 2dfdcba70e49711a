"""The bus interface (NBIO): indirect access, straps, the tables in VRAM and the fatal error interrupt."""

import struct

from tools.gpu_model.bits import DWORD_SIZE, UINT32_MAX, BitField
from tools.gpu_model.chips import MIB
from tools.gpu_model.interrupts import InterruptHandler
from tools.gpu_model.memory import GpuMemory
from tools.gpu_model.partitions import Partitions
from tools.gpu_model.registers import NBIO_SEGMENT_1, NBIO_SEGMENT_2, RegisterFile
from tools.gpu_model.state import Board
from tools.gpu_model.tables.discovery import DISCOVERY_TMR_OFFSET, build_discovery_binary
from tools.gpu_model.tables.vbios import build_vbios

# nbio_7_9_0_offset.h
MM_INDEX = 0x00
MM_DATA = 0x01
MM_INDEX_HI = 0x06
PCIE_INDEX2 = 0x0E
PCIE_DATA2 = 0x0F
PCIE_INDEX2_HI = 0x11
BIOS_SCRATCH_0 = NBIO_SEGMENT_1 + 0x38
BIOS_SCRATCH_4 = NBIO_SEGMENT_1 + 0x3C
BIOS_SCRATCH_7 = NBIO_SEGMENT_1 + 0x3F
RCC_DEV0_EPF0_STRAP0 = NBIO_SEGMENT_2 + 0x16
RCC_CONFIG_MEMSIZE = NBIO_SEGMENT_2 + 0xC3
BIF_DOORBELL_INT_CNTL = NBIO_SEGMENT_2 + 0xFE
GPU_HDP_FLUSH_DONE = NBIO_SEGMENT_2 + 0x107
# Where the driver reads BIOS_SCRATCH_7 until the VBIOS has given it the address of BIOS_SCRATCH_0.
EARLY_BIOS_SCRATCH_7 = BIOS_SCRATCH_7 - BIOS_SCRATCH_0

MM_OFFSET = BitField(0, 31)
STRAP_ATI_REV_ID = BitField(24, 4)
RAS_ATHUB_ERR_EVENT_INTERRUPT_STATUS = 1 << 2
RAS_ATHUB_ERR_EVENT_INTERRUPT_CLEAR = 1 << 18
ATOM_S7_ASIC_INIT_COMPLETE_MASK = 0x200
VRAM_VENDOR_SAMSUNG = 1
# At revision 0, Linux 6.12 reports gfx941 and Linux 7.3 rejects the chip.
PRODUCTION_REVISION = 1


class Nbio:
    def __init__(
        self,
        board: Board,
        registers: RegisterFile,
        memory: GpuMemory,
        interrupts: InterruptHandler,
        partitions: Partitions,
    ) -> None:
        self._board = board
        self._registers = registers
        self._memory = memory
        self._interrupts = interrupts
        self._partitions = partitions
        self._is_fatal_interrupt_pending = False
        registers.add_read_handler(MM_DATA, self._read_vram_indirect)
        registers.add_write_handler(MM_DATA, self._write_vram_indirect)
        registers.add_read_handler(PCIE_DATA2, lambda: registers.read(self._get_indirect_address()))
        registers.add_write_handler(
            PCIE_DATA2, lambda value: registers.write(self._get_indirect_address(), value)
        )
        registers.add_read_handler(EARLY_BIOS_SCRATCH_7, self._read_early_bios_scratch)
        registers.add_read_handler(RCC_CONFIG_MEMSIZE, self._read_memory_size)
        registers.add_read_handler(BIF_DOORBELL_INT_CNTL, self._read_interrupt_control)
        registers.add_write_handler(BIF_DOORBELL_INT_CNTL, self._write_interrupt_control)
        registers.add_constant(GPU_HDP_FLUSH_DONE, UINT32_MAX)

    def reset(self) -> None:
        self._is_fatal_interrupt_pending = False
        self._registers[RCC_DEV0_EPF0_STRAP0] = STRAP_ATI_REV_ID.encode(PRODUCTION_REVISION)
        self._registers[BIOS_SCRATCH_4] = VRAM_VENDOR_SAMSUNG
        self._registers[BIOS_SCRATCH_7] = ATOM_S7_ASIC_INIT_COMPLETE_MASK

    def raise_fatal_interrupt(self) -> None:
        self._is_fatal_interrupt_pending = True
        self._interrupts.send_msi()

    def _read_interrupt_control(self) -> int:
        status = RAS_ATHUB_ERR_EVENT_INTERRUPT_STATUS if self._is_fatal_interrupt_pending else 0
        return self._registers[BIF_DOORBELL_INT_CNTL] | status

    def _write_interrupt_control(self, value: int) -> None:
        if value & RAS_ATHUB_ERR_EVENT_INTERRUPT_CLEAR:
            self._is_fatal_interrupt_pending = False
        unstored_bits = RAS_ATHUB_ERR_EVENT_INTERRUPT_STATUS | RAS_ATHUB_ERR_EVENT_INTERRUPT_CLEAR
        self._registers[BIF_DOORBELL_INT_CNTL] = value & ~unstored_bits

    def _get_indirect_address(self) -> int:
        return self._registers.get_pair(PCIE_INDEX2, PCIE_INDEX2_HI) // DWORD_SIZE

    def _get_vram_offset(self) -> int:
        return MM_OFFSET.decode(self._registers[MM_INDEX]) | self._registers[MM_INDEX_HI] << MM_OFFSET.width

    def _read_vram_indirect(self) -> int:
        return int(struct.unpack_from("<I", self._memory.vram, self._get_vram_offset())[0])

    def _write_vram_indirect(self, value: int) -> None:
        struct.pack_into("<I", self._memory.vram, self._get_vram_offset(), value)

    def _read_early_bios_scratch(self) -> int:
        """Also copy the VBIOS to the start of VRAM, where the driver looks next and later allocates."""
        self._memory.write_vram(0, build_vbios(self._board.chip, BIOS_SCRATCH_0))
        return ATOM_S7_ASIC_INIT_COMPLETE_MASK

    def _read_memory_size(self) -> int:
        """Also copy the IP discovery binary to the end of VRAM, which the driver locates by this size."""
        vram_size = self._board.chip.vram_size
        binary = build_discovery_binary(self._board, self._partitions.memory_partition)
        self._memory.write_vram(vram_size - DISCOVERY_TMR_OFFSET, binary)
        return vram_size // MIB
