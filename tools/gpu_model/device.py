"""One GPU: its blocks, behind the regions of a PCI device."""

from tools.gpu_model.bits import DWORD_SIZE
from tools.gpu_model.chips import MIB
from tools.gpu_model.firmware import PspFirmware
from tools.gpu_model.gfx import GraphicsCore
from tools.gpu_model.guest_ram import GuestRam
from tools.gpu_model.interrupts import InterruptHandler
from tools.gpu_model.memory import GpuMemory
from tools.gpu_model.nbio import Nbio
from tools.gpu_model.partitions import Partitions
from tools.gpu_model.pci_config import PCI_CFG_SPACE_EXP_SIZE, PciConfig
from tools.gpu_model.psp import Psp
from tools.gpu_model.registers import RegisterFile
from tools.gpu_model.rings.pm4 import CommandProcessors
from tools.gpu_model.rings.ring import Doorbells, SharedBlocks
from tools.gpu_model.rings.sdma import CopyEngines
from tools.gpu_model.smu import Smu
from tools.gpu_model.sriov import SriovHost
from tools.gpu_model.state import AccessCounter, Board
from tools.gpu_model.vfio_user import VFIO_PCI_CONFIG_REGION_INDEX, Region
from tools.gpu_model.xgmi import Xgmi

VRAM_BAR = 0
DOORBELL_BAR = 2
REGISTER_BAR = 5
DOORBELL_BAR_SIZE = 8 * MIB
REGISTER_BAR_SIZE = 16 * MIB
DOORBELL_SIZE = 8


class Device:
    """Implements `vfio_user.PciDevice`. Each block adds its register handlers when it is constructed."""

    def __init__(self, board: Board, firmware: PspFirmware, memory_partition: int) -> None:
        self.board = board
        self.is_on_bus = True
        self.counter = counter = AccessCounter()
        self.guest_ram = GuestRam()
        self.config = PciConfig(board.chip)
        self.registers = registers = RegisterFile()
        self.memory = memory = GpuMemory(board, registers, self.guest_ram)
        self.interrupts = interrupts = InterruptHandler(registers, self.guest_ram)
        self.irq_vectors = interrupts.irq_vectors
        self.doorbells = doorbells = Doorbells()
        self.partitions = Partitions(board.chip, registers, memory_partition)
        self.nbio = Nbio(board, registers, memory, interrupts, self.partitions)
        self.xgmi = Xgmi(board, registers, memory)
        self.psp = Psp(board, firmware, registers, memory, self.partitions, self.xgmi)
        self.graphics_core = GraphicsCore(board.chip, registers)
        blocks = SharedBlocks(registers, memory, doorbells, interrupts, counter)
        self.command_processors, self.copy_engines = CommandProcessors(blocks), CopyEngines(blocks)
        self.smu = Smu(board, registers, memory, self.copy_engines, counter, self._serve_reset_request)
        if board.chip.is_virtual_function:
            self.sriov_host = SriovHost(board, registers, memory, self._serve_reset_request)
        self.regions = {
            VRAM_BAR: Region(board.chip.vram_bar_size, memory.vram_file_descriptor),
            DOORBELL_BAR: Region(DOORBELL_BAR_SIZE),
            REGISTER_BAR: Region(REGISTER_BAR_SIZE),
            VFIO_PCI_CONFIG_REGION_INDEX: Region(PCI_CFG_SPACE_EXP_SIZE),
        }
        self.reset()

    def reset(self) -> None:
        """Return to the power-on state, as when the guest reboots."""
        self.config.reset()
        self.memory.clear_vram()
        self._reset_gpu(is_whole_chip=True)

    def _serve_reset_request(self, is_whole_chip: bool = True) -> None:
        self.counter.counts.resets += 1
        self._reset_gpu(is_whole_chip)

    def _reset_gpu(self, is_whole_chip: bool) -> None:
        self.copy_engines.reset()
        if is_whole_chip:
            self.registers.clear_values()
            for block in (
                self.memory,
                self.doorbells,
                self.partitions,
                self.nbio,
                self.xgmi,
                self.psp,
                self.smu,
            ):
                block.reset()

    def read_region(self, region_index: int, offset: int, size: int) -> bytes:
        self._count_access(region_index)
        if not self.is_on_bus:
            return b"\xff" * size
        if region_index == REGISTER_BAR:
            return self.registers.read_bytes(offset, size)
        if region_index == VFIO_PCI_CONFIG_REGION_INDEX:
            return self.config.read(offset, size)
        if region_index == VRAM_BAR:
            return self.memory.vram[offset : offset + size]
        return bytes(size)

    def write_region(self, region_index: int, offset: int, data: bytes) -> None:
        self._count_access(region_index)
        if not self.is_on_bus:
            return
        if region_index == REGISTER_BAR:
            self.registers.write_bytes(offset, data)
        elif region_index == VFIO_PCI_CONFIG_REGION_INDEX:
            self.config.write(offset, data)
        elif region_index == VRAM_BAR:
            self.memory.write_vram(offset, data)
        elif region_index == DOORBELL_BAR and len(data) == DOORBELL_SIZE:
            self.doorbells.write(offset // DWORD_SIZE, int.from_bytes(data, "little"))

    def _count_access(self, region_index: int) -> None:
        if region_index == REGISTER_BAR:
            self.counter.counts.register_accesses += 1
        elif region_index == VFIO_PCI_CONFIG_REGION_INDEX:
            self.counter.counts.config_accesses += 1
