"""The graphics core (GC), apart from its queues: the CU fuses and the RLC's handshakes."""

from functools import partial

from tools.gpu_model.bits import BitField
from tools.gpu_model.chips import Chip
from tools.gpu_model.registers import (
    GC_SEGMENT_0,
    GC_SEGMENT_1,
    XCC_OFFSETS,
    RegisterFile,
    resolve_xcc_register,
)

# gc_9_4_3_offset.h
CC_GC_SHADER_ARRAY_CONFIG = GC_SEGMENT_0 + 0x26F
SCRATCH_REG0 = GC_SEGMENT_1 + 0x2040
SCRATCH_REG1 = GC_SEGMENT_1 + 0x2041
GRBM_GFX_INDEX = GC_SEGMENT_1 + 0x2200
RLC_SAFE_MODE = GC_SEGMENT_1 + 0x4C05
RLC_SPARE_INT = GC_SEGMENT_1 + 0x4CCC

SE_INDEX = BitField(16, 8)
INACTIVE_CUS = BitField(16, 16)
# The hardware's field has 20 bits, which are too few for the model's DIE_STRIDE.
RLCG_ADDRESS = BitField(0, 24)


class GraphicsCore:
    def __init__(self, chip: Chip, registers: RegisterFile) -> None:
        self._chip = chip
        self._registers = registers
        for xcc_index, offset in enumerate(XCC_OFFSETS):
            registers.add_read_handler(
                CC_GC_SHADER_ARRAY_CONFIG + offset, partial(self._read_cu_fuses, offset)
            )
            # The RLC acknowledges a command by clearing it.
            registers.add_constant(RLC_SAFE_MODE + offset, 0)
            registers.add_write_handler(RLC_SPARE_INT + offset, partial(self._write_through_rlc, xcc_index))

    def _write_through_rlc(self, xcc_index: int, _value: int) -> None:
        """Write a protected register on behalf of a virtual function (amdgpu_virt_rlcg_reg_rw)."""
        registers, offset = self._registers, XCC_OFFSETS[xcc_index]
        address = resolve_xcc_register(xcc_index, RLCG_ADDRESS.decode(registers[SCRATCH_REG1 + offset]))
        registers.write(address, registers[SCRATCH_REG0 + offset])
        registers[SCRATCH_REG1 + offset] = 0

    def _read_cu_fuses(self, xcc_offset: int) -> int:
        shader_engine = SE_INDEX.decode(self._registers[GRBM_GFX_INDEX + xcc_offset])
        if shader_engine not in self._chip.harvested_shader_engines:
            return 0
        return INACTIVE_CUS.encode(1 << (self._chip.cus_per_shader_engine - 1))
