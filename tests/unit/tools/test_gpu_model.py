"""The GPU model's process, socket protocol and faults, through a vfio-user client in place of QEMU."""

import os
import socket
import struct
import subprocess
import sys
from contextlib import closing

import pytest

from tools.gpu_model import MI300X, AccessCounts, GpuModel, GpuModelError, firmware, memory, pci_config, smu
from tools.gpu_model.device import REGISTER_BAR, VRAM_BAR
from tools.gpu_model.process import PROJECT_ROOT
from tools.gpu_model.vfio_user import (
    FLAG_ERROR,
    HEADER,
    REGION_ACCESS,
    VFIO_PCI_CONFIG_REGION_INDEX as CONFIG_REGION,
    Command,
)

PAGE_SIZE = 4096
TIMEOUT_SECONDS = 10


class Client:
    def __init__(self, socket_path):
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.settimeout(TIMEOUT_SECONDS)
        self._socket.connect(str(socket_path))
        self._replies = self._socket.makefile("rb")

    def close(self):
        self._replies.close()
        self._socket.close()

    def wait_for_disconnection(self):
        return self._replies.read() == b""

    def send_command(self, command, body=b"", file_descriptors=()):
        message = HEADER.pack(0, command, HEADER.size + len(body), 0, 0) + body
        socket.send_fds(self._socket, [message], file_descriptors)
        _, _, size, flags, error_number = HEADER.unpack(self._replies.read(HEADER.size))
        if flags & FLAG_ERROR:
            raise OSError(error_number, os.strerror(error_number))
        return self._replies.read(size - HEADER.size)

    def read(self, region_index, offset, size):
        reply = self.send_command(Command.REGION_READ, REGION_ACCESS.pack(offset, region_index, size))
        return int.from_bytes(reply[REGION_ACCESS.size :], "little")

    def write(self, region_index, offset, size, value):
        access = REGION_ACCESS.pack(offset, region_index, size)
        self.send_command(Command.REGION_WRITE, access + value.to_bytes(size, "little"))

    def read_register(self, address):
        return self.read(REGISTER_BAR, address * 4, 4)

    def write_register(self, address, value):
        self.write(REGISTER_BAR, address * 4, 4, value)

    def send_smu_message(self, message, argument=0):
        """Return the response and the result."""
        self.write_register(smu.C2PMSG_90_RESPONSE, 0)
        self.write_register(smu.C2PMSG_82_ARGUMENT, argument)
        self.write_register(smu.C2PMSG_66_MESSAGE, message)
        return self.read_register(smu.C2PMSG_90_RESPONSE), self.read_register(smu.C2PMSG_82_ARGUMENT)


@pytest.fixture
def directory(tmp_path_factory):
    """A directory with the headers of the PSP's firmware, and a path that is short enough for sockets."""
    path = tmp_path_factory.mktemp("gpu")
    (path / "psp_13_0_6_sos.bin").write_bytes(firmware.COMMON_HEADER.pack(1))
    descriptor = firmware.TA_DESCRIPTOR.pack(firmware.TA_FW_TYPE_PSP_XGMI, PAGE_SIZE)
    (path / "psp_13_0_6_ta.bin").write_bytes(firmware.TA_HEADER.pack(1) + descriptor)
    return path


@pytest.fixture
def model(directory):
    with GpuModel(directory, directory) as model:
        yield model


@pytest.fixture
def client(model):
    with closing(Client(model.socket_paths[0])) as client:
        yield client


def test_disconnected_gpu_reads_as_ones_until_reconnected(model, client):
    model.gpus[0].disconnect_from_bus()
    assert client.read(CONFIG_REGION, pci_config.PCI_DEVICE_ID, 2) == 0xFFFF
    assert client.read_register(smu.C2PMSG_90_RESPONSE) == 0xFFFFFFFF
    model.gpus[0].reconnect_to_bus()
    assert client.read(CONFIG_REGION, pci_config.PCI_DEVICE_ID, 2) == MI300X.device_id


