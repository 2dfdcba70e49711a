"""What the host's driver provides to a virtual function: the mailbox (mxgpu_nv.h) and the PF2VF data."""

import logging
from collections.abc import Callable
from enum import IntEnum

from tools.gpu_model.memory import GpuMemory
from tools.gpu_model.nbio import BIOS_SCRATCH_0
from tools.gpu_model.registers import NBIO_SEGMENT_2, RegisterFile
from tools.gpu_model.state import Board
from tools.gpu_model.tables.pf2vf import PF2VF_OFFSET, build_pf2vf_info
from tools.gpu_model.tables.vbios import build_vbios

logger = logging.getLogger(__name__)

# nbio_7_9_0_offset.h
RCC_IOV_FUNC_IDENTIFIER = NBIO_SEGMENT_2 + 0xC5
MAILBOX_MSGBUF_TRN_DW0 = NBIO_SEGMENT_2 + 0x136
MAILBOX_MSGBUF_RCV_DW0 = NBIO_SEGMENT_2 + 0x13A
MAILBOX_CONTROL = NBIO_SEGMENT_2 + 0x13E

FUNC_IDENTIFIER_VF = 1 << 0
IOV_ENABLE = 1 << 31
TRN_MSG_VALID = 1 << 0
TRN_MSG_ACK = 1 << 1
RCV_MSG_VALID = 1 << 8
RCV_MSG_ACK = 1 << 9


class Request(IntEnum):
    """`IDH_*` of enum idh_request."""

    REQ_GPU_INIT_ACCESS = 1
    REL_GPU_INIT_ACCESS = 2
    REQ_GPU_FINI_ACCESS = 3
    REL_GPU_FINI_ACCESS = 4
    REQ_GPU_RESET_ACCESS = 5
    REQ_GPU_INIT_DATA = 6
    LOG_VF_ERROR = 200
    READY_TO_RESET = 201


class Event(IntEnum):
    """`IDH_*` of enum idh_event."""

    READY_TO_ACCESS_GPU = 1
    REQ_GPU_INIT_DATA_READY = 7


class SriovHost:
    """Grants every request at once. `reset_function` performs a function level reset."""

    def __init__(
        self, board: Board, registers: RegisterFile, memory: GpuMemory, reset_function: Callable[[], None]
    ) -> None:
        self._board = board
        self._registers = registers
        self._memory = memory
        self._reset_function = reset_function
        registers.add_constant(RCC_IOV_FUNC_IDENTIFIER, FUNC_IDENTIFIER_VF | IOV_ENABLE)
        registers.add_write_handler(MAILBOX_CONTROL, self._write_control)

    def _write_control(self, value: int) -> None:
        control = 0 if value & RCV_MSG_ACK else value & RCV_MSG_VALID
        if value & TRN_MSG_VALID:
            control |= TRN_MSG_VALID | TRN_MSG_ACK
            if not value & TRN_MSG_ACK and (
                event := self._run_request(self._registers[MAILBOX_MSGBUF_TRN_DW0])
            ):
                self._registers[MAILBOX_MSGBUF_RCV_DW0] = event
                control |= RCV_MSG_VALID
        self._registers[MAILBOX_CONTROL] = control

    def _run_request(self, request: int) -> Event | None:
        match request:
            case Request.REQ_GPU_INIT_DATA:
                self._write_init_data()
                return Event.REQ_GPU_INIT_DATA_READY
            case Request.REQ_GPU_INIT_ACCESS | Request.REQ_GPU_FINI_ACCESS:
                return Event.READY_TO_ACCESS_GPU
            case Request.REQ_GPU_RESET_ACCESS:
                self._reset_function()
                return Event.READY_TO_ACCESS_GPU
            case Request.REL_GPU_INIT_ACCESS | Request.REL_GPU_FINI_ACCESS:
                return None
            case Request.LOG_VF_ERROR | Request.READY_TO_RESET:
                return None
        logger.warning("unknown SR-IOV mailbox request %d", request)
        return None

    def _write_init_data(self) -> None:
        self._memory.write_vram(0, build_vbios(self._board.chip, BIOS_SCRATCH_0))
        self._memory.write_vram(PF2VF_OFFSET, build_pf2vf_info(self._board))
