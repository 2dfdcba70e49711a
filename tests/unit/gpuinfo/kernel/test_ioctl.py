"""The render node's ioctl: its layout against the kernel's header, and the call against a fake driver."""

import ctypes
import errno
import os
import shutil
import struct
import subprocess
from pathlib import Path

import pytest

import gpuinfo
from gpuinfo.catalog import chips
from gpuinfo.kernel import drm
from tests.unit.support import get_problem_codes, make_host, make_radeon, read_inventory, run_gpuinfo

HEADERS = [Path("/usr/include/drm/amdgpu_drm.h"), Path("/usr/include/libdrm/amdgpu_drm.h")]
HEADER_NAMES = {"MC": "GMC", "SDMA0": "SDMA", "VCE": "VCE", "UVD": "UVD", "SMC": "SMC"}
PROGRAM = r"""
#include <stdio.h>
#include <sys/ioctl.h>
#include "amdgpu_drm.h"
#define BYTES(value) for (unsigned i = 0; i < sizeof value; i++) printf("%02x", ((unsigned char *)&value)[i]);
#define NUMBER(name) printf("\n%lu", (unsigned long)name);
static struct drm_amdgpu_info request;
static struct drm_amdgpu_info_firmware firmware = {.ver = 7, .feature = 8};
static struct drm_amdgpu_info_device device = {.family = 9, .ids_flags = 10};
int main(void) {
    request.return_pointer = 1; request.return_size = 2; request.query = 3;
    request.query_fw.fw_type = 4; request.query_fw.ip_instance = 5; request.query_fw.index = 6;
    BYTES(request) puts(""); BYTES(firmware) puts(""); BYTES(device)
    NUMBERS
}
"""


def test_layouts_and_constants_are_the_kernels(tmp_path):
    header = next(filter(Path.exists, HEADERS), None)
    if header is None or shutil.which("cc") is None:
        pytest.skip("needs a C compiler and amdgpu_drm.h")
    constants = {
        "DRM_IOCTL_AMDGPU_INFO": drm.DRM_IOCTL_AMDGPU_INFO,
        "AMDGPU_INFO_FW_VERSION": drm.QUERY_FIRMWARE,
        "AMDGPU_INFO_DEV_INFO": drm.QUERY_DEVICE,
        "AMDGPU_IDS_FLAGS_FUSION": drm.FLAG_APU,
    }
    for name, block in drm.FIRMWARE_BLOCKS.items():
        constants[f"AMDGPU_INFO_FW_{HEADER_NAMES.get(name, f'GFX_{name}')}"] = block.fw_type
    for number, name in chips.FAMILIES.items():
        if f"define AMDGPU_FAMILY_{name}\t" in header.read_text():  # an older header lacks the newest
            constants[f"AMDGPU_FAMILY_{name}"] = number
    source = PROGRAM.replace("NUMBERS", " ".join(f"NUMBER({name})" for name in constants))
    compiler = ["cc", "-I", header.parent, "-o", tmp_path / "layout", "-x", "c", "-"]
    subprocess.run(compiler, input=source, text=True, check=True)

    request, firmware, device, *numbers = subprocess.check_output(tmp_path / "layout", text=True).split()
    assert drm.REQUEST.unpack(bytes.fromhex(request)) == (1, 2, 3, 4, 5, 6, 0)
    assert drm.FIRMWARE_RESULT.unpack(bytes.fromhex(firmware)) == (7, 8)
    assert drm.DEVICE_RESULT.unpack_from(bytes.fromhex(device)) == (9, 10)
    assert dict(zip(constants, map(int, numbers), strict=True)) == constants


class FakeDriver:
    """Responds as amdgpu does, by writing to the address in the request."""

    def __init__(self, directory):
        self.directory = directory
        self.node = directory / "dri/renderD128"
        self.node.parent.mkdir(parents=True)
        self.node.touch()
        self.calls = 0
        self.error = None
        self.unknown_types = ()
        self.family, self.flags = 145, 0

    def ioctl(self, descriptor, command, request):
        self.calls += 1
        address, size, query, fw_type, instance, index, _ = struct.unpack("=QIIIIII", request)
        assert os.path.samestat(os.fstat(descriptor), self.node.stat())
        assert (command, instance, index) == (0x40206445, 0, 0)
        if number := self.error or (fw_type in self.unknown_types and errno.EINVAL):
            raise OSError(number, os.strerror(number))
        results = {
            0x0E: struct.pack("=II", 1000 + fw_type, 50 + fw_type),
            0x16: struct.pack("=16xI116xQ", self.family, self.flags),
        }
        ctypes.memmove(address, results[query], min(size, len(results[query])))


