"""PCI configuration space, with the names of linux/pci_regs.h. QEMU emulates the BARs and MSI on top."""

import struct
from collections.abc import Iterable
from typing import Any

from tools.gpu_model.bits import BitField, pack_fields
from tools.gpu_model.chips import Chip

PCI_CFG_SPACE_EXP_SIZE = 4096

PCI_VENDOR_ID = 0x00
PCI_DEVICE_ID = 0x02
PCI_COMMAND = 0x04
PCI_STATUS = 0x06
PCI_CLASS_REVISION = 0x08
PCI_CACHE_LINE_SIZE = 0x0C
PCI_BASE_ADDRESS_0 = 0x10
PCI_BASE_ADDRESS_2 = 0x18
PCI_SUBSYSTEM_VENDOR_ID = 0x2C
PCI_SUBSYSTEM_ID = 0x2E
PCI_CAPABILITY_LIST = 0x34

PM_CAPABILITY = 0x50
PCI_PM_PMC = PM_CAPABILITY + 0x02
PCI_PM_CTRL = PM_CAPABILITY + 0x04

EXPRESS_CAPABILITY = 0x64
PCI_EXP_FLAGS = EXPRESS_CAPABILITY + 0x02
PCI_EXP_DEVCAP = EXPRESS_CAPABILITY + 0x04
PCI_EXP_DEVCTL = EXPRESS_CAPABILITY + 0x08
PCI_EXP_LNKCAP = EXPRESS_CAPABILITY + 0x0C
PCI_EXP_LNKCTL = EXPRESS_CAPABILITY + 0x10
PCI_EXP_LNKSTA = EXPRESS_CAPABILITY + 0x12
PCI_EXP_DEVCTL2 = EXPRESS_CAPABILITY + 0x28
PCI_EXP_LNKCAP2 = EXPRESS_CAPABILITY + 0x2C

MSI_CAPABILITY = 0xA0
PCI_MSI_FLAGS = MSI_CAPABILITY + 0x02

AER_CAPABILITY = 0x100
PCI_ERR_UNCOR_MASK = AER_CAPABILITY + 0x08
PCI_ERR_UNCOR_SEVER = AER_CAPABILITY + 0x0C
PCI_ERR_COR_MASK = AER_CAPABILITY + 0x14
PCI_ERR_CAP = AER_CAPABILITY + 0x18

PCI_VENDOR_ID_ATI = 0x1002
PCI_STATUS_CAP_LIST = 0x10
PCI_CLASS_ACCELERATOR_PROCESSING = 0x1200
PCI_BASE_ADDRESS_MEM_TYPE_64 = 0x04
PCI_BASE_ADDRESS_MEM_PREFETCH = 0x08
PCI_CAP_ID_PM = 0x01
PCI_CAP_ID_MSI = 0x05
PCI_CAP_ID_EXP = 0x10
PCI_EXT_CAP_ID_ERR = 0x01
PCI_PM_CTRL_NO_SOFT_RESET = 0x08
PCI_MSI_FLAGS_64BIT = 0x80
PCI_EXP_LNKSTA_CLS_32_0GB = 0x05
PCI_EXP_LNKSTA_SLC = 0x1000
LINK_WIDTH = BitField(4, 6)

PM_VERSION = 3
EXPRESS_VERSION = 2
AER_VERSION = 2
# 256-byte payloads, extended tags, any ASPM exit latency and role-based error reporting. No FLR.
DEVICE_CAPABILITIES = 0x8FA1
# 2.5 to 32 GT/s.
SUPPORTED_LINK_SPEEDS = 0x3E
LINK_WIDTHS = (1, 2, 4, 8, 12, 16)
MAX_LINK_WIDTH = max(LINK_WIDTHS)

_WRITABLE_FIELD_SIZES = {
    PCI_COMMAND: 2,
    PCI_CACHE_LINE_SIZE: 1,
    PCI_PM_CTRL: 1,
    PCI_EXP_DEVCTL: 2,
    PCI_EXP_LNKCTL: 1,
    PCI_EXP_DEVCTL2: 2,
    PCI_ERR_UNCOR_MASK: 4,
    PCI_ERR_UNCOR_SEVER: 4,
    PCI_ERR_COR_MASK: 4,
    PCI_ERR_CAP: 4,
}
_WRITABLE_OFFSETS = frozenset(
    offset for start, size in _WRITABLE_FIELD_SIZES.items() for offset in range(start, start + size)
)


