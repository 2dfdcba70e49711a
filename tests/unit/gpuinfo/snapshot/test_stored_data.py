"""Dumps and snapshots that users have kept go on opening. Never remake these files; add newer ones."""

import json

import jsonschema

import gpuinfo
from gpuinfo.api.health import diagnose
from tests.unit.support import A, B, get_problem_codes, run_gpuinfo
from tools.samples import FIXTURES

DUMP = FIXTURES / "stored/dump-v1.json"
SNAPSHOT = FIXTURES / "stored/snapshot-v1.tar.gz"


def test_version_1_dump_loads_with_no_field_lost_and_follows_the_schema():
    stored = json.loads(DUMP.read_text())
    jsonschema.validate(stored, json.loads(run_gpuinfo("schema").stdout))
    inventory = gpuinfo.Inventory.model_validate(stored)
    assert inventory.model_dump(mode="json", exclude_unset=True) == stored
    assert [(gpu.address, gpu.product) for gpu in inventory.gpus] == [(A, "MI300X"), (B, "RX7900XTX")]


def test_version_1_snapshot_opens_with_its_names_and_its_denied_node():
    inventory = gpuinfo.discover(SNAPSHOT)
    assert [(gpu.product_name, [part.cu_count for part in gpu.partitions]) for gpu in inventory.gpus] == [
        ("AMD Instinct MI300X OAM", [152, 152]),
        ("AMD Radeon RX 7900 XTX", [None]),
    ]
    assert get_problem_codes(inventory) == ["kfd-closed"]


def test_version_1_snapshot_says_that_health_was_not_recorded_and_so_does_a_snapshot_of_it(tmp_path):
    run_gpuinfo("snapshot", tmp_path / "again", root=SNAPSHOT)
    for path in (SNAPSHOT, tmp_path / "again"):
        text = run_gpuinfo("doctor", "--ras", root=path).stdout
        assert [line.split(None, 2)[2][:12] for line in text.splitlines()[1:3]] == ["not recorded"] * 2
        assert "correctable-errors, pcie-errors (not recorded in this snapshot)" in text
        assert [finding.code for finding in diagnose(path).findings] == ["kfd-closed"]


def test_version_2_snapshot_opens_with_its_nics_and_its_findings():
    path = FIXTURES / "stored/snapshot-v2.tar.gz"
    first = gpuinfo.discover(path, links=True).gpus[0]
    assert (first.pcie_root, first.nics[0].name, first.nics[0].distance) == ("pci0000:00", "mlx5_0", "PIX")
    assert [(finding.code, finding.gpus) for finding in diagnose(path).findings] == [
        ("gpu-unreachable", (B,)),
        ("uncorrectable-errors", (A,)),
        ("link-narrow", (A,)),
        ("correctable-errors", (A,)),
        ("pcie-errors", (A,)),
    ]
