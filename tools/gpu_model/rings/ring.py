"""Ring buffers, and the doorbells by which the driver submits to them."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from tools.gpu_model.bits import DWORD_SIZE
from tools.gpu_model.interrupts import InterruptHandler
from tools.gpu_model.memory import GpuMemory
from tools.gpu_model.registers import RegisterFile
from tools.gpu_model.state import AccessCounter

logger = logging.getLogger(__name__)

# The registers that hold a ring's address omit this many low bits.
RING_ADDRESS_SHIFT = 8


@dataclass
class Ring:
    """`read_pointer` is in dwords and does not wrap. The driver reads it at `read_pointer_address`."""

    address: int
    dword_count: int
    read_pointer_address: int
    read_pointer: int = 0

    def consume_dwords(self, memory: GpuMemory, write_pointer: int) -> tuple[int, ...]:
        """Return the dwords up to `write_pointer`, and advance `read_pointer` to it."""
        start = self.read_pointer % self.dword_count
        pending_count = (write_pointer - self.read_pointer) % self.dword_count
        unwrapped_count = min(pending_count, self.dword_count - start)
        self.read_pointer = write_pointer
        dwords = memory.read_dwords(self.address + start * DWORD_SIZE, unwrapped_count)
        return dwords + memory.read_dwords(self.address, pending_count - unwrapped_count)


class Doorbells:
    """BAR 2. The driver writes a ring's 64-bit write pointer at the dword index that it gave the ring."""

    def __init__(self) -> None:
        self._handlers: dict[int, Callable[[int], None]] = {}

    def reset(self) -> None:
        self._handlers.clear()

    def set_handler(self, doorbell_index: int, handler: Callable[[int], None]) -> None:
        self._handlers[doorbell_index] = handler

    def write(self, doorbell_index: int, write_pointer: int) -> None:
        if handler := self._handlers.get(doorbell_index):
            handler(write_pointer)
        elif write_pointer:
            logger.warning(
                "write pointer %#x at doorbell %#x, which has no ring", write_pointer, doorbell_index
            )


class SharedBlocks(NamedTuple):
    """The parts of a GPU that every engine with a ring uses."""

    registers: RegisterFile
    memory: GpuMemory
    doorbells: Doorbells
    interrupts: InterruptHandler
    counter: AccessCounter