class ConfigSpace:
    """The configuration space of a function whose capabilities are at this module's offsets."""

    def load_fields(self, fields: Iterable[tuple[Any, ...]]) -> None:
        """Replace the contents with `fields`, in the format of `pack_fields`."""
        self._data = pack_fields(PCI_CFG_SPACE_EXP_SIZE, fields)

    def read(self, offset: int, size: int) -> bytes:
        return bytes(self._data[offset : offset + size])

    def write(self, offset: int, data: bytes) -> None:
        for byte_offset, value in enumerate(data, offset):
            if byte_offset in _WRITABLE_OFFSETS:
                self._data[byte_offset] = value


class PciConfig(ConfigSpace):
    """An endpoint with the power management, PCI Express, MSI and AER capabilities."""

    def __init__(self, chip: Chip) -> None:
        self._chip = chip
        self._link_width = MAX_LINK_WIDTH
        self.reset()

    def reset(self) -> None:
        """Restore the power-on values, except for the link width."""
        prefetchable_64_bit = PCI_BASE_ADDRESS_MEM_TYPE_64 | PCI_BASE_ADDRESS_MEM_PREFETCH
        fields = (
            (PCI_VENDOR_ID, "<H", PCI_VENDOR_ID_ATI),
            (PCI_DEVICE_ID, "<H", self._chip.device_id),
            (PCI_STATUS, "<H", PCI_STATUS_CAP_LIST),
            (PCI_CLASS_REVISION, "<2xH", PCI_CLASS_ACCELERATOR_PROCESSING),
            (PCI_BASE_ADDRESS_0, "<I", prefetchable_64_bit),
            (PCI_BASE_ADDRESS_2, "<I", prefetchable_64_bit),
            (PCI_SUBSYSTEM_VENDOR_ID, "<H", PCI_VENDOR_ID_ATI),
            (PCI_SUBSYSTEM_ID, "<H", self._chip.device_id),
            (PCI_CAPABILITY_LIST, "<B", PM_CAPABILITY),
            (PM_CAPABILITY, "<BB", PCI_CAP_ID_PM, EXPRESS_CAPABILITY),
            (PCI_PM_PMC, "<H", PM_VERSION),
            (PCI_PM_CTRL, "<H", PCI_PM_CTRL_NO_SOFT_RESET),
            (EXPRESS_CAPABILITY, "<BB", PCI_CAP_ID_EXP, MSI_CAPABILITY),
            (PCI_EXP_FLAGS, "<H", EXPRESS_VERSION),
            (PCI_EXP_DEVCAP, "<I", DEVICE_CAPABILITIES),
            (PCI_EXP_LNKCAP, "<I", PCI_EXP_LNKSTA_CLS_32_0GB | LINK_WIDTH.encode(MAX_LINK_WIDTH)),
            (PCI_EXP_LNKCAP2, "<I", SUPPORTED_LINK_SPEEDS),
            (MSI_CAPABILITY, "<B", PCI_CAP_ID_MSI),
            (PCI_MSI_FLAGS, "<H", PCI_MSI_FLAGS_64BIT),
            (AER_CAPABILITY, "<HH", PCI_EXT_CAP_ID_ERR, AER_VERSION),
        )
        self.load_fields(fields)
        self.set_link_width(self._link_width)

    def set_link_width(self, lane_count: int) -> None:
        if lane_count not in LINK_WIDTHS:
            raise ValueError(f"lane_count is {lane_count}, expected one of {LINK_WIDTHS}")
        self._link_width = lane_count
        status = PCI_EXP_LNKSTA_SLC | PCI_EXP_LNKSTA_CLS_32_0GB | LINK_WIDTH.encode(lane_count)
        struct.pack_into("<H", self._data, PCI_EXP_LNKSTA, status)
