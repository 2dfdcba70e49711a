"""Event queues (EQs): rings in guest RAM, each with an MSI-X vector. The layouts are those of mthca_eq.c."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

from tools.gpu_model.guest_ram import GuestRam
from tools.gpu_model.vfio_user import IrqVectors
from tools.rdma_model.port import PORT_NUMBER

# Completion, asynchronous and command events.
MSIX_VECTOR_COUNT = 3
PAGE_SIZE = 4096

EQE_SIZE = 32
EQE_OWNER_OFFSET = 31
EQE_OWNER_SOFTWARE = 0x00
EQE_OWNER_HARDWARE = 0x80
# The entries without their owner byte. Type, token and status.
COMMAND_EQE = struct.Struct(">xB4xH7xB15x")
# Type, subtype, and the port number in the high 4 bits.
PORT_CHANGE_EQE = struct.Struct(">xBxB8xB18x")
PORT_CHANGE_DOWN = 0x1
PORT_CHANGE_ACTIVE = 0x4


class EventType(IntEnum):
    """`MTHCA_EVENT_TYPE_*`."""

    PORT_CHANGE = 0x09
    CMD = 0x0A


@dataclass
class EventQueue:
    page_addresses: Sequence[int]
    entry_count: int
    msix_vector: int
    producer_index: int = 0


class EventQueues:
    """`queues` is keyed by EQ number. Every event raises an interrupt, whether or not its queue is armed."""

    def __init__(self, guest_ram: GuestRam, irq_vectors: IrqVectors) -> None:
        self.queues: dict[int, EventQueue] = {}
        self._guest_ram = guest_ram
        self._irq_vectors = irq_vectors
        self._queue_numbers: dict[EventType, int | None] = {}

    def map_events(self, event_mask: int, queue_number: int | None) -> None:
        """Route the event types in `event_mask` to `queue_number`, or discard them if it is None."""
        for event_type in EventType:
            if event_mask >> event_type & 1:
                self._queue_numbers[event_type] = queue_number

    def post_command_completion(self, token: int, status: int) -> None:
        self._post_event(EventType.CMD, COMMAND_EQE.pack(EventType.CMD, token, status))

    def post_port_change(self, *, is_up: bool) -> None:
        subtype = PORT_CHANGE_ACTIVE if is_up else PORT_CHANGE_DOWN
        entry = PORT_CHANGE_EQE.pack(EventType.PORT_CHANGE, subtype, PORT_NUMBER << 4)
        self._post_event(EventType.PORT_CHANGE, entry)

    def _post_event(self, event_type: EventType, entry: bytes) -> None:
        if (queue_number := self._queue_numbers.get(event_type)) is None:
            return
        queue = self.queues[queue_number]
        page_index, offset = divmod(queue.producer_index * EQE_SIZE, PAGE_SIZE)
        address = queue.page_addresses[page_index] + offset
        if not self._guest_ram.read(address + EQE_OWNER_OFFSET, 1)[0] & EQE_OWNER_HARDWARE:
            raise OverflowError(f"cannot post a {event_type.name} event: EQ {queue_number} is full")
        # The guest runs concurrently, so the owner byte is written last.
        self._guest_ram.write(address, entry)
        self._guest_ram.write(address + EQE_OWNER_OFFSET, bytes([EQE_OWNER_SOFTWARE]))
        queue.producer_index = (queue.producer_index + 1) % queue.entry_count
        self._irq_vectors.send_interrupt(queue.msix_vector)
