"""Which PCI functions are GPUs, and who drives them."""

import errno
import shutil

import pytest

import gpuinfo
from tests.unit.support import (
    GUEST,
    A,
    B,
    get_problem_codes,
    inject_errno,
    make_host,
    make_mi300x,
    make_radeon,
    read_inventory,
    read_short_labels,
)


def test_audio_functions_bridges_and_other_vendors_cards_are_not_gpus(machine):
    others = [
        {"address": "0000:05:00.1", "vendor": "1002", "class": "040300"},
        {"address": "0000:04:00.0", "vendor": "1002", "class": "060400", "device": "1479"},
        {"address": B, "vendor": "10de", "class": "030000", "driver": "nvidia"},
    ]
    inventory = read_inventory(machine(make_host(make_radeon(), other=others)))
    assert ([gpu.address for gpu in inventory.gpus], inventory.problems) == ([A], ())


@pytest.mark.parametrize("device_class", ["030000", "038000", "120000"])
def test_each_gpu_class_is_found_without_a_driver(machine, device_class):
    inventory = read_inventory(machine({"gpu": [make_radeon(driver="", **{"class": device_class})]}))
    assert [gpu.product for gpu in inventory.gpus] == ["RX7900XTX"]


def test_function_that_amdgpu_drives_is_a_gpu_in_any_class(machine):
    assert read_short_labels(machine(make_host(make_radeon(**{"class": "030200"}))))["count"] == "1"


def test_card_on_the_radeon_driver_is_present_without_capacity_labels(machine):
    old = machine({"gpu": [make_radeon(device="6798", driver="radeon")]})
    assert read_short_labels(old) == {
        "present": "true",
        "physical-count": "1",
        "integrated": "false",
        "generation": "GCN1",
    }
    assert read_inventory(old).settled


def test_built_in_driver_has_no_module_files(machine):
    built_in = machine(make_host(make_radeon()))
    (built_in.root / "module/amdgpu/initstate").unlink()
    inventory = read_inventory(built_in)
    assert (inventory.drivers, inventory.problems) == ((gpuinfo.Driver(name="amdgpu"),), ())
    assert inventory.gpus[0].partitions[0].cu_count == 96


def test_virtual_functions_are_listed_under_their_gpu(machine):
    inventory = read_inventory(machine("vf-passthrough"))
    (physical,) = inventory.gpus
    assert [(gpu.address, gpu.driver) for gpu in physical.virtual_functions] == [
        ("0000:05:02.0", "vfio-pci"),
        ("0000:05:02.1", "vfio-pci"),
    ]
    assert inventory.functions == (physical, *physical.virtual_functions)


def test_in_a_guest_each_virtual_function_is_a_gpu(machine):
    labels = read_short_labels(machine(make_host(make_mi300x(A, **GUEST), make_mi300x(B, **GUEST))))
    assert (labels["physical-count"], labels["count"], labels["mode"]) == ("2", "2", "container")


def test_unreadable_bus_raises_but_a_bus_without_gpus_does_not(machine):
    bare = machine("cpu-only")
    assert (read_inventory(bare).gpus, read_inventory(bare).problems) == ((), ())
    with (
        inject_errno("^bus/pci/devices$", errno.EIO, "list_directory"),
        pytest.raises(gpuinfo.BusUnreadableError),
    ):
        read_inventory(bare)
    with inject_errno("/(vendor|class)$", errno.EMFILE), pytest.raises(gpuinfo.BusUnreadableError):
        read_inventory(bare)


def test_empty_directory_is_not_a_host_without_gpus(tmp_path):
    with pytest.raises(gpuinfo.BusUnreadableError):
        gpuinfo.discover(tmp_path)


def test_machine_without_pci_has_no_gpu(machine):
    virtual = machine("cpu-only")
    shutil.rmtree(virtual.root / "devices")
    (virtual.root / "bus/pci").rename(virtual.root / "bus/virtio")
    assert read_inventory(virtual).gpus == ()


