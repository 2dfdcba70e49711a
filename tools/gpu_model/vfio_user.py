"""The server side of vfio-user (QEMU's docs/interop/vfio-user.rst), for a PCI device with MSI or MSI-X."""

import errno
import json
import logging
import os
import socket
import struct
from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple, Protocol

from tools.gpu_model.guest_ram import GuestRam

logger = logging.getLogger(__name__)

# Message id, command, size including the header, flags and errno.
HEADER = struct.Struct("<HHIII")
FLAG_REPLY = 0x01
FLAG_NO_REPLY = 0x10
FLAG_ERROR = 0x20

# Major and minor version.
VERSION = struct.Struct("<HH")
# File offset, address and size.
DMA_MAP = struct.Struct("<8xQQQ")
# Flags, address and size.
DMA_UNMAP = struct.Struct("<4xIQQ")
# argsz, flags, num_regions and num_irqs.
DEVICE_INFO = struct.Struct("<4I")
# argsz, flags, index, cap_offset, size and file offset.
REGION_INFO = struct.Struct("<4IQQ")
# argsz, flags, index and count.
IRQ_INFO = struct.Struct("<4I")
# Index, first vector and vector count.
SET_IRQS = struct.Struct("<8x3I")
# The index in a request for region info or for IRQ info.
REQUEST_INDEX = struct.Struct("<8xI")
# Offset, region index and size.
REGION_ACCESS = struct.Struct("<QII")

# linux/vfio.h
VFIO_DEVICE_FLAGS_RESET = 1 << 0
VFIO_DEVICE_FLAGS_PCI = 1 << 1
VFIO_REGION_INFO_FLAG_READ = 1 << 0
VFIO_REGION_INFO_FLAG_WRITE = 1 << 1
VFIO_REGION_INFO_FLAG_MMAP = 1 << 2
VFIO_IRQ_INFO_EVENTFD = 1 << 0
VFIO_DMA_UNMAP_FLAG_ALL = 1 << 1
VFIO_PCI_CONFIG_REGION_INDEX = 7
VFIO_PCI_NUM_REGIONS = 9
VFIO_PCI_MSI_IRQ_INDEX = 1
VFIO_PCI_MSIX_IRQ_INDEX = 2
VFIO_PCI_NUM_IRQS = 5

MAX_MESSAGE_FDS = 16
RECEIVE_SIZE = 1 << 16


class Command(IntEnum):
    """`VFIO_USER_*`."""

    VERSION = 1
    DMA_MAP = 2
    DMA_UNMAP = 3
    DEVICE_GET_INFO = 4
    DEVICE_GET_REGION_INFO = 5
    DEVICE_GET_IRQ_INFO = 7
    DEVICE_SET_IRQS = 8
    REGION_READ = 9
    REGION_WRITE = 10
    DEVICE_RESET = 13


class Region(NamedTuple):
    """A BAR or the configuration space. With a `file_descriptor`, QEMU maps it and sends no accesses."""

    size: int
    file_descriptor: int | None = None


class IrqVectors:
    """A device's `count` MSI or MSI-X vectors, as `irq_index` selects. The client gives each an eventfd."""

    def __init__(self, irq_index: int, count: int) -> None:
        self.irq_index = irq_index
        self.count = count
        self._eventfds: dict[int, int] = {}

    def set_eventfds(self, start: int, count: int, eventfds: Sequence[int]) -> None:
        """Disable `count` vectors from `start`, then enable one for a duplicate of each of `eventfds`."""
        for vector in range(start, start + count):
            if vector in self._eventfds:
                os.close(self._eventfds.pop(vector))
        for vector, eventfd in enumerate(eventfds[:count], start):
            self._eventfds[vector] = os.dup(eventfd)

    def disable_all(self) -> None:
        self.set_eventfds(0, self.count, ())

    def send_interrupt(self, vector: int) -> None:
        """Signal `vector`, unless it is disabled."""
        if vector in self._eventfds:
            os.eventfd_write(self._eventfds[vector], 1)


class PciDevice(Protocol):
    @property
    def regions(self) -> Mapping[int, Region]: ...

    @property
    def guest_ram(self) -> GuestRam: ...

    @property
    def irq_vectors(self) -> IrqVectors: ...

    def read_region(self, region_index: int, offset: int, size: int) -> bytes: ...

    def write_region(self, region_index: int, offset: int, data: bytes) -> None: ...

    def reset(self) -> None: ...