@pytest.fixture
def driver(tmp_path, monkeypatch):
    fake_driver = FakeDriver(tmp_path / "dev")
    monkeypatch.setattr("fcntl.ioctl", fake_driver.ioctl)
    return fake_driver


def get_firmware(inventory):
    return {item.block: (item.version, item.feature) for item in inventory.gpus[0].firmware}


def rebind(subject):
    """A new binding recreates the directory. The old one is kept, so that its inode isn't used again."""
    directory = subject.pci(0) / "drm/renderD128"
    directory.rename(subject.root.parent / "unbound")
    directory.mkdir()


def test_feature_versions_come_from_the_render_node(machine, driver):
    versions = get_firmware(read_inventory(machine(make_host(make_radeon())), dev_root=driver.directory))
    assert (versions["ME"], versions["MEC"], versions["SDMA0"]) == ((2400, 54), (2480, 58), (24, 61))


def test_versions_come_from_the_render_node_where_sysfs_has_none(machine, driver):
    subject = machine(make_host(make_radeon(files={"fw_version": False})))
    assert get_firmware(read_inventory(subject)) == {}
    assert get_firmware(read_inventory(subject, dev_root=driver.directory))["MEC"] == (1008, 58)


def test_render_node_is_not_queried_without_dev_root(machine, driver):
    inventory = read_inventory(machine(make_host(make_radeon())))
    assert {block for block, (_, feature) in get_firmware(inventory).items() if feature == 0} == {
        "UVD",
        "MC",
        "SMC",
    }
    assert (get_firmware(inventory)["MEC"], inventory.problems, driver.calls) == ((2480, None), (), 0)


def test_unsupported_query_omits_only_that_block(machine, driver):
    driver.unknown_types = (0x04,)
    versions = get_firmware(read_inventory(machine(make_host(make_radeon())), dev_root=driver.directory))
    assert (versions["ME"], versions["MEC"]) == ((2400, None), (2480, 58))


def test_driver_names_the_family_of_a_chip_newer_than_the_tables(machine, driver):
    driver.family, driver.flags = 154, 1
    inventory = read_inventory(
        machine(make_host(make_radeon(device="7fff", gc="11.7.9", board_info=""))), dev_root=driver.directory
    )
    assert (inventory.gpus[0].family, inventory.gpus[0].integrated) == ("GC_11_5_4", True)


@pytest.mark.parametrize("error", [None, errno.ENOTTY, errno.EPERM])
def test_render_node_is_queried_once_per_binding_even_after_an_error(machine, driver, error):
    subject, driver.error = machine(make_host(make_radeon())), error
    first = read_inventory(subject, dev_root=driver.directory)
    calls = driver.calls
    assert get_problem_codes(first) == (["render-node-closed"] if error else [])
    assert (read_inventory(subject, dev_root=driver.directory), driver.calls) == (first, calls)
    rebind(subject)
    read_inventory(subject, dev_root=driver.directory)
    assert driver.calls == 2 * calls > 0


def test_busy_gpu_is_queried_again(machine, driver):
    subject, driver.error = machine(make_host(make_radeon())), errno.EBUSY
    assert get_firmware(read_inventory(subject, dev_root=driver.directory))["MEC"] == (2480, None)
    driver.error = None
    assert get_firmware(read_inventory(subject, dev_root=driver.directory))["MEC"] == (2480, 58)


def test_render_node_is_queried_once_it_exists(machine, driver):
    subject = machine(make_host(make_radeon()))
    driver.node.unlink()
    missing = read_inventory(subject, dev_root=driver.directory)
    assert (get_problem_codes(missing), missing.settled) == (["render-node-closed"], True)
    driver.node.touch()
    assert get_firmware(read_inventory(subject, dev_root=driver.directory))["MEC"] == (2480, 58)


@pytest.mark.parametrize("error", [None, errno.ENOTTY, errno.EBUSY])
def test_node_is_closed_at_once(machine, driver, error):
    driver.error = error
    read_inventory(machine(make_host(make_radeon())), dev_root=driver.directory)
    assert driver.node not in [link.resolve() for link in Path("/proc/self/fd").iterdir()]


@pytest.mark.parametrize("error", [None, errno.ENOTTY])
def test_snapshot_replays_render_node_results(machine, driver, tmp_path, error):
    subject, driver.error = machine(make_host(make_radeon())), error
    run_gpuinfo("snapshot", tmp_path / "snapshot", "--dev-root", driver.directory, root=subject.root)
    live, replayed = (
        read_inventory(subject, dev_root=driver.directory),
        gpuinfo.discover(tmp_path / "snapshot"),
    )
    assert (get_firmware(replayed), replayed.problems) == (get_firmware(live), live.problems)
