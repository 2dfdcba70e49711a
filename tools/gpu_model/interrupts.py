"""The interrupt handler block (IH): a ring of interrupt vectors in guest RAM, and one MSI."""

import struct

from tools.gpu_model.bits import DWORD_SIZE, BitField
from tools.gpu_model.guest_ram import GuestRam
from tools.gpu_model.registers import OSSSYS_SEGMENT_0, RegisterFile
from tools.gpu_model.vfio_user import VFIO_PCI_MSI_IRQ_INDEX, IrqVectors

# osssys_4_4_2_offset.h
IH_RB_CNTL = OSSSYS_SEGMENT_0 + 0x80
IH_RB_BASE = OSSSYS_SEGMENT_0 + 0x81
IH_RB_BASE_HI = OSSSYS_SEGMENT_0 + 0x82
IH_RB_WPTR = OSSSYS_SEGMENT_0 + 0x84
IH_RB_WPTR_ADDR_HI = OSSSYS_SEGMENT_0 + 0x85
IH_RB_WPTR_ADDR_LO = OSSSYS_SEGMENT_0 + 0x86

RB_ENABLE = BitField(0, 1)
RB_SIZE = BitField(1, 5)
RB_BASE_SHIFT = 8

# client_id, src_id, ring_id and node_id, as amdgpu_ih_decode_iv_helper reads them.
INTERRUPT_VECTOR = struct.Struct("<BBB11xB17x")


class InterruptHandler:
    def __init__(self, registers: RegisterFile, guest_ram: GuestRam) -> None:
        self._registers = registers
        self._guest_ram = guest_ram
        self.irq_vectors = IrqVectors(VFIO_PCI_MSI_IRQ_INDEX, count=1)

    def send_msi(self) -> None:
        if RB_ENABLE.decode(self._registers[IH_RB_CNTL]):
            self.irq_vectors.send_interrupt(0)

    def send_vector(self, client_id: int, source_id: int, ring_id: int, node_id: int) -> None:
        """Append a vector to the ring and send an MSI, unless the driver has disabled the ring."""
        registers = self._registers
        if not RB_ENABLE.decode(registers[IH_RB_CNTL]):
            return
        ring_address = registers.get_pair(IH_RB_BASE, IH_RB_BASE_HI) << RB_BASE_SHIFT
        ring_size = DWORD_SIZE << RB_SIZE.decode(registers[IH_RB_CNTL])
        vector = INTERRUPT_VECTOR.pack(client_id, source_id, ring_id, node_id)
        self._guest_ram.write(ring_address + registers[IH_RB_WPTR], vector)
        registers[IH_RB_WPTR] = (registers[IH_RB_WPTR] + len(vector)) % ring_size
        writeback_address = registers.get_pair(IH_RB_WPTR_ADDR_LO, IH_RB_WPTR_ADDR_HI)
        self._guest_ram.write(writeback_address, struct.pack("<I", registers[IH_RB_WPTR]))
        self.send_msi()
