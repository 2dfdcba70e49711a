"""The XGMI fabric: the GPU's position in the hive, its links, and the PSP's trusted application for it."""

import struct
from enum import IntEnum
from functools import partial

from tools.gpu_model.bits import DWORD_SIZE, BitField
from tools.gpu_model.chips import AID_COUNT, XGMI_LINKS_PER_AID, HardwareId
from tools.gpu_model.memory import FB_LOCATION_SHIFT, GpuMemory
from tools.gpu_model.registers import GC_SEGMENT_0, SMUIO_SEGMENT_1, XCC_OFFSETS, RegisterFile
from tools.gpu_model.state import Board

# gc_9_4_3_offset.h
MC_VM_XGMI_LFB_CNTL = GC_SEGMENT_0 + 0x957
MC_VM_XGMI_LFB_SIZE = GC_SEGMENT_0 + 0x958
# smuio_13_0_3_offset.h
SMUIO_MCM_CONFIG = SMUIO_SEGMENT_1 + 0x23

PF_LFB_REGION = BitField(0, 4)
PF_MAX_REGION = BitField(4, 4)
PKG_TYPE = BitField(2, 4)
SOCKET_ID = BitField(8, 4)
PKG_TYPE_OAM = 1

# The SMN byte addresses of the state of an AID's links, by XGMI version (amdgpu_xgmi.c).
PCS_STATE_HIST1 = {(6, 4, 0): (0x11A00070, 0x11B00070), (6, 4, 1): (0x12100070, 0x11B00070)}
PCS_STATE_LS0 = 0x81
PCS_STATE_DOWN = 0
SMN_AID_ID = BitField(32, 2)
SMN_REMOTE_AID = 1 << 34
LINK_COUNT = AID_COUNT * XGMI_LINKS_PER_AID

HIVE_ID = 0xC0FFEE12_3456789A
FIRST_NODE_ID = 0x5EED0000_00000100

# Offsets in struct ta_xgmi_shared_memory.
IN_MESSAGE_OFFSET = 16
OUT_MESSAGE_OFFSET = 1048
NODES_OFFSET = 8
# struct ta_xgmi_node_info: node_id, num_hops and is_sharing_enabled. In ta_xgmi_peer_link_info, which has
# the same size, num_links is where num_hops is.
NODE_INFO = struct.Struct("<QBB6x")


class TaCommand(IntEnum):
    """`TA_COMMAND_XGMI__*` of ta_xgmi_if.h. The other commands succeed without output."""

    GET_NODE_ID = 0x1
    GET_HIVE_ID = 0x2
    GET_TOPOLOGY_INFO = 0x3
    GET_PEER_LINKS = 0xB


class Xgmi:
    """A node of a fully connected hive, with one link to each peer."""

    def __init__(self, board: Board, registers: RegisterFile, memory: GpuMemory) -> None:
        self._board = board
        self._registers = registers
        self._memory = memory
        self._node_id = FIRST_NODE_ID + board.index
        self._disabled_links: set[int] = set()
        state_addresses = PCS_STATE_HIST1[board.chip.ip_versions[HardwareId.XGMI]]
        for link_index in range(LINK_COUNT):
            aid_index, port_index = divmod(link_index, XGMI_LINKS_PER_AID)
            aid_base = SMN_REMOTE_AID | SMN_AID_ID.encode(aid_index) if aid_index else 0
            address = (aid_base + state_addresses[port_index]) // DWORD_SIZE
            registers.add_read_handler(address, partial(self._read_link_state, link_index))

    def reset(self) -> None:
        board = self._board
        self._registers[SMUIO_MCM_CONFIG] = PKG_TYPE.encode(PKG_TYPE_OAM) | SOCKET_ID.encode(board.index)
        regions = PF_MAX_REGION.encode(board.gpu_count - 1) | PF_LFB_REGION.encode(board.index)
        for offset in XCC_OFFSETS:
            self._registers[MC_VM_XGMI_LFB_CNTL + offset] = regions
            self._registers[MC_VM_XGMI_LFB_SIZE + offset] = board.chip.hbm_size >> FB_LOCATION_SHIFT

    def disable_link(self, link_index: int) -> None:
        if not 0 <= link_index < LINK_COUNT:
            raise ValueError(f"link_index is {link_index}, expected 0 to {LINK_COUNT - 1}")
        self._disabled_links.add(link_index)

    def enable_links(self) -> None:
        self._disabled_links.clear()

    def run_ta_command(self, command: int, shared_memory_address: int) -> None:
        input_address = shared_memory_address + IN_MESSAGE_OFFSET
        output_address = shared_memory_address + OUT_MESSAGE_OFFSET
        match command:
            case TaCommand.GET_NODE_ID:
                self._memory.write_qwords(output_address, self._node_id)
            case TaCommand.GET_HIVE_ID:
                self._memory.write_qwords(output_address, HIVE_ID)
            case TaCommand.GET_TOPOLOGY_INFO:
                self._describe_nodes(input_address, output_address)
            case TaCommand.GET_PEER_LINKS:
                # For this command the driver lists the nodes in the output message.
                self._describe_nodes(output_address, output_address)

    def _describe_nodes(self, request_address: int, output_address: int) -> None:
        (node_count,) = self._memory.read_dwords(request_address, 1)
        nodes = self._memory.read(request_address + NODES_OFFSET, node_count * NODE_INFO.size)
        descriptions = (
            NODE_INFO.pack(node_id, node_id != self._node_id, True)
            for node_id, _, _ in NODE_INFO.iter_unpack(nodes)
        )
        self._memory.write_dwords(output_address, node_count)
        self._memory.write(output_address + NODES_OFFSET, b"".join(descriptions))

    def _read_link_state(self, link_index: int) -> int:
        return PCS_STATE_DOWN if link_index in self._disabled_links else PCS_STATE_LS0
