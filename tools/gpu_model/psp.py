"""The security processor (PSP, MP0): its boot handshake and its command ring (psp_gfx_if.h)."""

import struct
from enum import IntEnum

from tools.gpu_model.bits import DWORD_SIZE
from tools.gpu_model.chips import MIB, RAS_BLOCKS
from tools.gpu_model.firmware import PspFirmware
from tools.gpu_model.interrupts import IH_RB_CNTL
from tools.gpu_model.memory import GpuMemory
from tools.gpu_model.partitions import Partitions
from tools.gpu_model.registers import MP_SEGMENT_0, RegisterFile
from tools.gpu_model.state import Board
from tools.gpu_model.xgmi import Xgmi

# mp_13_0_2_offset.h. psp_v13_0.c uses the mailbox registers by number.
MP0_SMN_C2PMSG_0 = MP_SEGMENT_0 + 0x40
C2PMSG_33_VMBX_STATUS = MP0_SMN_C2PMSG_0 + 33
C2PMSG_35_BOOTLOADER_STATUS = MP0_SMN_C2PMSG_0 + 35
C2PMSG_58_SOS_VERSION = MP0_SMN_C2PMSG_0 + 58
C2PMSG_64_RING_CONTROL = MP0_SMN_C2PMSG_0 + 64
C2PMSG_67_RING_WPTR = MP0_SMN_C2PMSG_0 + 67
C2PMSG_69_RING_ADDRESS_LO = MP0_SMN_C2PMSG_0 + 69
C2PMSG_70_RING_ADDRESS_HI = MP0_SMN_C2PMSG_0 + 70
C2PMSG_71_RING_SIZE = MP0_SMN_C2PMSG_0 + 71
C2PMSG_81_SIGN_OF_LIFE = MP0_SMN_C2PMSG_0 + 81
C2PMSG_101_VF_RING_CONTROL = MP0_SMN_C2PMSG_0 + 101
# Holds the low half of the ring's address until the ring is created.
C2PMSG_102_VF_RING_WPTR = MP0_SMN_C2PMSG_0 + 102
C2PMSG_103_VF_RING_ADDRESS_HI = MP0_SMN_C2PMSG_0 + 103
C2PMSG_127_RAS_CAPABILITY = MP0_SMN_C2PMSG_0 + 127

GFX_FLAG_RESPONSE = 1 << 31
GFX_CTRL_CMD_ID_INIT_GPCOM_RING = 0x20000
GFX_CTRL_CMD_ID_CONSUME_CMD = 0x90000
VF_RING_SIZE = 4096
RAS_POISON_MODE = 1 << 24
TMR_SIZE = 4 * MIB
STATUS_SUCCESS = 0

# struct psp_gfx_rb_frame: cmd_buf_addr, fence_addr and fence_value.
RING_FRAME = struct.Struct("<Q4xQI40x")
# struct psp_gfx_cmd_resp: cmd_id, and the start of union psp_gfx_commands.
COMMAND = struct.Struct("<8xI16x32s")
RESPONSE_OFFSET = 864
# struct psp_gfx_resp: status, session_id and tmr_size.
RESPONSE = struct.Struct("<II8xI")
# struct psp_gfx_cmd_load_ta: app_len and cmd_buf_phy_addr.
LOAD_TA = struct.Struct("<8xIQ")
# struct psp_gfx_cmd_invoke_cmd: session_id and ta_cmd_id.
INVOKE_CMD = struct.Struct("<II")
# struct psp_gfx_cmd_reg_prog: reg_value and reg_id.
PROG_REG = struct.Struct("<II")
PSP_REG_IH_RB_CNTL = 0
# struct psp_gfx_cmd_sriov_spatial_part and psp_gfx_cmd_memory_part: mode.
PARTITION_MODE = struct.Struct("<I")
# ta_ras_if.h: the command, and the offsets of its input and output in struct ta_ras_shared_memory.
TA_RAS_QUERY_ADDRESS = 5
RAS_ERROR_ADDRESS_OFFSET = 24
RAS_PHYSICAL_ADDRESS_OFFSET = 1072


class GfxCommand(IntEnum):
    """`GFX_CMD_ID_*`. The other commands succeed without an effect."""

    LOAD_TA = 0x01
    INVOKE_CMD = 0x03
    PROG_REG = 0x0B
    SRIOV_SPATIAL_PART = 0x27
    FB_NPS_MODE = 0x48


