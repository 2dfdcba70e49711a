"""The port's management agents, which answer the management datagrams (MADs) of rdma/ib_smi.h."""

import struct
from enum import IntEnum

from tools.gpu_model.bits import pack_fields

PCI_DEVICE_ID_MELLANOX_ARBEL_COMPAT = 0x6278
MELLANOX_OUI = 0x0002C9
NODE_GUID = MELLANOX_OUI << 40 | 0x10
PORT_NUMBER = 1
PORT_GUID = NODE_GUID + PORT_NUMBER
NODE_DESCRIPTION = b"MT25208 model"

MAD_SIZE = 256
MAD_DATA_OFFSET = 64
MAD_DATA_SIZE = MAD_SIZE - MAD_DATA_OFFSET
# Management class, method and attribute ID.
MAD_REQUEST = struct.Struct(">xBxB12xH")
# Method and status.
MAD_RESPONSE = struct.Struct(">BH")
MAD_METHOD_OFFSET = 3

# rdma/ib_mad.h
IB_MGMT_CLASS_SUBN_LID_ROUTED = 0x01
IB_MGMT_CLASS_PERF_MGMT = 0x04
IB_MGMT_METHOD_GET = 0x01
IB_MGMT_METHOD_GET_RESP = 0x81
IB_MGMT_MAD_STATUS_SUCCESS = 0x00
IB_MGMT_MAD_STATUS_UNSUPPORTED_METHOD_ATTRIB = 0x0C

# rdma/ib_verbs.h
IB_PORT_DOWN = 1
IB_PORT_ACTIVE = 4
IB_PORT_PHYS_STATE_POLLING = 2
IB_PORT_PHYS_STATE_LINK_UP = 5
IB_WIDTH_4X = 2
IB_SPEED_DDR = 2
IB_MTU_2048 = 4

DEFAULT_GID_PREFIX = 0xFE80 << 48
DEFAULT_PKEY = 0xFFFF
# With a valid LID, ib_core sends the subnet manager a query after each port-active event. That send would
# never complete, and would block the removal of the driver.
SUBNET_MANAGER_LID = 0
PORT_LID = 2

# Offsets in the attributes. A 4-bit field is in the high half of its byte if the value is shifted below.
NODE_INFO_SYSTEM_GUID = 4
NODE_INFO_NODE_GUID = 12
NODE_INFO_DEVICE_ID = 30
NODE_INFO_VENDOR_ID = 36
PORT_INFO_GID_PREFIX = 8
PORT_INFO_LID = 16
PORT_INFO_SM_LID = 18
PORT_INFO_ACTIVE_WIDTH = 31
PORT_INFO_STATE = 32
PORT_INFO_PHYS_STATE = 33
PORT_INFO_ACTIVE_SPEED = 35
PORT_INFO_ACTIVE_MTU = 36
PORT_INFO_MAX_MTU = 41


class SmpAttribute(IntEnum):
    """`IB_SMP_ATTR_*`."""

    NODE_DESC = 0x10
    NODE_INFO = 0x11
    GUID_INFO = 0x14
    PORT_INFO = 0x15
    PKEY_TABLE = 0x16


class Port:
    """A 4X DDR port with one GID and one partition key. It becomes active without a subnet manager."""

    def __init__(self) -> None:
        self.is_up = True

    def process_mad(self, request: bytes) -> bytes:
        """Return the response to `request`. Only the Get method is supported."""
        management_class, method, attribute_id = MAD_REQUEST.unpack_from(request)
        data = None
        if method == IB_MGMT_METHOD_GET and management_class == IB_MGMT_CLASS_SUBN_LID_ROUTED:
            data = self._get_attribute(attribute_id)
        elif method == IB_MGMT_METHOD_GET and management_class == IB_MGMT_CLASS_PERF_MGMT:
            # There is no traffic, so every counter is 0.
            data = b""
        status = IB_MGMT_MAD_STATUS_UNSUPPORTED_METHOD_ATTRIB if data is None else IB_MGMT_MAD_STATUS_SUCCESS
        header = bytearray(request[:MAD_DATA_OFFSET])
        MAD_RESPONSE.pack_into(header, MAD_METHOD_OFFSET, IB_MGMT_METHOD_GET_RESP, status)
        return bytes(header) + (data or b"").ljust(MAD_DATA_SIZE, b"\0")

    def _get_attribute(self, attribute_id: int) -> bytes | None:
        match attribute_id:
            case SmpAttribute.NODE_DESC:
                return NODE_DESCRIPTION
            case SmpAttribute.GUID_INFO:
                return struct.pack(">Q", PORT_GUID)
            case SmpAttribute.PKEY_TABLE:
                return struct.pack(">H", DEFAULT_PKEY)
            case SmpAttribute.NODE_INFO:
                fields = [
                    (NODE_INFO_SYSTEM_GUID, ">Q", NODE_GUID),
                    (NODE_INFO_NODE_GUID, ">Q", NODE_GUID),
                    (NODE_INFO_DEVICE_ID, ">H", PCI_DEVICE_ID_MELLANOX_ARBEL_COMPAT),
                    (NODE_INFO_VENDOR_ID, ">I", MELLANOX_OUI),
                ]
            case SmpAttribute.PORT_INFO:
                physical_state = IB_PORT_PHYS_STATE_LINK_UP if self.is_up else IB_PORT_PHYS_STATE_POLLING
                fields = [
                    (PORT_INFO_GID_PREFIX, ">Q", DEFAULT_GID_PREFIX),
                    (PORT_INFO_LID, ">H", PORT_LID),
                    (PORT_INFO_SM_LID, ">H", SUBNET_MANAGER_LID),
                    (PORT_INFO_ACTIVE_WIDTH, "B", IB_WIDTH_4X),
                    (PORT_INFO_STATE, "B", IB_PORT_ACTIVE if self.is_up else IB_PORT_DOWN),
                    (PORT_INFO_PHYS_STATE, "B", physical_state << 4),
                    (PORT_INFO_ACTIVE_SPEED, "B", IB_SPEED_DDR << 4),
                    (PORT_INFO_ACTIVE_MTU, "B", IB_MTU_2048 << 4),
                    (PORT_INFO_MAX_MTU, "B", IB_MTU_2048),
                ]
            case _:
                return None
        return bytes(pack_fields(MAD_DATA_SIZE, fields))
