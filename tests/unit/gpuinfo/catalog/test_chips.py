"""What each chip is, with a driver and without."""

import errno

import pytest

from gpuinfo.catalog import chips, identity, products
from gpuinfo.testing.amdgpu import MIB
from tests.unit.support import (
    MI300A,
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
from tools.samples import gpu

# Device, revision, GC version where the driver publishes one, CUs: product, target, name.
INSTINCT = {
    ("6860", "01", "", 64): ("MI25", "gfx900", "AMD Radeon Instinct MI25"),
    ("686c", "01", "", 64): ("MI25", "gfx900", "AMD Radeon Instinct MI25 MxGPU"),
    ("66a1", "02", "", 60): ("MI50", "gfx906", "AMD Instinct MI60 / MI50"),
    ("66a1", "02", "", 64): ("MI60", "gfx906", "AMD Instinct MI60 / MI50"),
    ("66a1", "00", "", 64): ("MI60", "gfx906", "AMD Instinct MI60 / MI50"),
    ("738c", "01", "", 120): ("MI100", "gfx908", "AMD Instinct MI100"),
    ("740f", "02", "", 104): ("MI210", "gfx90a", "AMD Instinct MI210"),
    ("7410", "02", "", 104): ("MI210", "gfx90a", "AMD Instinct MI210 VF"),
    ("740c", "01", "", 104): ("MI250", "gfx90a", "AMD Instinct MI250X / MI250"),
    ("740c", "01", "", 110): ("MI250X", "gfx90a", "AMD Instinct MI250X / MI250"),
    ("740c", "00", "", 110): ("MI250X", "gfx90a", "AMD Instinct MI250X / MI250"),
    ("7408", "00", "", 110): ("MI250X", "gfx90a", "AMD Instinct MI250X"),
    ("74a1", "00", "9.4.3", 304): ("MI300X", "gfx942", "AMD Instinct MI300X"),
    ("74b5", "00", "9.4.3", 304): ("MI300X", "gfx942", "AMD Instinct MI300X VF"),
    ("74a9", "00", "9.4.3", 304): ("MI300XHF", "gfx942", "AMD Instinct MI300X HF"),
    ("74a2", "00", "9.4.3", 80): ("MI308X", "gfx942", "AMD Instinct MI308X"),
    ("74b6", "00", "9.4.4", 80): ("MI308X", "gfx942", "AMD Instinct MI308X"),
    ("74a5", "00", "9.4.3", 304): ("MI325X", "gfx942", "AMD Instinct MI325X"),
    ("74b9", "00", "9.4.3", 304): ("MI325X", "gfx942", "AMD Instinct MI325X VF"),
    ("75a0", "00", "9.5.0", 256): ("MI350X", "gfx950", "AMD Instinct MI350X"),
    ("75a8", "00", "9.5.0", 128): ("MI350P", "gfx950", "AMD Instinct MI350P"),
    ("75a2", "00", "9.5.0", 256): ("MI358X", "gfx950", "AMD Instinct MI358X"),
    ("75a3", "00", "9.5.0", 256): ("MI355X", "gfx950", "AMD Instinct MI355X"),
    ("75b3", "00", "9.5.0", 256): ("MI355X", "gfx950", "AMD Instinct MI355X VF"),
}


@pytest.mark.parametrize(("board", "expected"), INSTINCT.items(), ids=str)
def test_instinct_is_known_from_the_built_in_tables(machine, board, expected):
    device, revision, gc, cus = board
    entry = gpu("mi250", A, device=device, revision=revision, gc=gc, cus=cus, target=0)
    (actual,) = read_inventory(machine(make_host(entry))).gpus
    assert (actual.product, actual.gfx_target, actual.product_name) == expected
    assert (actual.family, actual.series, actual.integrated) == ("AI", "Instinct", False)


@pytest.mark.parametrize(
    ("device", "gc", "expected"),
    [
        ("6798", None, ("SI", None, False)),
        ("67b0", None, ("CI", "gfx701", False)),
        ("130f", None, ("KV", "gfx700", True)),
        ("67df", None, ("VI", "gfx803", False)),
        ("9874", None, ("CZ", "gfx801", True)),
        ("15d8", None, ("RV", "gfx902", True)),
        ("1638", "9.3.0", ("RV", "gfx90c", True)),
        ("731f", None, ("NV", "gfx1010", False)),
        ("73bf", "10.3.0", ("NV", "gfx1030", False)),
        ("13fe", None, ("NV", "gfx1013", True)),
        ("163f", "10.3.1", ("VGH", "gfx1033", True)),
        ("1681", None, ("YC", "gfx1035", True)),
        ("747e", "11.0.3", ("GC_11_0_0", "gfx1101", False)),
        ("1586", "11.5.1", ("GC_11_5_0", "gfx1151", True)),
        ("7550", "12.0.1", ("GC_12_0_0", "gfx1201", False)),
        ("740c", "9.4.3", ("AI", "gfx90a", False)),  # the driver, too, goes by id up to MI200
        ("744c", "13.0.0", (None, None, None)),
        (None, None, (None, None, None)),
    ],
)
def test_family_target_and_integration(device, gc, expected):
    assert identity.identify_chip(device, gc) == expected


def test_no_id_is_in_two_rows():
    keys = [*chips.BY_DRIVER_ID, *chips.GC_VERSION_BY_ID, chips.PRE_GCN_IDS]
    spans = [span for ids in keys for span in ids.split()]
    ids = [number for span in spans for number in range(int(span[:4], 16), int(span[-4:], 16) + 1)]
    assert len(ids) == len(set(ids))


def test_every_named_product_has_a_target_with_no_driver():
    assert products.INSTINCT.keys().isdisjoint(products.BY_REVISION)
    named = [*products.INSTINCT, *products.BY_REVISION]
    assert [device for device in named if identity.identify_chip(device, None).gfx_target is None] == []


def test_tables_refer_only_to_known_versions_and_families():
    assert set(chips.GC_VERSION_BY_ID.values()) <= chips.BY_GC_VERSION.keys()
    rows = (chips.BY_GC_VERSION | chips.BY_DRIVER_ID).values()
    assert {row.family for row in rows} == set(chips.FAMILIES.values())


def test_mi300a_is_an_apu_whose_memory_comes_from_kfd(machine):
    (actual,) = read_inventory(machine(make_host(make_mi300x(**MI300A, compute="TPX")))).gpus
    assert (actual.product, actual.series, actual.integrated, actual.vram_bytes) == (
        "MI300A",
        "Instinct",
        True,
        None,
    )
    assert [(part.vram_bytes, part.cu_count) for part in actual.partitions] == [(21504 * MIB, 76)] * 3


def test_apu_memory_is_kfds_figure_not_the_carve_out(machine):
    assert read_short_labels(machine(make_host(gpu("raphael", A))))["memory"] == "31744"


def test_unknown_chip_loses_only_its_family_and_catalog_labels(machine):
    newer = make_mi300x(device="7fff", gc="13.0.0", target=130000, board_name="AMD Instinct MI900X OAM")
    known, unknown = read_short_labels(machine(make_host(make_mi300x()))), machine(make_host(newer))
    assert known.keys() - read_short_labels(unknown).keys() == {
        "family",
        "generation",
        "fp8",
        "arch.gfx942",
        "product.MI300X",
    }
    assert (read_short_labels(unknown)["arch"], read_short_labels(unknown)["product"]) == (
        "gfx1300",
        "MI900X",
    )
    assert get_problem_codes(read_inventory(unknown)) == ["unknown-chip"]
    assert read_inventory(unknown).settled


@pytest.mark.parametrize(
    ("entry", "target"),
    [
        (make_mi300x(target=90400), "gfx940"),
        (make_radeon(device="7461", revision="00", gc="11.0.3", target=110005), "gfx1101"),
        (make_radeon(device="7fff", gc="11.0.9", target=110005), "gfx1105"),
    ],
    ids=["a compiler has it", "no compiler has it", "unknown chip"],
)
def test_kfds_target_is_used_if_a_compiler_has_it_or_the_chip_is_unknown(machine, entry, target):
    assert read_inventory(machine(make_host(entry))).gpus[0].gfx_target == target


@pytest.mark.parametrize("driver", ["amdgpu", "vfio-pci"])
def test_mi300as_virtual_function_is_integrated(machine, driver):
    (actual,) = read_inventory(
        machine(make_host(make_mi300x(**MI300A | {"device": "74b4"}, guest=True, driver=driver)))
    ).gpus
    assert (actual.product, actual.integrated, actual.gfx_target) == ("MI300A", True, "gfx942")


@pytest.mark.parametrize(
    ("device", "revision", "expected"),
    [
        ("74a9", "00", ("MI300XHF", "Instinct", "gfx942")),
        ("75a8", "00", ("MI350P", "Instinct", "gfx950")),
        ("75ab", "00", (None, "Instinct", "gfx950")),
        ("75c1", "00", ("MI450", "Instinct", "gfx1250")),
        ("75c7", "00", (None, "Instinct", "gfx1250")),
        ("13c0", "d8", ("610M", "Radeon", "gfx1036")),
        ("164e", "de", ("610M", "Radeon", "gfx1036")),
        ("73ff", "ef", ("RX6600M", "Radeon", "gfx1032")),
        ("7340", "00", ("W5500X", "Radeon_PRO", "gfx1012")),
        ("7340", "41", ("5500XT", "Radeon_PRO", "gfx1012")),
        ("7340", "47", ("5300", "Radeon_PRO", "gfx1012")),
        ("7590", "cf", ("RX9050", "Radeon", "gfx1200")),
        ("7590", "df", ("RX9050", "Radeon", "gfx1200")),
        ("7388", "00", ("MI100", "Instinct", "gfx908")),
        ("73f0", "c1", ("RX7600MXT", "Radeon", "gfx1102")),
        ("7390", "00", ("MI100", "Instinct", "gfx908")),
        ("744c", "ff", (None, "Radeon", "gfx1100")),
        ("7448", "ff", ("W7900", "Radeon_PRO", "gfx1100")),
        ("7480", "ff", (None, "Radeon", "gfx1102")),
        ("7551", "ff", (None, "Radeon_PRO", "gfx1201")),
        ("7590", "ff", (None, "Radeon", "gfx1200")),
        ("13c0", "c1", (None, "Radeon", "gfx1036")),
        ("1638", "c1", (None, "Radeon", "gfx90c")),
        ("66a1", "06", ("ProVII", "Radeon_PRO", "gfx906")),
        ("6860", "ff", (None, None, "gfx900")),
    ],
)
def test_gpu_with_no_driver_gets_what_its_id_implies(machine, device, revision, expected):
    (actual,) = read_inventory(
        machine({"gpu": [make_radeon(device=device, revision=revision, driver="")]})
    ).gpus
    assert (actual.product, actual.series, actual.gfx_target) == expected


@pytest.mark.parametrize(
    ("device", "board_name", "board_type"),
    [
        ("74a1", None, "oam"),
        ("740c", None, "oam"),
        ("740f", "AMD Instinct MI210", "cem"),
        ("744c", None, "cem"),
        ("7fff", "AMD Instinct MI900X OAM", "oam"),
        ("7fff", None, None),
        ("75ab", None, None),
        ("74a0", None, None),
        ("74b5", None, None),
        ("7461", None, None),
        ("164e", None, None),
    ],
)
def test_board_type(device, board_name, board_type):
    assert identity.get_board_type(device, identity.identify_chip(device, None), board_name) == board_type


def test_unknown_chip_is_an_apu_if_it_lacks_the_board_info_that_its_neighbour_has(machine):
    unknown = make_radeon(B, device="7fff", gc="13.0.0", board_info="")
    assert read_inventory(machine(make_host(make_radeon(), unknown))).gpus[1].integrated is True
    assert read_inventory(machine(make_host(unknown))).gpus[0].integrated is None


def test_unknown_chip_is_not_integrated_while_being_probed(machine):
    probing = make_radeon(B, device="7fff", gc="", board_info="", nodes=0, files={"drm": False})
    inventory = read_inventory(machine(make_host(make_radeon(), probing)))
    assert (inventory.gpus[1].integrated, get_problem_codes(inventory)) == (None, ["driver-not-ready"])


def test_unreadable_board_info_does_not_make_a_card_an_apu(machine):
    both = machine(make_host(make_radeon(), make_radeon(B, device="7fff", gc="13.0.0")))
    with inject_errno(f"{B}/board_info", errno.EIO, "get_inode"):
        assert read_inventory(both).gpus[1].integrated is False


def test_old_kernel_lacks_files_and_keys_but_is_read_at_once(machine):
    files = {"product_name": "\n", "serial_number": "\n", "unique_id": "", "board_info": False}
    files |= {"numa_node": False, "iommu_group": False, "fw_version/ce_fw_version": "0x00000000\n"}
    keys = {"gfx_target_version": False, "num_xcc": False, "unique_id": False}
    inventory = read_inventory(machine(make_host(gpu("mi250", A, files=files, properties=keys))))
    (actual,) = inventory.gpus
    assert inventory.problems == ()
    assert (actual.gfx_target, actual.product, actual.partitions[0].cu_count) == ("gfx90a", "MI250", 104)
    assert {actual.serial_number, actual.unique_id, actual.numa_node, actual.partitions[0].xcc_count} == {
        None
    }


def test_old_apu_merged_into_the_cpus_node_is_a_gpu(machine):
    entry = gpu("raphael", A, device="15dd", gc="", cus=11, target=90002, properties={"cpu_cores_count": 8})
    (actual,) = read_inventory(machine(make_host(entry))).gpus
    assert (actual.family, actual.gfx_target, actual.partitions[0].cu_count) == ("RV", "gfx902", 11)


def test_unknown_memory_vendor_is_none(machine):
    entries = [make_radeon(A, files={"mem_info_vram_vendor": "hynix\n"})]
    entries.append(make_radeon(B, files={"mem_info_vram_vendor": "unknown\n"}))
    assert [actual.vram_vendor for actual in read_inventory(machine(make_host(*entries))).gpus] == [
        "hynix",
        None,
    ]
