"""VRAM, and the GPU's address space for the kernel (VMID 0): the VRAM aperture and the GART."""

import mmap
import os
import struct
from collections.abc import Iterator

from tools.gpu_model.bits import DWORD_SIZE, UINT32_MAX
from tools.gpu_model.guest_ram import GuestRam
from tools.gpu_model.registers import AID_OFFSETS, GC_SEGMENT_0, MMHUB_SEGMENT_0, XCC_OFFSETS, RegisterFile
from tools.gpu_model.state import Board

# mmhub_1_8_0_offset.h
MMHUB_VM_INVALIDATE_ENG0_SEM = MMHUB_SEGMENT_0 + 0xBB1
MMHUB_VM_INVALIDATE_ENG0_ACK = MMHUB_SEGMENT_0 + 0xBD5
VM_CONTEXT0_PAGE_TABLE_BASE_ADDR_LO32 = MMHUB_SEGMENT_0 + 0xC0B
VM_CONTEXT0_PAGE_TABLE_BASE_ADDR_HI32 = MMHUB_SEGMENT_0 + 0xC0C
VM_CONTEXT0_PAGE_TABLE_START_ADDR_LO32 = MMHUB_SEGMENT_0 + 0xC2B
VM_CONTEXT0_PAGE_TABLE_START_ADDR_HI32 = MMHUB_SEGMENT_0 + 0xC2C
MC_VM_FB_LOCATION_BASE = MMHUB_SEGMENT_0 + 0xC9C
MC_VM_FB_LOCATION_TOP = MMHUB_SEGMENT_0 + 0xC9D
# gc_9_4_3_offset.h
GC_VM_INVALIDATE_ENG0_SEM = GC_SEGMENT_0 + 0x871
GC_VM_INVALIDATE_ENG0_ACK = GC_SEGMENT_0 + 0x895

INVALIDATION_ENGINE_COUNT = 18
SEMAPHORE_ACQUIRED = 1
# MC_VM_FB_LOCATION_* and MC_VM_XGMI_LFB_SIZE are in units of 16 MiB.
FB_LOCATION_SHIFT = 24
# The GPU address at which the VRAM of the hive starts.
FB_BASE = 0x200_0000_0000

PAGE_SIZE = 4096
PAGE_ADDRESS_MASK = 0xFFFF_FFFF_F000
AMDGPU_PTE_SYSTEM = 1 << 1
PTE = struct.Struct("<Q")


class GpuMemory:
    """Reads and writes by GPU address. `vram` is a sparse file that QEMU maps as BAR 0."""

    def __init__(self, board: Board, registers: RegisterFile, guest_ram: GuestRam) -> None:
        self._board = board
        self._registers = registers
        self._guest_ram = guest_ram
        self.vram_file_descriptor = os.memfd_create(f"vram{board.index}")
        os.ftruncate(self.vram_file_descriptor, board.chip.vram_bar_size)
        self.vram = mmap.mmap(self.vram_file_descriptor, board.chip.vram_bar_size)

        # The model has no TLB, so every invalidation is complete at once.
        for die_offsets, semaphore, acknowledgement in (
            (XCC_OFFSETS, GC_VM_INVALIDATE_ENG0_SEM, GC_VM_INVALIDATE_ENG0_ACK),
            (AID_OFFSETS, MMHUB_VM_INVALIDATE_ENG0_SEM, MMHUB_VM_INVALIDATE_ENG0_ACK),
        ):
            for die_offset in die_offsets:
                for engine_index in range(INVALIDATION_ENGINE_COUNT):
                    registers.add_constant(semaphore + die_offset + engine_index, SEMAPHORE_ACQUIRED)
                    registers.add_constant(acknowledgement + die_offset + engine_index, UINT32_MAX)

    def reset(self) -> None:
        fb_top = FB_BASE + self._board.gpu_count * self._board.chip.hbm_size - 1
        for offset in AID_OFFSETS:
            self._registers[MC_VM_FB_LOCATION_BASE + offset] = FB_BASE >> FB_LOCATION_SHIFT
            self._registers[MC_VM_FB_LOCATION_TOP + offset] = fb_top >> FB_LOCATION_SHIFT

    def clear_vram(self) -> None:
        """Zero VRAM, and return its pages to the host."""
        self.vram.madvise(mmap.MADV_REMOVE)

    def write_vram(self, offset: int, data: bytes) -> None:
        self.vram[offset : offset + len(data)] = data

    def read(self, address: int, size: int) -> bytes:
        return b"".join(mapping[start:end] for mapping, start, end in self._translate_range(address, size))

    def write(self, address: int, data: bytes) -> None:
        position = 0
        for mapping, start, end in self._translate_range(address, len(data)):
            mapping[start:end] = data[position : position + end - start]
            position += end - start

    def read_dwords(self, address: int, count: int) -> tuple[int, ...]:
        return struct.unpack(f"<{count}I", self.read(address, count * DWORD_SIZE))

    def write_dwords(self, address: int, *dwords: int) -> None:
        self.write(address, struct.pack(f"<{len(dwords)}I", *dwords))

    def write_qwords(self, address: int, *qwords: int) -> None:
        self.write(address, struct.pack(f"<{len(qwords)}Q", *qwords))

    def _translate_range(self, address: int, size: int) -> Iterator[tuple[mmap.mmap, int, int]]:
        """Yield the mapping, start offset and end offset of each contiguous part of the range."""
        vram_offset = address - FB_BASE - self._board.vram_base_offset
        if 0 <= vram_offset < self._board.chip.hbm_size:
            yield self.vram, vram_offset, vram_offset + size
            return
        end_address = address + size
        while address < end_address:
            part_size = min(end_address - address, PAGE_SIZE - address % PAGE_SIZE)
            mapping, offset = self._translate_gart_address(address)
            yield mapping, offset, offset + part_size
            address += part_size

    def _translate_gart_address(self, address: int) -> tuple[mmap.mmap, int]:
        table_address = PAGE_ADDRESS_MASK & self._registers.get_pair(
            VM_CONTEXT0_PAGE_TABLE_BASE_ADDR_LO32, VM_CONTEXT0_PAGE_TABLE_BASE_ADDR_HI32
        )
        first_page = self._registers.get_pair(
            VM_CONTEXT0_PAGE_TABLE_START_ADDR_LO32, VM_CONTEXT0_PAGE_TABLE_START_ADDR_HI32
        )
        page_index = (address & PAGE_ADDRESS_MASK) // PAGE_SIZE - first_page
        vram_base_offset = self._board.vram_base_offset
        (entry,) = PTE.unpack_from(self.vram, table_address - vram_base_offset + page_index * PTE.size)
        physical_address = (entry & PAGE_ADDRESS_MASK) + address % PAGE_SIZE
        if entry & AMDGPU_PTE_SYSTEM:
            return self._guest_ram.translate_address(physical_address)
        if not 0 <= physical_address - vram_base_offset < self._board.chip.hbm_size:
            raise LookupError(
                f"GPU address {address:#x} has PTE {entry:#x}, which is outside this GPU's VRAM"
            )
        return self.vram, physical_address - vram_base_offset