class Psp:
    """While `is_silent` is set, the commands on the ring are not run. A reset does not clear it."""

    def __init__(
        self,
        board: Board,
        firmware: PspFirmware,
        registers: RegisterFile,
        memory: GpuMemory,
        partitions: Partitions,
        xgmi: Xgmi,
    ) -> None:
        self._board = board
        self._firmware = firmware
        self._registers = registers
        self._memory = memory
        self._partitions = partitions
        self._xgmi = xgmi
        self.is_silent = False
        self._ring_address = self._ring_size = self._read_pointer = 0
        self._last_session_id = 0
        # The size of each session's trusted application and the address of its shared memory, by session id.
        self._sessions: dict[int, tuple[int, int]] = {}
        registers.add_constant(C2PMSG_33_VMBX_STATUS, GFX_FLAG_RESPONSE)
        registers.add_constant(C2PMSG_35_BOOTLOADER_STATUS, GFX_FLAG_RESPONSE)
        registers.add_constant(C2PMSG_64_RING_CONTROL, GFX_FLAG_RESPONSE)
        registers.add_write_handler(C2PMSG_64_RING_CONTROL, self._restart_ring)
        registers.add_write_handler(C2PMSG_67_RING_WPTR, self._process_ring)
        registers.add_constant(C2PMSG_101_VF_RING_CONTROL, GFX_FLAG_RESPONSE)
        registers.add_write_handler(C2PMSG_101_VF_RING_CONTROL, self._control_vf_ring)

    def reset(self) -> None:
        self._read_pointer = self._last_session_id = 0
        self._sessions.clear()
        self._registers[C2PMSG_81_SIGN_OF_LIFE] = 1
        self._registers[C2PMSG_58_SOS_VERSION] = self._firmware.sos_version
        self._registers[C2PMSG_127_RAS_CAPABILITY] = RAS_BLOCKS | RAS_POISON_MODE

    def _restart_ring(self, _control_command: int) -> None:
        """Creating and destroying the ring both leave it empty."""
        self._ring_address = self._registers.get_pair(C2PMSG_69_RING_ADDRESS_LO, C2PMSG_70_RING_ADDRESS_HI)
        self._ring_size = self._registers[C2PMSG_71_RING_SIZE]
        self._read_pointer = self._registers[C2PMSG_67_RING_WPTR] = 0

    def _control_vf_ring(self, control_command: int) -> None:
        registers = self._registers
        if control_command == GFX_CTRL_CMD_ID_INIT_GPCOM_RING:
            self._ring_address = registers.get_pair(C2PMSG_102_VF_RING_WPTR, C2PMSG_103_VF_RING_ADDRESS_HI)
            self._ring_size = VF_RING_SIZE
            self._read_pointer = registers[C2PMSG_102_VF_RING_WPTR] = 0
        elif control_command == GFX_CTRL_CMD_ID_CONSUME_CMD:
            self._process_ring(registers[C2PMSG_102_VF_RING_WPTR])

    def _process_ring(self, write_pointer: int) -> None:
        if self.is_silent:
            return
        start = self._read_pointer * DWORD_SIZE
        pending_size = (write_pointer * DWORD_SIZE - start) % self._ring_size
        self._read_pointer = write_pointer
        for offset in range(start, start + pending_size, RING_FRAME.size):
            frame = self._memory.read(self._ring_address + offset % self._ring_size, RING_FRAME.size)
            command_address, fence_address, fence_value = RING_FRAME.unpack(frame)
            session_id = self._run_command(*COMMAND.unpack(self._memory.read(command_address, COMMAND.size)))
            response = RESPONSE.pack(STATUS_SUCCESS, session_id, TMR_SIZE)
            self._memory.write(command_address + RESPONSE_OFFSET, response)
            self._memory.write_dwords(fence_address, fence_value)

    def _run_command(self, command: int, arguments: bytes) -> int:
        """Return the id of the session that the command opened, or 0."""
        match command:
            case GfxCommand.LOAD_TA:
                self._last_session_id += 1
                self._sessions[self._last_session_id] = LOAD_TA.unpack_from(arguments)
                return self._last_session_id
            case GfxCommand.INVOKE_CMD:
                session_id, ta_command = INVOKE_CMD.unpack_from(arguments)
                application_size, address = self._sessions.get(session_id, (0, 0))
                if application_size == self._firmware.xgmi_ta_size and self._board.gpu_count > 1:
                    self._xgmi.run_ta_command(ta_command, address)
                elif application_size == self._firmware.ras_ta_size and ta_command == TA_RAS_QUERY_ADDRESS:
                    # An error's address in its bank is taken for its physical address.
                    error_address = self._memory.read(address + RAS_ERROR_ADDRESS_OFFSET, 8)
                    self._memory.write(address + RAS_PHYSICAL_ADDRESS_OFFSET, error_address)
            case GfxCommand.PROG_REG:
                value, register_id = PROG_REG.unpack_from(arguments)
                if register_id == PSP_REG_IH_RB_CNTL:
                    self._registers.write(IH_RB_CNTL, value)
            case GfxCommand.SRIOV_SPATIAL_PART:
                self._partitions.set_compute_partition_count(*PARTITION_MODE.unpack_from(arguments))
            case GfxCommand.FB_NPS_MODE:
                self._partitions.request_memory_partition(*PARTITION_MODE.unpack_from(arguments))
        return 0
