"""Runs in the guest, and prints the devices that a ROCm runtime and gpuinfo find in each environment.

usage: compare_device_order.py rocr|hip LIBRARY ENVIRONMENTS_AS_JSON
"""

import ctypes
import json
import multiprocessing
import os
import sys

import gpuinfo

HSA_AGENT_INFO_DEVICE = 17
HSA_DEVICE_TYPE_GPU = 1
HSA_AMD_AGENT_INFO_BDFID = 0xA006
HSA_AMD_AGENT_INFO_UUID = 0xA011

runtime, library = sys.argv[1], ctypes.CDLL(sys.argv[2])


def list_rocr_devices():
    devices = []

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_uint64, ctypes.c_void_p)
    def add_agent(agent, _data):
        def get_attribute(attribute):
            value = ctypes.create_string_buffer(64)
            library.hsa_agent_get_info(ctypes.c_uint64(agent), attribute, value)
            return value

        if get_attribute(HSA_AGENT_INFO_DEVICE).raw[0] == HSA_DEVICE_TYPE_GPU:
            location = int.from_bytes(get_attribute(HSA_AMD_AGENT_INFO_BDFID).raw[:4], "little")
            devices.append(
                [location >> 8, location & 7, get_attribute(HSA_AMD_AGENT_INFO_UUID).value.decode()]
            )
        return 0

    if library.hsa_init() == 0:
        library.hsa_iterate_agents(add_agent, None)
    return devices


def list_hip_devices():
    device_count, devices = ctypes.c_int(), []
    library.hipGetDeviceCount(ctypes.byref(device_count))
    for index in range(device_count.value):
        address, uuid = ctypes.create_string_buffer(64), ctypes.create_string_buffer(17)
        library.hipDeviceGetPCIBusId(address, len(address), index)
        library.hipDeviceGetUuid(uuid, index)
        devices.append([int(address.value[5:7], 16), int(address.value[-1:]), f"GPU-{uuid.value.decode()}"])
    return devices


def list_runtime_devices(environment):
    os.environ.update(environment)
    return list_rocr_devices() if runtime == "rocr" else list_hip_devices()


def list_gpuinfo_devices(environment):
    devices = gpuinfo.visible_devices(env=environment)
    return [[int(device.address[5:7], 16), device.partition, device.uuid] for device in devices]


environments = json.loads(sys.argv[3])
# A runtime reads its environment once, so each gets a new process.
with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
    expected = pool.map(list_runtime_devices, environments, chunksize=1)
print(json.dumps({"runtime": expected, "gpuinfo": list(map(list_gpuinfo_devices, environments))}))