def test_unidentified_device_suppresses_the_physical_count(machine):
    subject = machine(make_host(make_radeon(A), make_radeon(B, driver="vfio-pci", files={"vendor": ""})))
    assert get_problem_codes(read_inventory(subject)) == ["unidentified-device"]
    assert "physical-count" not in read_short_labels(subject)


def make_console_chip(device="515e", **keys):
    return {"address": "0000:01:03.0", "vendor": "1002", "class": "030000", "device": device} | keys


@pytest.mark.parametrize("driver", ["", "radeon", "vfio-pci"])
@pytest.mark.parametrize("device", ["515e", "4752", "5159", "68f9", "9802"])
def test_chip_that_amdgpu_can_never_drive_is_no_gpu(machine, device, driver):
    inventory = read_inventory(machine({"other": [make_console_chip(device, driver=driver)]}))
    assert inventory == gpuinfo.Inventory()


@pytest.mark.parametrize("driver", ["amdgpu", ""])
def test_console_chip_changes_nothing_beside_real_gpus(machine, driver):
    entries = make_mi300x(A, driver=driver), make_mi300x(B, driver=driver)
    assert read_inventory(machine(make_host(*entries, other=[make_console_chip()]))) == read_inventory(
        machine(make_host(*entries))
    )


@pytest.mark.parametrize(("device", "driver"), [("515e", "amdgpu"), ("6000", ""), ("30ff", ""), ("6780", "")])
def test_chip_on_amdgpu_or_with_another_id_is_a_gpu(machine, device, driver):
    assert len(read_inventory(machine(make_host(make_radeon(device=device, driver=driver)))).gpus) == 1


def test_wsl2_has_no_amd_function(machine):
    adapter = {"address": "c0de:00:00.0", "vendor": "1414", "device": "008e", "class": "030200"}
    assert read_inventory(machine({"other": [adapter | {"driver": "dxgkrnl"}]})) == gpuinfo.Inventory()


def test_hidden_bus_under_gvisor_raises(tmp_path):
    for name in ("block", "bus", "class/net", "dev", "devices/system/cpu", "kernel", "module"):
        (tmp_path / name).mkdir(parents=True)
    with pytest.raises(gpuinfo.BusUnreadableError):
        gpuinfo.discover(tmp_path)


FUNCTION = "0000:05:02.0"


@pytest.mark.parametrize(
    ("parent", "driver"),
    [("gim", "vfio-pci"), ("gim", ""), ("gim", "amdgpu"), ("amdgpu", ""), ("amdgpu", "amdgpu")],
)
def test_virtual_function_that_has_lost_its_physfn_link_is_no_physical_gpu(machine, parent, driver):
    parents = [make_mi300x(address, driver=parent) for address in ("0000:03:00.0", A, B)]
    inventory = read_inventory(machine(make_host(*parents, make_mi300x(FUNCTION, **GUEST, driver=driver))))
    assert [[function.address for function in gpu.virtual_functions] for gpu in inventory.gpus] == [
        [],
        [FUNCTION],
        [],
    ]
    assert "no-driver" not in get_problem_codes(inventory)


@pytest.mark.parametrize(
    "other",
    [
        make_mi300x(A, **GUEST),
        make_mi300x(B),
        make_radeon(A),
        make_mi300x(A, driver="vfio-pci"),
        make_mi300x("0001:05:00.0", driver="gim"),
    ],
    ids=["another function", "a whole GPU on another bus", "another chip", "passed on", "another domain"],
)
def test_guests_function_is_a_gpu_beside_one_that_cannot_be_its_parent(machine, other):
    assert len(read_inventory(machine(make_host(other, make_mi300x(FUNCTION, **GUEST)))).gpus) == 2


@pytest.mark.parametrize("device", ["7362", "7390"])
def test_virtual_function_of_a_card_has_no_board(machine, device):
    assert (
        read_inventory(machine(make_host(make_radeon(device=device, gc="10.1.2")))).gpus[0].board_type is None
    )