class VfioUserConnection:
    """Serves `device` to one client. `name` identifies the device in the log."""

    def __init__(self, client: socket.socket, device: PciDevice, name: str) -> None:
        self._client = client
        self._device = device
        self._name = name

    def close(self) -> None:
        """Close the socket, and release what the client shared, so that another client can connect."""
        self._client.close()
        self._device.irq_vectors.disable_all()
        self._device.guest_ram.unmap_all()
        self._device.reset()

    def serve_messages(self) -> None:
        """Serve the messages that have arrived. Raise ConnectionError if the client has disconnected."""
        data, file_descriptors, _, _ = socket.recv_fds(self._client, RECEIVE_SIZE, MAX_MESSAGE_FDS)
        try:
            start = 0
            while True:
                data = self._receive_until(data, start + HEADER.size)
                message_id, command, size, flags, _ = HEADER.unpack_from(data, start)
                end = start + max(size, HEADER.size)
                data = self._receive_until(data, end)
                # The kernel ends a read after a message with file descriptors, so they are the last one's.
                is_last = end == len(data)
                body = data[start + HEADER.size : end]
                self._serve_message(message_id, command, flags, body, file_descriptors if is_last else ())
                if is_last:
                    return
                start = end
        finally:
            for file_descriptor in file_descriptors:
                os.close(file_descriptor)

    def _receive_until(self, data: bytes, size: int) -> bytes:
        while len(data) < size:
            if not (part := self._client.recv(size - len(data))):
                raise ConnectionResetError(f"the client of {self._name} closed the connection")
            data += part
        return data

    def _serve_message(
        self, message_id: int, command: int, flags: int, body: bytes, file_descriptors: Sequence[int]
    ) -> None:
        reply_flags, error_number = FLAG_REPLY, 0
        try:
            reply, reply_descriptor = self._run_command(command, body, file_descriptors)
        except Exception:
            logger.exception(
                "%s: vfio-user command %d with body %s failed", self._name, command, body[:32].hex()
            )
            reply, reply_descriptor = b"", None
            reply_flags, error_number = FLAG_REPLY | FLAG_ERROR, errno.EIO
        if flags & FLAG_NO_REPLY:
            return
        message = (
            HEADER.pack(message_id, command, HEADER.size + len(reply), reply_flags, error_number) + reply
        )
        if reply_descriptor is None:
            self._client.sendall(message)
        else:
            socket.send_fds(self._client, [message], [reply_descriptor])

    def _run_command(
        self, command: int, body: bytes, file_descriptors: Sequence[int]
    ) -> tuple[bytes, int | None]:
        """Return the body of the reply, and the file descriptor to send with it."""
        device = self._device
        match command:
            case Command.REGION_WRITE:
                offset, region_index, _ = REGION_ACCESS.unpack_from(body)
                device.write_region(region_index, offset, body[REGION_ACCESS.size :])
                return body[: REGION_ACCESS.size], None
            case Command.REGION_READ:
                offset, region_index, size = REGION_ACCESS.unpack(body)
                return body + device.read_region(region_index, offset, size), None
            case Command.VERSION:
                capabilities = json.dumps({"capabilities": {"max_msg_fds": MAX_MESSAGE_FDS}})
                return body[: VERSION.size] + capabilities.encode() + b"\0", None
            case Command.DMA_MAP:
                # ROMs and BARs come without a file descriptor. The driver directs no DMA at them.
                if file_descriptors:
                    file_offset, address, size = DMA_MAP.unpack(body)
                    device.guest_ram.map_region(address, size, file_descriptors[0], file_offset)
            case Command.DMA_UNMAP:
                flags, address, size = DMA_UNMAP.unpack_from(body)
                if flags & VFIO_DMA_UNMAP_FLAG_ALL:
                    device.guest_ram.unmap_all()
                else:
                    device.guest_ram.unmap_range(address, size)
                return body[: DMA_UNMAP.size], None
            case Command.DEVICE_GET_INFO:
                flags = VFIO_DEVICE_FLAGS_RESET | VFIO_DEVICE_FLAGS_PCI
                return DEVICE_INFO.pack(
                    DEVICE_INFO.size, flags, VFIO_PCI_NUM_REGIONS, VFIO_PCI_NUM_IRQS
                ), None
            case Command.DEVICE_GET_REGION_INFO:
                return self._describe_region(*REQUEST_INDEX.unpack_from(body))
            case Command.DEVICE_GET_IRQ_INFO:
                (irq_index,) = REQUEST_INDEX.unpack_from(body)
                vector_count = device.irq_vectors.count if irq_index == device.irq_vectors.irq_index else 0
                return IRQ_INFO.pack(IRQ_INFO.size, VFIO_IRQ_INFO_EVENTFD, irq_index, vector_count), None
            case Command.DEVICE_SET_IRQS:
                irq_index, start, vector_count = SET_IRQS.unpack_from(body)
                if irq_index == device.irq_vectors.irq_index:
                    if vector_count:
                        device.irq_vectors.set_eventfds(start, vector_count, file_descriptors)
                    else:
                        device.irq_vectors.disable_all()
            case Command.DEVICE_RESET:
                device.reset()
            case _:
                raise NotImplementedError(f"unknown vfio-user command {command}")
        return b"", None

    def _describe_region(self, region_index: int) -> tuple[bytes, int | None]:
        size, file_descriptor = self._device.regions.get(region_index, Region(0))
        flags = VFIO_REGION_INFO_FLAG_READ | VFIO_REGION_INFO_FLAG_WRITE if size else 0
        if file_descriptor is not None:
            flags |= VFIO_REGION_INFO_FLAG_MMAP
        return REGION_INFO.pack(REGION_INFO.size, flags, region_index, 0, size, 0), file_descriptor
