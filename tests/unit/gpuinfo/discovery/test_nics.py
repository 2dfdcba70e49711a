"""RDMA NICs, and their distances from each GPU."""

import pytest

from gpuinfo.discovery.nics import PciLocation, get_distance
from tests.unit.support import A, B, make_host, make_mi300x, make_radeon, read_inventory, restrict_to_nspawn

NIC = {"vendor": "15b3", "class": "020700"}


def read_nics(subject):
    return [
        [(nic.name, nic.distance) for nic in gpu.nics] for gpu in read_inventory(subject, links=True).gpus
    ]


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        (("root up down1 gpu", 0), ("root up down2 nic", 0), "PIX"),
        (("root gpu", 0), ("root nic", 0), "PIX"),
        (("root up down1 up2 down3 gpu", 0), ("root up down2 nic", 0), "PXB"),
        (("root up down1 gpu", 0), ("root up down2 up2 down3 nic", 0), "PXB"),
        (("root up down gpu", 0), ("root nic", 0), "PXB"),
        (("root1 gpu", 0), ("root2 nic", 0), "PHB"),
        (("gpu", None), ("nic", None), "PHB"),
        (("root1 gpu", 0), ("root2 nic", 1), "SYS"),
        (("", 0), ("root2 nic", 1), "SYS"),
        (("root1 gpu", 0), ("root2 nic", None), None),
        (("", 0), ("root2 nic", 0), None),
        (("root1 gpu", 0), ("", 0), None),
    ],
)
def test_distance(one, other, expected):
    assert (
        get_distance(*(PciLocation(route.split(), numa_node) for route, numa_node in (one, other)))
        == expected
    )


def make_two_socket_host():
    plain = NIC | {"address": "0000:60:00.0", "behind": ["0000:5f:01.1"], "rdma": "a_storage"}
    return make_host(make_mi300x(A, nic="mlx5_1"), make_mi300x(B, nic="mlx5_0", numa_node=1), other=[plain])


def test_nearest_comes_first_and_the_cards_own_switch_does_not_count(machine):
    expected = [
        [("mlx5_1", "PIX"), ("a_storage", "PHB"), ("mlx5_0", "SYS")],
        [("mlx5_0", "PIX"), ("mlx5_1", "SYS"), ("a_storage", "SYS")],
    ]
    subject = machine(make_two_socket_host())
    assert read_inventory(subject, links=True).gpus[0].nics[0].address == "0000:06:00.0"
    assert read_nics(subject) == expected
    assert read_nics(restrict_to_nspawn(subject)) == expected


def test_switch_that_is_not_amds_is_not_the_cards_own(machine):
    subject = machine(make_host(make_mi300x(A, nic="mlx5_0")))
    (subject.pci(0).parent / "vendor").write_text("0x1000\n")
    assert read_nics(subject) == [[("mlx5_0", "PXB")]]


def test_card_two_switches_from_its_nic_is_pxb(machine):
    switch = ["0000:10:01.1", "0000:11:00.0"]
    nic = NIC | {"address": "0000:20:00.0", "behind": [*switch, "0000:12:01.0"], "rdma": "mlx5_0"}
    below = ["0000:12:00.0", "0000:13:00.0", "0000:14:00.0", "0000:15:00.0"]
    subject = machine(make_host(make_radeon("0000:16:00.0", behind=[*switch, *below]), other=[nic]))
    assert read_nics(subject) == [[("mlx5_0", "PXB")]]


def test_switch_above_the_card_may_have_any_vendor(machine):
    subject = machine(make_host(make_mi300x(A, nic="mlx5_0")))
    (subject.pci(0).parents[2] / "vendor").write_text("0x1000\n")
    assert read_nics(subject) == [[("mlx5_0", "PIX")]]


def test_among_nics_at_one_distance_the_one_that_shares_more_bridges_is_first(machine):
    def make_address(bus, slot=0):
        return f"0000:{bus:02x}:{slot:02x}.0"

    trunk = [make_address(0x10), make_address(0x11), make_address(0x12), make_address(0x13)]
    far = NIC | {"address": make_address(0x20), "behind": [*trunk[:2], make_address(0x12, 1)], "rdma": "far"}
    near = NIC | {
        "address": make_address(0x30),
        "behind": [*trunk, make_address(0x14, 1), make_address(0x21), make_address(0x22)],
        "rdma": "near",
    }
    entry = make_radeon(
        make_address(0x17), behind=[*trunk, make_address(0x14), make_address(0x15), make_address(0x16)]
    )
    assert read_nics(machine(make_host(entry, other=[far, near]))) == [[("near", "PXB"), ("far", "PXB")]]


def test_software_devices_are_left_out(machine):
    subject = machine(make_host(make_radeon()))
    assert read_nics(subject) == [[]]
    (subject.root / "class/infiniband/rxe0").mkdir(parents=True)
    (subject.root / "class/infiniband/siw0").mkdir()
    (subject.root / "class/infiniband/siw0/device").symlink_to("../../virtio0")
    assert (read_nics(subject), read_inventory(subject, links=True).problems) == ([[]], ())


def test_copy_in_which_the_class_entry_is_a_directory(machine):
    subject = machine(make_host(make_mi300x(A, nic="mlx5_0")))
    entry = subject.root / "class/infiniband/mlx5_0"
    entry.unlink()
    entry.mkdir()
    (entry / "device").symlink_to("../../../0000:06:00.0")
    assert read_nics(subject) == [[("mlx5_0", "PIX")]]
