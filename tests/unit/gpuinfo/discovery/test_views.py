"""Partial views of a host: a closed KFD, an nspawn machine, a copied tree."""

import errno
import os
import shutil

import pytest

from gpuinfo import Driver
from gpuinfo.api.opening import open_host
from gpuinfo.testing.amdgpu import MIB
from gpuinfo.testing.tree import render_tree
from labeller.labels.definitions import get_kind
from tests.unit.support import (
    GUEST,
    MI300A,
    A,
    B,
    deny_kfd_nodes,
    get_partition_counts,
    get_problem_codes,
    inject_errno,
    make_host,
    make_mi300x,
    make_radeon,
    read_inventory,
    read_labels,
    read_short_labels,
    restrict_to_nspawn,
)
from tools.samples import gpu

NO_MODE_FILE = {"current_compute_partition": False}


@pytest.mark.parametrize(
    ("description", "lost"),
    [
        ("mi300x", ""),
        ("mi355x", ""),
        ("radeon", ""),
        ("mi300x-guest", ""),
        ("mi300x-cpx", "memory memory-gib"),
        ("mi300x-mixed-modes", "memory memory-gib"),
        ("mi250", "product"),
        (make_host(gpu("raphael", A)), "memory memory-gib vram"),
        (make_host(make_mi300x(**MI300A, compute="CPX")), "memory memory-gib vram"),
        (make_host(make_mi300x(**GUEST, compute="CPX")), "memory memory-gib"),
        (
            make_host(make_mi300x(A, **GUEST, compute="CPX"), make_mi300x(B, **GUEST, compute="CPX")),
            "memory memory-gib",
        ),
        (make_host(make_mi300x(**GUEST, compute="QPX", files=NO_MODE_FILE)), "memory memory-gib"),
        (
            make_host(
                make_mi300x(A, **GUEST, files=NO_MODE_FILE), make_mi300x(B, **GUEST, files=NO_MODE_FILE)
            ),
            "",
        ),
    ],
)
def test_denied_kfd_omits_only_the_labels_that_need_kfd(machine, description, lost):
    subject = machine(description)
    omitted_kinds = {"cu-count", "simd-count", *lost.split()}
    expected = {
        key: value for key, value in read_labels(subject).items() if get_kind(key).name not in omitted_kinds
    }
    with deny_kfd_nodes():
        assert read_labels(subject) == expected
        assert read_inventory(subject).settled
        assert "kfd-closed" in get_problem_codes(read_inventory(subject))


def test_single_xcc_virtual_function_keeps_its_vram_with_kfd_denied(machine):
    small = machine(make_host(make_mi300x(**GUEST, compute="CPX", nodes=1, vram_mib=24560)))
    with deny_kfd_nodes():
        assert (read_short_labels(small)["vram"], read_inventory(small).settled) == ("24G", True)


def test_ambiguous_denied_nodes_give_no_count(machine):
    entries = [make_mi300x(A, **GUEST, compute="DPX", files=NO_MODE_FILE)]
    entries.append(make_mi300x(B, **GUEST, compute="QPX", files=NO_MODE_FILE))
    guest = machine(make_host(*entries))
    with deny_kfd_nodes():
        assert not {"count", "vram", "memory"} & read_short_labels(guest).keys()


def test_pod_that_was_given_one_partition_reads_that_one_alone(machine):
    split = machine(make_host(make_mi300x(A, compute="DPX"), make_mi300x(B, compute="QPX")))
    with deny_kfd_nodes(but=[6]):
        inventory, labels = read_inventory(split), read_short_labels(split)
    cu_counts = [[part.cu_count for part in entry.partitions] for entry in inventory.gpus]
    assert cu_counts == [[None, None], [None, None, 76, None]]
    assert (labels["count"], labels["cu-count.76"], "cu-count" in labels) == ("6", "1", False)
    assert inventory.settled


def test_apu_beside_a_card_leaves_only_a_counter_for_the_cards_memory(machine):
    desktop = machine("desktop")
    with deny_kfd_nodes():
        labels = read_short_labels(desktop)
    assert {key for key in labels if key.startswith("vram") or key == "memory"} == {"vram.24G"}


