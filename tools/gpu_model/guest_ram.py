"""The guest's RAM, which QEMU shares as one file descriptor for each DMA region."""

import mmap
from typing import NamedTuple


class _Region(NamedTuple):
    start: int
    end: int
    mapping: mmap.mmap


class GuestRam:
    """The regions that one device can reach by DMA, by guest physical address."""

    def __init__(self) -> None:
        self._regions: list[_Region] = []

    def map_region(self, address: int, size: int, file_descriptor: int, file_offset: int) -> None:
        mapping = mmap.mmap(file_descriptor, size, offset=file_offset)
        self._regions.append(_Region(address, address + size, mapping))

    def unmap_range(self, address: int, size: int) -> None:
        """Unmap the regions that start in the range. vfio-user never unmaps a part of a region."""
        self._regions = [region for region in self._regions if not 0 <= region.start - address < size]

    def unmap_all(self) -> None:
        self._regions = []

    def translate_address(self, address: int) -> tuple[mmap.mmap, int]:
        """Return the mapping that contains `address`, and the offset in it."""
        for start, end, mapping in self._regions:
            if start <= address < end:
                return mapping, address - start
        raise LookupError(f"guest address {address:#x} is in no DMA region; guest RAM needs share=on")

    def read(self, address: int, size: int) -> bytes:
        """Read `size` bytes, which must not cross a page boundary."""
        mapping, offset = self.translate_address(address)
        return mapping[offset : offset + size]

    def write(self, address: int, data: bytes) -> None:
        """Write `data`, which must not cross a page boundary."""
        mapping, offset = self.translate_address(address)
        mapping[offset : offset + len(data)] = data
