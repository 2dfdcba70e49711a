"""What the PSP must know about the firmware files that the guest loads (amdgpu_ucode.h)."""

import struct
from dataclasses import dataclass
from pathlib import Path

from tools.gpu_model.chips import Chip, HardwareId

# struct common_firmware_header: ucode_version.
COMMON_HEADER = struct.Struct("<16xI12x")
# struct ta_firmware_header_v2_0: ta_fw_bin_count.
TA_HEADER = struct.Struct(f"<{COMMON_HEADER.size}xI")
# struct psp_fw_bin_desc: fw_type and size_bytes.
TA_DESCRIPTOR = struct.Struct("<I8xI")
TA_FW_TYPE_PSP_XGMI = 2
TA_FW_TYPE_PSP_RAS = 3


@dataclass(frozen=True)
class PspFirmware:
    # Linux 7.3 resets a GPU whose secure OS has another version than the file.
    sos_version: int
    # The command that loads a trusted application does not give its type, so the size identifies it.
    xgmi_ta_size: int
    ras_ta_size: int | None


def read_psp_firmware(firmware_directory: Path, chip: Chip) -> PspFirmware:
    prefix = "psp_{}_{}_{}".format(*chip.ip_versions[HardwareId.MP0])
    (sos_version,) = COMMON_HEADER.unpack_from((firmware_directory / f"{prefix}_sos.bin").read_bytes())
    ta_path = firmware_directory / f"{prefix}_ta.bin"
    ta_file = ta_path.read_bytes()
    (ta_count,) = TA_HEADER.unpack_from(ta_file)
    descriptors = ta_file[TA_HEADER.size : TA_HEADER.size + ta_count * TA_DESCRIPTOR.size]
    sizes_by_type = dict(TA_DESCRIPTOR.iter_unpack(descriptors))
    if TA_FW_TYPE_PSP_XGMI not in sizes_by_type:
        raise ValueError(f"{ta_path} contains no XGMI trusted application")
    return PspFirmware(sos_version, sizes_by_type[TA_FW_TYPE_PSP_XGMI], sizes_by_type.get(TA_FW_TYPE_PSP_RAS))