@pytest.mark.parametrize(("pattern", "call"), [("/nodes/", "read"), ("/nodes$", "list_directory")])
def test_kfd_denied_by_a_security_module_is_a_permanent_problem(machine, pattern, call):
    subject = machine(make_host(make_mi300x(A, compute="QPX"), make_mi300x(B)))
    with inject_errno(pattern, errno.EACCES, call):
        inventory = read_inventory(subject)
    assert (get_partition_counts(inventory), get_problem_codes(inventory)) == ([4, 1], ["kfd-closed"])


def test_without_kfd_a_card_is_labelled_from_its_pci_directory(machine):
    (part,) = read_inventory(machine(make_host(make_radeon(), kfd=False))).gpus[0].partitions
    assert (part.vram_bytes, part.vram_estimated, part.cu_count) == (24560 * MIB, True, None)


def test_without_kfd_an_apu_has_its_identity_but_no_memory(machine):
    labels = read_short_labels(machine(make_host(gpu("raphael", A), kfd=False)))
    assert (labels["device-id"], labels["family"], labels["arch"]) == ("164e", "GC_10_3_6", "gfx1036")
    assert not {"vram", "memory", "cu-count"} & labels.keys()


@pytest.mark.parametrize("name", ["mi300x-mixed-modes", "desktop", "cpu-only", "no-driver", "pf-passthrough"])
def test_nspawn_machine_gets_the_hosts_inventory(machine, name):
    assert read_inventory(restrict_to_nspawn(machine(name))) == read_inventory(machine(name))


def test_nspawn_machine_finds_a_gpu_behind_bridges(machine):
    subject = restrict_to_nspawn(machine({"gpu": [make_radeon(driver="vfio-pci")]}))
    bridge = subject.root / "devices/pci0000:00/0000:00:00.0/0000:04:00.0"
    shutil.copytree(subject.root / "devices/pci0000:00/0000:00:00.0", subject.root.parent / "bridge", True)
    (subject.root.parent / "bridge").rename(bridge)
    subject.pci(0).rename(bridge / A)
    assert [entry.address for entry in read_inventory(subject).gpus] == [A]


def test_nspawn_machine_finds_a_gpu_on_a_nested_root_bus(machine):
    subject = restrict_to_nspawn(machine(make_host(make_radeon())))
    (subject.root / "devices/vmbus").mkdir()
    subject.pci(0).parent.rename(subject.root / "devices/vmbus/pci0000:05")
    for link in (subject.root / "class/drm").iterdir():
        link.unlink()
        link.symlink_to(f"../../devices/vmbus/pci0000:05/{A}/drm/{link.name}")
    assert [entry.partitions[0].cu_count for entry in read_inventory(subject).gpus] == [96]


def test_copy_padded_with_nuls_reads_as_the_original(machine):
    subject = machine(make_host(make_mi300x(A, compute="DPX", hive=7), make_mi300x(B, hive=7), links=True))
    original = read_inventory(subject, links=True)
    for path, entry in render_tree(subject.description).items():
        if entry and isinstance(entry, str):
            (subject.root / path).write_text(entry.ljust(4096, "\0"))
    assert read_inventory(subject, links=True) == original


def test_nspawn_machine_with_a_private_network_has_the_bus_but_no_modules(machine):
    subject = machine("mi300x")
    unrestricted = read_inventory(subject)
    shutil.rmtree(subject.root / "module")
    inventory = read_inventory(subject)
    assert (inventory.gpus, inventory.problems) == (unrestricted.gpus, ())
    assert inventory.drivers == (Driver(name="amdgpu"),)


def test_only_this_hosts_own_sysfs_carries_its_name(machine, tmp_path):
    (tmp_path / "link").symlink_to("/sys")
    assert [open_host(root).name for root in ("/sys", tmp_path / "link")] == [os.uname().nodename] * 2
    assert read_inventory(machine("radeon")).host is None
