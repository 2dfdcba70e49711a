"""The compute and memory partition modes, which the PSP switches and the driver reads from registers."""

from tools.gpu_model.bits import BitField
from tools.gpu_model.chips import XCC_COUNT, Chip
from tools.gpu_model.registers import GC_SEGMENT_1, NBIO_SEGMENT_2, XCC_OFFSETS, RegisterFile

# nbio_7_9_0_offset.h
PARTITION_COMPUTE_CAP = NBIO_SEGMENT_2 + 0x161
PARTITION_MEM_CAP = NBIO_SEGMENT_2 + 0x162
PARTITION_COMPUTE_STATUS = NBIO_SEGMENT_2 + 0x163
PARTITION_MEM_STATUS = NBIO_SEGMENT_2 + 0x164
# gc_9_4_3_offset.h
CP_HYP_XCP_CTL = GC_SEGMENT_1 + 0x5828

PARTITION_MODE = BitField(4, 4)
NPS_MODE = BitField(4, 8)
NPS_SWITCH_REQUESTED = 0x8
VIRTUAL_XCC_ID = BitField(0, 3)
NUM_XCC_IN_XCP = BitField(3, 4)

# enum amdgpu_gfx_partition by the count of partitions: SPX, DPX, QPX and CPX.
COMPUTE_MODES = {1: 0, 2: 1, 4: 3, 8: 4}


def _encode_nps_mode(memory_partition: int) -> int:
    return 1 << (memory_partition - 1)


class Partitions:
    """`memory_partition` is the current NPS mode. It persists across resets and guest reboots."""

    def __init__(self, chip: Chip, registers: RegisterFile, memory_partition: int) -> None:
        self._chip = chip
        self._registers = registers
        self.memory_partition = self._requested_memory_partition = memory_partition
        registers.add_constant(PARTITION_COMPUTE_CAP, sum(1 << mode for mode in COMPUTE_MODES.values()))
        registers.add_constant(PARTITION_MEM_CAP, sum(map(_encode_nps_mode, chip.memory_partitions)))

    def reset(self) -> None:
        self.memory_partition = self._requested_memory_partition
        self._registers[PARTITION_MEM_STATUS] = NPS_MODE.encode(_encode_nps_mode(self.memory_partition))
        self.set_compute_partition_count(self._chip.memory_partitions[self.memory_partition])

    def request_memory_partition(self, memory_partition: int) -> None:
        """Switch at the next reset. A driver that loads while the request is pending starts that reset."""
        self._requested_memory_partition = memory_partition
        self._registers[PARTITION_MEM_STATUS] |= NPS_SWITCH_REQUESTED

    def set_compute_partition_count(self, partition_count: int) -> None:
        self._registers[PARTITION_COMPUTE_STATUS] = PARTITION_MODE.encode(COMPUTE_MODES[partition_count])
        xccs_per_partition = XCC_COUNT // partition_count
        for xcc_index, offset in enumerate(XCC_OFFSETS):
            virtual_id = VIRTUAL_XCC_ID.encode(xcc_index % xccs_per_partition)
            self._registers[CP_HYP_XCP_CTL + offset] = NUM_XCC_IN_XCP.encode(xccs_per_partition) | virtual_id
