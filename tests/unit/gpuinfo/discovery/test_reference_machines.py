"""Recorded machines, against the labels that AMD's Go labeller gives them."""

import io
import tarfile

import pytest

import gpuinfo
from gpuinfo.api.opening import open_host
from gpuinfo.catalog import identity, names
from gpuinfo.snapshot.record import take_snapshot
from labeller.labels.definitions import KINDS, PREFIX, get_kind
from labeller.labels.render import LabelSelection, render_labels
from tests.unit.support import deny_kfd_nodes
from tools.samples import parse_labels

FLAGS = """vram cu-count simd-count device-id family product-name driver-version
compute-memory-partition compute-partitioning-supported memory-partitioning-supported"""
COLUMNS = "present count physical-count memory arch product series integrated xgmi"
NEW_KINDS = {
    "mi300x-spx": "true 8 8 196592 gfx942 MI300X Instinct false true",
    "mi300x-cpx": "true 63 8 24574 gfx942 MI300X Instinct false true",
    "mi308x-cpx": "true 32 8 49136 gfx942 MI308X Instinct false true",
    "mi210-xgmi": "true 8 8 65520 gfx90a MI210 Instinct false false",
    "mi300x-mixed-modes": "true 22 8 24574 gfx942 MI300X Instinct false false",
    "mi300x-vf-guest": "true 1 1 196592 gfx942 MI300X Instinct false -",
    "mi250-in-tree": "true 8 8 65520 gfx90a MI250 Instinct false false",
    "phoenix-apu": "true 1 1 29977 gfx1103 780M Radeon true -",
    "vega56-no-kfd": "true - 1 8176 gfx900 - Radeon false -",
    "workstation": "true 2 2 24560 - - Radeon - false",
    "driver-blacklisted": "true - 2 - gfx942 MI300X Instinct false -",
    "pf-passthrough": "true 2 2 - gfx1100 RX7900XTX Radeon false -",
    "vf-passthrough": "true 2 2 - gfx942 MI300X Instinct false -",
    "no-gpu": "- - - - - - - - -",
}
OLDER_FAMILIES = (None, "SI", "CI", "KV", "VI", "CZ", "AI", "RV")
LOST_WITH_KFD = {
    "mi300x-spx": "",
    "mi300x-cpx": "memory memory-gib",
    "mi308x-cpx": "memory memory-gib",
    "mi210-xgmi": "",
    "mi300x-mixed-modes": "memory memory-gib",
    "mi300x-vf-guest": "",
    "mi250-in-tree": "product",
    "phoenix-apu": "memory memory-gib vram",
}


@pytest.fixture
def discover(reference_machine, reference_directory):
    return lambda name: gpuinfo.discover(
        reference_machine(name), amdgpu_ids=reference_directory / "amdgpu.ids"
    )


@pytest.mark.parametrize("name", NEW_KINDS)
def test_classic_labels_are_the_go_labellers(discover, reference_directory, name):
    expected = parse_labels((reference_directory / f"{name}.labels").read_text())
    assert render_labels(discover(name), LabelSelection(frozenset(FLAGS.split()))) == expected


@pytest.mark.parametrize("name", NEW_KINDS)
def test_new_kinds(discover, name):
    inventory = discover(name)
    labels = render_labels(inventory, LabelSelection())
    assert " ".join(labels.get(PREFIX + kind, "-") for kind in COLUMNS.split()) == NEW_KINDS[name]
    assert inventory.settled == (name != "driver-blacklisted")


@pytest.mark.parametrize("name", LOST_WITH_KFD)
def test_denied_kfd_omits_only_the_labels_that_need_kfd(discover, reference_machine, name):
    unrestricted = discover(name)
    nodes = list((reference_machine(name) / "class/kfd/kfd/topology/nodes").iterdir())
    with deny_kfd_nodes(cpu_nodes=len(nodes) - sum(len(gpu.partitions) for gpu in unrestricted.gpus)):
        restricted = discover(name)
    kept = KINDS.keys() - {"cu-count", "simd-count", *LOST_WITH_KFD[name].split()}
    expected = {
        key: value
        for key, value in render_labels(unrestricted, LabelSelection()).items()
        if get_kind(key).name in kept
    }
    assert render_labels(restricted, LabelSelection()) == expected
    assert restricted.settled


# The hosts with thousands of links take long to pack, and add no other kind of file.
@pytest.mark.parametrize("name", [name for name in NEW_KINDS if name not in ("mi300x-cpx", "mi308x-cpx")])
def test_snapshot_gives_the_same_labels(discover, reference_machine, reference_directory, tmp_path, name):
    source = open_host(reference_machine(name), amdgpu_ids=reference_directory / "amdgpu.ids")
    (tmp_path / "snapshot").write_bytes(take_snapshot(source))
    replayed = gpuinfo.discover(tmp_path / "snapshot")
    assert render_labels(replayed, LabelSelection()) == render_labels(discover(name), LabelSelection())


def test_snapshot_unpacks_with_the_safe_filter(reference_machine, tmp_path):
    snapshot = take_snapshot(open_host(reference_machine("vf-passthrough")))
    with tarfile.open(fileobj=io.BytesIO(snapshot)) as archive:
        archive.extractall(tmp_path, filter="data")
    assert gpuinfo.discover(tmp_path / "sys") == gpuinfo.discover(reference_machine("vf-passthrough"))


@pytest.mark.parametrize("name", ["phoenix-apu", "mi210-xgmi", "vf-passthrough"])
def test_plain_archive_reads_as_its_directory(discover, reference_directory, name):
    packed = gpuinfo.discover(
        reference_directory / f"{name}.tar.gz", amdgpu_ids=reference_directory / "amdgpu.ids"
    )
    assert packed.gpus == discover(name).gpus


def test_instincts_and_all_from_rdna_on_get_the_go_labellers_names_with_no_table(reference_directory):
    table = names.load_table(reference_directory / "amdgpu.ids")
    expected = {
        key: name
        for key, name in table.items()
        if "Instinct" in name or identity.identify_chip(key[0], None).family not in OLDER_FAMILIES
    }
    assert len(expected) >= 290
    assert {key: names.get_built_in_name(*key) for key in expected} == expected


def test_no_built_in_name_differs_from_the_go_labellers(reference_directory):
    table = names.load_table(reference_directory / "amdgpu.ids")
    assert [key for key, name in table.items() if names.get_built_in_name(*key) not in (name, None)] == []
