"""Upgrades of Nodes labelled by earlier releases, which are taken from the repository's history."""

import json
import subprocess
import sys

import pytest

from labeller.labels.definitions import HISTORY_ANNOTATION, INVENTORY_ANNOTATION
from tools.process import CLEAN_ENVIRONMENT, get_hardware_flags, run_labeller
from tools.release import prepare_release_tree
from tools.samples import NAMES, parse_labels

ADDED_KEY_PREFIXES = tuple(
    f"amd.com/gpu.{name}" for name in ("arch.", "product.", "series.", "memory-gib", "generation", "fp8")
)

pytestmark = pytest.mark.skipif(sys.version_info < (3, 11), reason="release 0.1.0 needs Python 3.11")


@pytest.fixture(scope="module")
def run_old_release():
    def run(node):
        command = [sys.executable, "-m", "labeller", "--once", *node.arguments]
        subprocess.run(
            command, cwd=prepare_release_tree(), env=CLEAN_ENVIRONMENT, check=True, capture_output=True
        )
        assert node.health == (None, None, None)
        return node.labels

    return run


@pytest.mark.parametrize("name", NAMES)
def test_upgrade_changes_no_label_and_only_adds_the_new_ones(worker, run_old_release, name):
    node = worker(name)
    before = run_old_release(node)
    assert node.run("--once").returncode == 0
    assert {
        key: value for key, value in node.labels.items() if not key.startswith(ADDED_KEY_PREFIXES)
    } == before


def test_upgrade_with_unloaded_driver_keeps_every_label(worker, run_old_release):
    node = worker("mi300x-cpx")
    before = run_old_release(node)
    node.machine.unload_driver()
    node.start().wait_for_ready()
    assert node.labels == before | {"amd.com/gpu.generation": "CDNA3", "amd.com/gpu.fp8": "fnuz"}


def test_metadata_of_old_release_can_be_pruned(worker, run_old_release):
    node = worker()
    run_old_release(node)
    node.run("--prune")
    assert (node.labels, node.annotations) == ({}, {})


def test_upgrade_reports_a_gpu_that_was_lost_meanwhile(worker, run_old_release):
    node = worker()
    run_old_release(node)
    node.machine.lose(3)
    node.run("--once")
    assert node.health == ("false", "gpu-missing", "8")


def run_second_release(*arguments):
    command = [sys.executable, "-c", "from labeller.cli.main import main; main()", "--once", *arguments]
    subprocess.run(
        command, cwd=prepare_release_tree("0.2.0"), env=CLEAN_ENVIRONMENT, check=True, capture_output=True
    )


FAULTS = {
    None: lambda machine: None,
    "gpu-missing": lambda machine: machine.lose(3),
    "uncorrectable-errors": lambda machine: machine.add_errors(3, uncorrectable=1),
    "gpu-unreachable": lambda machine: machine.make_unreachable(3),
}
# The labels of an MI300X node that the second release doesn't know.
ADDED_LABELS = {"amd.com/gpu.memory-gib": "192", "amd.com/gpu.generation": "CDNA3", "amd.com/gpu.fp8": "fnuz"}


def assert_state_is_kept(before, after):
    before, after = json.loads(before), json.loads(after)
    assert ("baseline" in before, "baseline" in after) == (False, True)
    for key in ("healthy", "expected_count", "findings", "models", "drivers"):
        assert after.get(key) == before.get(key)
    assert [gpu["serial_number"] for gpu in after["gpus"]] == [gpu["serial_number"] for gpu in before["gpus"]]


@pytest.mark.parametrize("fault", FAULTS)
def test_node_of_the_second_release_keeps_its_state_also_through_a_rollback(worker, cluster, fault):
    node = worker()
    run_second_release(*node.arguments)
    FAULTS[fault](node.machine)
    run_second_release(*node.arguments)
    labels, inventory = cluster.get_labels(node.name), node.annotations[INVENTORY_ANNOTATION]
    assert node.health[1] == fault

    node.start().wait_for_ready().stop()
    labels |= ADDED_LABELS
    assert cluster.get_labels(node.name) == labels
    assert_state_is_kept(inventory, node.annotations[INVENTORY_ANNOTATION])
    history = node.annotations.get(HISTORY_ANNOTATION)
    assert (history is None) == (fault is None)

    run_second_release(*node.arguments)
    assert (cluster.get_labels(node.name), node.annotations.get(HISTORY_ANNOTATION)) == (labels, history)


def test_labels_that_a_rollback_left_are_repaired_by_the_next_upgrade(worker):
    node = worker()
    node.run("--once")
    node.machine.repartition("CPX")
    run_second_release(*node.arguments)
    assert node.labels["amd.com/gpu.memory-gib"] == "192"
    node.run("--once")
    assert node.labels["amd.com/gpu.memory-gib"] == "24"
    assert node.run("--prune").returncode == 0
    assert ADDED_LABELS.keys().isdisjoint(node.labels)


@pytest.mark.parametrize("fault", FAULTS)
def test_feature_file_of_the_second_release_keeps_its_state(machine, tmp_path, fault):
    hardware, path = machine("mi300x"), tmp_path / "amdgpu"
    arguments = [f"--output-file={path}", *get_hardware_flags(hardware)]
    run_second_release(*arguments)
    FAULTS[fault](hardware)
    run_second_release(*arguments)
    labels, inventory = parse_labels(path.read_text()), path.with_name(".amdgpu.inventory").read_text()
    assert labels.get("amd.com/gpu.fault") == fault

    assert run_labeller("--once", *arguments).returncode == 0
    assert parse_labels(path.read_text()) == labels | ADDED_LABELS
    assert_state_is_kept(inventory, path.with_name(".amdgpu.inventory").read_text())
