"""The NIC's PCI function: its configuration space and the registers of mthca_config_reg.h."""

import struct

from tools.gpu_model import pci_config as pci
from tools.gpu_model.bits import BitField
from tools.gpu_model.chips import MIB
from tools.gpu_model.guest_ram import GuestRam
from tools.gpu_model.vfio_user import (
    VFIO_PCI_CONFIG_REGION_INDEX,
    VFIO_PCI_MSIX_IRQ_INDEX,
    IrqVectors,
    Region,
)
from tools.rdma_model.events import MSIX_VECTOR_COUNT, EventQueues
from tools.rdma_model.firmware import Firmware
from tools.rdma_model.port import PCI_DEVICE_ID_MELLANOX_ARBEL_COMPAT, Port

PCI_VENDOR_ID_MELLANOX = 0x15B3
PCI_CLASS_SERIAL_INFINIBAND = 0x0C06
PCI_CAP_ID_MSIX = 0x11
MSIX_CAPABILITY = 0xA0
PCI_MSIX_FLAGS = MSIX_CAPABILITY + 0x02
PCI_MSIX_TABLE = MSIX_CAPABILITY + 0x04
PCI_MSIX_PBA = MSIX_CAPABILITY + 0x08
PCI_EXP_LNKSTA_CLS_2_5GB = 0x01
PCIE_LINK = PCI_EXP_LNKSTA_CLS_2_5GB | pci.LINK_WIDTH.encode(8)

# The user access region (UAR) has the doorbells, which the model ignores. There is no BAR 4 for the adapter's
# own memory, so the driver writes its translation tables with commands.
REGISTER_BAR = 0
UAR_BAR = 2
BAR_SIZE = MIB

# Offsets in REGISTER_BAR. QEMU emulates the MSI-X table.
HCR_BASE = 0x80680
MSIX_TABLE_BASE = 0x82000
MSIX_PBA_BASE = 0x82200
RESET_REGISTER = 0xF0010

# The host command register (HCR): in_param, in_modifier, out_param, token and the control dword.
HCR = struct.Struct(">QIQH2xI")
HCR_CONTROL = struct.Struct(">I")
HCR_CONTROL_OFFSET = HCR.size - HCR_CONTROL.size
HCR_OPCODE = BitField(0, 12)
HCR_EVENT = BitField(22, 1)
HCR_GO = BitField(23, 1)
HCR_STATUS = BitField(24, 8)

# 32-bit non-prefetchable BARs need no type bits, and leave the GPUs' 64-bit bridge windows unchanged.
CONFIG_FIELDS = (
    (pci.PCI_VENDOR_ID, "<H", PCI_VENDOR_ID_MELLANOX),
    (pci.PCI_DEVICE_ID, "<H", PCI_DEVICE_ID_MELLANOX_ARBEL_COMPAT),
    (pci.PCI_STATUS, "<H", pci.PCI_STATUS_CAP_LIST),
    (pci.PCI_CLASS_REVISION, "<2xH", PCI_CLASS_SERIAL_INFINIBAND),
    (pci.PCI_SUBSYSTEM_VENDOR_ID, "<H", PCI_VENDOR_ID_MELLANOX),
    (pci.PCI_SUBSYSTEM_ID, "<H", PCI_DEVICE_ID_MELLANOX_ARBEL_COMPAT),
    (pci.PCI_CAPABILITY_LIST, "<B", pci.EXPRESS_CAPABILITY),
    (pci.EXPRESS_CAPABILITY, "<BB", pci.PCI_CAP_ID_EXP, MSIX_CAPABILITY),
    (pci.PCI_EXP_FLAGS, "<H", pci.EXPRESS_VERSION),
    (pci.PCI_EXP_DEVCAP, "<I", pci.DEVICE_CAPABILITIES),
    (pci.PCI_EXP_LNKCAP, "<I", PCIE_LINK),
    (pci.PCI_EXP_LNKSTA, "<H", PCIE_LINK),
    (MSIX_CAPABILITY, "<B", PCI_CAP_ID_MSIX),
    (PCI_MSIX_FLAGS, "<H", MSIX_VECTOR_COUNT - 1),
    (PCI_MSIX_TABLE, "<I", MSIX_TABLE_BASE | REGISTER_BAR),
    (PCI_MSIX_PBA, "<I", MSIX_PBA_BASE | REGISTER_BAR),
)


class NicDevice:
    """Implements `vfio_user.PciDevice`. Every register except the HCR reads as 0."""

    def __init__(self) -> None:
        self.guest_ram = GuestRam()
        self.irq_vectors = IrqVectors(VFIO_PCI_MSIX_IRQ_INDEX, MSIX_VECTOR_COUNT)
        self.regions = {
            REGISTER_BAR: Region(BAR_SIZE),
            UAR_BAR: Region(BAR_SIZE),
            VFIO_PCI_CONFIG_REGION_INDEX: Region(pci.PCI_CFG_SPACE_EXP_SIZE),
        }
        self._config = pci.ConfigSpace()
        self._port = Port()
        self.reset()

    def reset(self) -> None:
        """Return to the power-on state, except for the port's state."""
        self._config.load_fields(CONFIG_FIELDS)
        self._reset_firmware()

    def set_port_state(self, *, is_up: bool) -> None:
        """Set the port's state, and notify the driver if it changed."""
        if is_up != self._port.is_up:
            self._port.is_up = is_up
            self._events.post_port_change(is_up=is_up)

    def read_region(self, region_index: int, offset: int, size: int) -> bytes:
        if region_index == VFIO_PCI_CONFIG_REGION_INDEX:
            return self._config.read(offset, size)
        if region_index == REGISTER_BAR and 0 <= (hcr_offset := offset - HCR_BASE) <= HCR.size - size:
            return bytes(self._hcr[hcr_offset : hcr_offset + size])
        return bytes(size)

    def write_region(self, region_index: int, offset: int, data: bytes) -> None:
        if region_index == VFIO_PCI_CONFIG_REGION_INDEX:
            self._config.write(offset, data)
        elif region_index == REGISTER_BAR and offset == RESET_REGISTER:
            self._reset_firmware()
        elif region_index == REGISTER_BAR and 0 <= (hcr_offset := offset - HCR_BASE) <= HCR.size - len(data):
            self._hcr[hcr_offset : hcr_offset + len(data)] = data
            self._run_pending_command()

    def _reset_firmware(self) -> None:
        self._hcr = bytearray(HCR.size)
        self._events = EventQueues(self.guest_ram, self.irq_vectors)
        self._firmware = Firmware(self.guest_ram, self._events, self._port)

    def _run_pending_command(self) -> None:
        """If the go bit is set, run the command, clear the bit and report the status."""
        in_param, in_modifier, out_param, token, control = HCR.unpack(self._hcr)
        if not HCR_GO.decode(control):
            return
        status = self._firmware.run_command(HCR_OPCODE.decode(control), in_param, in_modifier, out_param)
        HCR_CONTROL.pack_into(self._hcr, HCR_CONTROL_OFFSET, HCR_STATUS.encode(status))
        if HCR_EVENT.decode(control):
            self._events.post_command_completion(token, status)
