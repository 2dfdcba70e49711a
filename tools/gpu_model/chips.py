"""The values that differ between the modelled products."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import IntEnum

MIB = 1 << 20
GIB = 1 << 30

# All modelled chips have this many compute dies (XCC), I/O dies (AID) and copy engines (SDMA).
XCC_COUNT = 8
AID_COUNT = 4
SDMA_PER_AID = 4
SDMA_COUNT = AID_COUNT * SDMA_PER_AID
UMC_PER_AID = 4
XGMI_LINKS_PER_AID = 2
MAX_GPU_COUNT = 8
# The blocks with RAS, as bits of enum amdgpu_ras_block: UMC, SDMA, GFX, MMHUB and XGMI_WAFL.
RAS_BLOCKS = sum(1 << block for block in (0, 1, 2, 3, 7))

IpVersion = tuple[int, int, int]


class HardwareId(IntEnum):
    """The IP blocks, as `*_HWID` in soc15_hw_ip.h."""

    MP1 = 1
    THM = 3
    SMUIO = 4
    GC = 11
    VCN = 12
    MMHUB = 34
    ATHUB = 35
    OSSSYS = 40
    HDP = 41
    SDMA0 = 42
    DF = 46
    NBIF = 108
    UMC = 150
    XGMI = 200
    MP0 = 255


@dataclass(frozen=True)
class Chip:
    """One product. The driver selects its code paths and firmware files by `ip_versions`."""

    name: str
    device_id: int
    product_name: str
    part_number: str
    ip_versions: Mapping[HardwareId, IpVersion]
    hbm_size: int
    # The supported NPS modes, each with the count of compute partitions that the chip starts with in it.
    memory_partitions: Mapping[int, int]
    cus_per_shader_engine: int
    # The shader engines of each XCC whose last CU is fused off.
    harvested_shader_engines: tuple[int, ...]
    lds_size_kib: int
    max_gfx_clock_mhz: int
    power_limit_watts: int
    smu_firmware_version: int
    is_virtual_function: bool = False

    @property
    def vram_size(self) -> int:
        """The bytes of HBM that the firmware leaves to the driver."""
        return self.hbm_size - 16 * MIB

    @property
    def vram_bar_size(self) -> int:
        """The size of BAR 0: `hbm_size`, rounded up to a power of two."""
        return 1 << (self.hbm_size - 1).bit_length()


MI300X = Chip(
    name="MI300X",
    device_id=0x74A1,
    product_name="AMD Instinct MI300X OAM",
    part_number="102-G30211-00",
    ip_versions={
        HardwareId.GC: (9, 4, 3),
        HardwareId.SDMA0: (4, 4, 2),
        HardwareId.MMHUB: (1, 8, 0),
        HardwareId.VCN: (4, 0, 3),
        HardwareId.UMC: (12, 0, 0),
        HardwareId.NBIF: (7, 9, 0),
        HardwareId.MP0: (13, 0, 6),
        HardwareId.MP1: (13, 0, 6),
        HardwareId.OSSSYS: (4, 4, 2),
        HardwareId.HDP: (4, 4, 2),
        HardwareId.SMUIO: (13, 0, 3),
        HardwareId.ATHUB: (1, 8, 0),
        HardwareId.DF: (4, 6, 2),
        HardwareId.THM: (13, 0, 6),
        HardwareId.XGMI: (6, 4, 0),
    },
    hbm_size=192 * GIB,
    memory_partitions={1: 1, 4: 8},
    cus_per_shader_engine=10,
    harvested_shader_engines=(1, 3),
    lds_size_kib=64,
    max_gfx_clock_mhz=2100,
    power_limit_watts=750,
    smu_firmware_version=0x00557F00,
)

# An SR-IOV virtual function that has a whole MI300X, as a virtual machine sees it.
MI300X_VF = replace(MI300X, name="MI300X VF", device_id=0x74B5, is_virtual_function=True)

# Linux 6.12 does not support GC 9.5.0.
MI355X = Chip(
    name="MI355X",
    device_id=0x75A3,
    product_name="AMD Instinct MI355 OAM",
    part_number="102-G36236-00",
    ip_versions={
        **MI300X.ip_versions,
        HardwareId.GC: (9, 5, 0),
        HardwareId.SDMA0: (4, 4, 4),
        HardwareId.MMHUB: (1, 8, 1),
        HardwareId.VCN: (5, 0, 1),
        HardwareId.UMC: (12, 5, 0),
        HardwareId.NBIF: (7, 9, 1),
        HardwareId.MP0: (13, 0, 12),
        HardwareId.MP1: (13, 0, 12),
        HardwareId.XGMI: (6, 4, 1),
    },
    hbm_size=288 * GIB,
    memory_partitions={1: 1, 2: 2},
    cus_per_shader_engine=9,
    harvested_shader_engines=(0, 1, 2, 3),
    lds_size_kib=160,
    max_gfx_clock_mhz=2400,
    power_limit_watts=1400,
    smu_firmware_version=0x04560100,
)
