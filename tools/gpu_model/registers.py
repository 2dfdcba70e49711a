"""The register file, and where each IP block's registers are in it.

An address is in dwords, as in the kernel: the base of a block's segment, which IP discovery reports, plus
a `reg*` offset of include/asic_reg. `<register>_BASE_IDX` there gives the segment. The bases are the model's
choice, and the offsets are defined in the module that implements the block.
"""

from collections.abc import Callable

from tools.gpu_model.bits import DWORD_SIZE, join_dwords
from tools.gpu_model.chips import AID_COUNT, SDMA_COUNT, UMC_PER_AID, XCC_COUNT, HardwareId

# The distance between the registers of two XCCs, or of two AIDs.
DIE_STRIDE = 0x40000
SDMA_STRIDE = 0x800

GC_SEGMENT_0 = 0x2000
GC_SEGMENT_0_END = 0x3400
GC_SEGMENT_1 = 0xA000
GC_SEGMENT_1_END = 0x10000
MMHUB_SEGMENT_0 = 0x1A000
MP_SEGMENT_0 = 0x16000
NBIO_SEGMENT_1 = 0x14
NBIO_SEGMENT_2 = 0xD20
OSSSYS_SEGMENT_0 = 0x10A0
SDMA_SEGMENT_0 = 0x20000
SMUIO_SEGMENT_1 = 0x16A00

XCC_OFFSETS = range(0, XCC_COUNT * DIE_STRIDE, DIE_STRIDE)
AID_OFFSETS = range(0, AID_COUNT * DIE_STRIDE, DIE_STRIDE)
SDMA_OFFSETS = range(0, SDMA_COUNT * SDMA_STRIDE, SDMA_STRIDE)

_MP_SEGMENTS = (MP_SEGMENT_0, 0xDC0000, 0xE00000, 0xE40000, 0x243FC00)
_NBIO_SEGMENTS = (0, NBIO_SEGMENT_1, NBIO_SEGMENT_2, 0x10400, 0x241B000, 0x4040000, 0, 0, 0x4040000)

# The segment bases of each instance of each block. The model has no behaviour in the unnamed segments.
SEGMENT_BASES: dict[HardwareId, list[tuple[int, ...]]] = {
    HardwareId.GC: [(GC_SEGMENT_0 + offset, GC_SEGMENT_1 + offset, 0x2402C00) for offset in XCC_OFFSETS],
    HardwareId.SDMA0: [(SDMA_SEGMENT_0 + offset,) for offset in SDMA_OFFSETS],
    HardwareId.MMHUB: [(MMHUB_SEGMENT_0 + offset, 0x2408800) for offset in AID_OFFSETS],
    HardwareId.VCN: [(0x7800 + offset, 0x7E00 + offset, 0x2403000) for offset in AID_OFFSETS],
    HardwareId.UMC: [(0x14000, 0x54000)] * (AID_COUNT * UMC_PER_AID),
    HardwareId.NBIF: [_NBIO_SEGMENTS] * AID_COUNT,
    HardwareId.MP0: [_MP_SEGMENTS],
    HardwareId.MP1: [_MP_SEGMENTS],
    HardwareId.OSSSYS: [(OSSSYS_SEGMENT_0, 0x240A000)],
    HardwareId.HDP: [(0xF20, 0x240A400)],
    HardwareId.SMUIO: [(0x16800, SMUIO_SEGMENT_1, 0x2401000)],
    HardwareId.ATHUB: [(0xC20, 0x2408C00)],
    HardwareId.DF: [(0x7000, 0x240B800, 0x7C00000)],
    HardwareId.THM: [(0x16600, 0x2400C00)],
    HardwareId.XGMI: [(0x30000,)],
}


def resolve_xcc_register(xcc_index: int, address: int) -> int:
    """Return the absolute address of a register. An XCC names its own registers by XCC 0's addresses."""
    is_local = GC_SEGMENT_0 <= address < GC_SEGMENT_0_END or GC_SEGMENT_1 <= address < GC_SEGMENT_1_END
    return address + XCC_OFFSETS[xcc_index] if is_local else address


class RegisterFile:
    """32-bit registers. One without a handler reads as the last value written, or as 0.

    `read` and `write` are the guest's accesses, and run the handlers. Indexing is a block's own access to the
    stored value, and runs none.
    """

    def __init__(self) -> None:
        self._values: dict[int, int] = {}
        self._read_handlers: dict[int, Callable[[], int]] = {}
        self._write_handlers: dict[int, Callable[[int], None]] = {}

    def __getitem__(self, address: int) -> int:
        return self._values.get(address, 0)

    def __setitem__(self, address: int, value: int) -> None:
        self._values[address] = value

    def get_pair(self, low_address: int, high_address: int) -> int:
        return join_dwords(self[low_address], self[high_address])

    def clear_values(self) -> None:
        self._values.clear()

    def add_read_handler(self, address: int, handler: Callable[[], int]) -> None:
        """Make reads of `address` return `handler()`."""
        self._read_handlers[address] = handler

    def add_write_handler(self, address: int, handler: Callable[[int], None]) -> None:
        """Call `handler(value)` after each write to `address` is stored."""
        self._write_handlers[address] = handler

    def add_constant(self, address: int, value: int) -> None:
        """Make reads of `address` return `value`, whatever is written."""
        self._read_handlers[address] = lambda: value

    def read(self, address: int) -> int:
        handler = self._read_handlers.get(address)
        return handler() if handler else self._values.get(address, 0)

    def write(self, address: int, value: int) -> None:
        self._values[address] = value
        if handler := self._write_handlers.get(address):
            handler(value)

    def read_bytes(self, byte_offset: int, size: int) -> bytes:
        """Read all or a part of one register. Bytes past its end are 0."""
        address, start = divmod(byte_offset, DWORD_SIZE)
        return self.read(address).to_bytes(DWORD_SIZE + size, "little")[start : start + size]

    def write_bytes(self, byte_offset: int, data: bytes) -> None:
        """Write all or a part of one register. Bytes past its end are dropped."""
        address, start = divmod(byte_offset, DWORD_SIZE)
        if len(data) < DWORD_SIZE:
            stored = self[address].to_bytes(DWORD_SIZE, "little")
            data = stored[:start] + data + stored[start + len(data) :]
        self.write(address, int.from_bytes(data[:DWORD_SIZE], "little"))
