"""The data that the host shares with a virtual function, in version 1 of amdgv_sriovmsg.h's VRAM layout."""

import struct

from tools.gpu_model.chips import RAS_BLOCKS
from tools.gpu_model.state import Board

# The VBIOS comes first. The VF2PF data, the bad pages and the RAS telemetry follow the PF2VF data.
PF2VF_OFFSET = 64 << 10
SHARED_REGION_SIZE_KIB = 132

PF2VF_SIZE = 1024
PF2VF_VERSION = 2
# The function has the whole GPU, so the driver may use the SMU.
PP_ONE_VF_MODE = 1 << 4
# ras_en_caps is valid. Linux 7.3 dereferences a null pointer if a function has no RAS capability.
RAS_CAPS = 1 << 9
POISON_PROPAGATION_MODE = 1 << 20
VF2PF_UPDATE_INTERVAL_MS = 2000

# struct amd_sriov_msg_pf2vf_info: size, version and checksum; then feature_flags, vf2pf_update_interval_ms,
# uuid and ras_en_caps.
PF2VF_HEADER = struct.Struct("<II8xI")
PF2VF_BODY = struct.Struct("<I64xIQ104xQ")


def build_pf2vf_info(board: Board) -> bytes:
    body = PF2VF_BODY.pack(
        PP_ONE_VF_MODE | RAS_CAPS,
        VF2PF_UPDATE_INTERVAL_MS,
        board.get_die_serial_number(0),
        RAS_BLOCKS | POISON_PROPAGATION_MODE,
    )
    checksum = sum(PF2VF_HEADER.pack(PF2VF_SIZE, PF2VF_VERSION, 0) + body)
    return (PF2VF_HEADER.pack(PF2VF_SIZE, PF2VF_VERSION, checksum) + body).ljust(PF2VF_SIZE, b"\0")
