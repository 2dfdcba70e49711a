"""The fields that come from a single file or key."""

import pytest

import gpuinfo
from gpuinfo.records import Firmware, Gpu, Partition
from gpuinfo.testing import gpu
from gpuinfo.testing.pci import compute_serial
from tests.unit.support import A, B, make_host, make_mi300x, make_radeon, read_inventory, restrict_to_nspawn
from tools.samples import load_description


def test_board_fields(machine):
    (actual,) = read_inventory(machine(make_host(make_mi300x(hive=7, oam_id=0, bridges=True)))).gpus
    assert (actual.part_number, actual.manufacturer, actual.oam_id) == ("102-G30211-00", "AMD", 0)
    assert (actual.gtt_bytes, actual.board_type, actual.pcie_root) == (64 << 30, "oam", "pci0000:02")


def test_card_without_an_eeprom_or_a_hive_has_none_of_their_fields(machine):
    (actual,) = read_inventory(machine(make_host(make_radeon()))).gpus
    assert {actual.part_number, actual.manufacturer, actual.oam_id, actual.nics} == {None}


def test_every_firmware_file_is_listed_by_its_stem(machine):
    entry = make_radeon(firmware={"ta_ras": 2, "sos": 0x360054, "mec": 0}, files={"fw_version/power": "?"})
    inventory = read_inventory(machine(make_host(entry)))
    versions = {"mec": 0, "sos": 0x360054, "ta_ras": 2}
    expected = tuple(Firmware(block=block, version=version) for block, version in versions.items())
    assert (inventory.gpus[0].firmware_files, len(inventory.gpus[0].firmware)) == (expected, 10)
    assert inventory.problems == ()


def test_pcie_root_needs_no_driver_and_no_bus_directory(machine):
    assert (
        read_inventory(restrict_to_nspawn(machine({"gpu": [make_radeon(driver="")]}))).gpus[0].pcie_root
        == "pci0000:05"
    )


def test_bus_below_another_device_has_no_pcie_root(machine):
    subject = machine({"gpu": [make_radeon(driver="")]})
    (subject.root / "devices/vmbus").mkdir()
    subject.pci(0).parent.rename(subject.root / "devices/vmbus/pci0000:05")
    link = subject.root / "bus/pci/devices" / A
    link.unlink()
    link.symlink_to(f"../../../devices/vmbus/pci0000:05/{A}")
    assert [(actual.address, actual.pcie_root) for actual in read_inventory(subject).gpus] == [(A, None)]


def test_partition_fields(machine):
    subject = machine(make_host(make_radeon(A), gpu("mi355x", B, compute="DPX")))
    part = read_inventory(subject).gpus[1].partitions[1]
    assert (part.uuid, part.card_minor, part.render_minor) == (f"GPU-{compute_serial(B):016x}", 3, 130)
    assert (part.wavefront_size, part.lds_bytes, part.max_clock_mhz) == (64, 160 * 1024, 2400)
    assert part.kfd_gpu_id == int((subject.kfd_node(4) / "gpu_id").read_text())


@pytest.mark.parametrize(
    ("key", "value", "field", "expected"),
    [
        ("unique_id", 0, "uuid", None),
        ("unique_id", 255, "uuid", "GPU-00000000000000ff"),
        ("max_engine_clk_fcompute", 100, "max_clock_mhz", None),
        ("max_engine_clk_fcompute", 0, "max_clock_mhz", None),
        ("lds_size_in_kb", False, "lds_bytes", None),
        ("wave_front_size", 0, "wavefront_size", None),
    ],
)
def test_placeholders_are_unknown(machine, key, value, field, expected):
    (part,) = read_inventory(machine(make_host(make_radeon(properties={key: value})))).gpus[0].partitions
    assert getattr(part, field) == expected


def test_card_minor_is_not_the_render_minor_less_128(machine):
    last = (
        read_inventory(machine(load_description("mi300x-cpx") | {"minor_limit": False}))
        .gpus[-1]
        .partitions[-1]
    )
    assert (last.card_minor, last.render_minor) == (192, 191)


def test_partition_without_a_kfd_node_has_its_gpus_minors(machine):
    first, second = (
        read_inventory(machine(make_host(make_mi300x(compute="DPX"), kfd=False))).gpus[0].partitions
    )
    assert [(part.card_minor, part.render_minor) for part in (first, second)] == [(1, 128), (None, None)]


def test_mode_that_is_newer_than_the_library_is_read_and_loads(machine):
    files = {"current_compute_partition": "OPX\n", "current_memory_partition": "NPS16\n"}
    inventory = read_inventory(machine(make_host(make_mi300x(compute="QPX", files=files))))
    (actual,) = gpuinfo.Inventory.model_validate_json(inventory.model_dump_json()).gpus
    assert (actual.compute_partition, actual.memory_partition, len(actual.partitions)) == ("OPX", "NPS16", 4)


def test_records_of_an_older_dump_are_usable():
    assert Gpu.model_validate({"address": A, "partitions": [{"index": 0}]}).partitions == (
        Partition(index=0, usable=True),
    )