def test_device_reset_clears_guest_state_and_keeps_faults(model, client):
    model.gpus[0].set_link_width(4)
    client.write(CONFIG_REGION, pci_config.PCI_COMMAND, 2, 6)
    client.write_register(smu.C2PMSG_82_ARGUMENT, 7)
    client.send_command(Command.DEVICE_RESET)
    assert client.read(CONFIG_REGION, pci_config.PCI_COMMAND, 2) == 0
    assert client.read_register(smu.C2PMSG_82_ARGUMENT) == 0
    assert pci_config.LINK_WIDTH.decode(client.read(CONFIG_REGION, pci_config.PCI_EXP_LNKSTA, 2)) == 4


def test_access_counts_cover_one_gpu_since_the_previous_call(model, client):
    client.read(CONFIG_REGION, pci_config.PCI_DEVICE_ID, 2)
    client.send_smu_message(smu.Message.GfxDriverReset, smu.SMU_RESET_MODE_1)
    expected = AccessCounts(config_accesses=1, register_accesses=5, smu_messages=1, resets=1)
    assert model.gpus[0].take_access_counts() == expected
    assert model.gpus[0].take_access_counts() == model.gpus[1].take_access_counts() == AccessCounts()


def test_error_bank_has_the_socket_id_and_is_reported_once(model):
    ipid_offset = 40
    model.gpus[6].add_correctable_errors(5)
    with closing(Client(model.socket_paths[6])) as client:
        assert client.send_smu_message(smu.Message.QueryValidMcaCeCount) == (smu.Response.OK, 1)
        _, ipid_low = client.send_smu_message(smu.Message.McaBankCeDumpDW, ipid_offset)
        _, ipid_high = client.send_smu_message(smu.Message.McaBankCeDumpDW, ipid_offset + 4)
        assert (ipid_low & 1) << 2 | ipid_high >> 12 & 3 == 6
        assert client.send_smu_message(smu.Message.QueryValidMcaCeCount) == (smu.Response.OK, 0)


def test_dma_reaches_a_region_above_4_gib_until_it_is_unmapped(model, client, directory):
    guest_address = 1 << 32
    ram_path = directory / "ram"
    ram_path.write_bytes(bytes(2 * PAGE_SIZE))
    with ram_path.open("r+b") as ram:
        for file_offset, address in ((0, 0), (PAGE_SIZE, guest_address)):
            body = struct.pack("<IIQQQ", 32, 3, file_offset, address, PAGE_SIZE)
            client.send_command(Command.DMA_MAP, body, [ram.fileno()])
    # After a reset the GART is at the start of VRAM, and the SMU's table at GPU address 0.
    client.write(VRAM_BAR, 0, 8, guest_address | memory.AMDGPU_PTE_SYSTEM)
    client.send_smu_message(smu.Message.GetMetricsTable)
    contents = ram_path.read_bytes()
    assert not any(contents[:PAGE_SIZE])
    assert any(contents[PAGE_SIZE:])
    assert model.read_log() == ""

    client.send_command(Command.DMA_UNMAP, struct.pack("<IIQQ", 24, 0, guest_address, PAGE_SIZE))
    with pytest.raises(OSError, match="Input/output error"):
        client.send_smu_message(smu.Message.GetMetricsTable)
    assert "guest address 0x100000000 is in no DMA region" in model.read_log()


def test_invalid_argument_raises_in_the_caller(model):
    with pytest.raises(ValueError, match="lane_count is 3"):
        model.gpus[0].set_link_width(3)


def test_call_after_exit_raises(directory):
    with GpuModel(directory, directory, gpu_count=1) as model:
        assert model.socket_paths[0].is_socket()
    assert not model.socket_paths[0].exists()
    with pytest.raises(GpuModelError, match="not running"):
        model.gpus[0].take_access_counts()


def test_model_process_exits_when_its_parent_is_killed(directory):
    script = (
        "import sys; from tools.gpu_model import GpuModel\n"
        "with GpuModel(sys.argv[1], sys.argv[1]): print(flush=True); input()"
    )
    command = [sys.executable, "-c", script, directory]
    with subprocess.Popen(command, cwd=PROJECT_ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        with closing(Client(directory / "gpu0.sock")) as client:
            client.send_command(Command.DEVICE_RESET)
            parent.kill()
            assert client.wait_for_disconnection()
