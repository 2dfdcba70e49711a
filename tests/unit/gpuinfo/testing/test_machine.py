"""The machine builder and docs/testing.md."""

import doctest
import re

import pytest

import gpuinfo
from gpuinfo.testing import BOARDS, Machine, gpu
from gpuinfo.testing.boards import GPU_KEYS
from tools.manifests import REPOSITORY

PAGE = REPOSITORY / "docs/testing.md"


def test_documented_examples_pass(tmp_path):
    result = doctest.testfile(str(PAGE), module_relative=False, globs={"directory": tmp_path}, verbose=False)
    assert (result.failed, result.attempted) == (0, PAGE.read_text().count(">>> "))


def test_every_board_key_and_method_is_documented():
    methods = {name for name in vars(Machine) if not name.startswith("_")}
    assert {*BOARDS, *GPU_KEYS, *methods} - set(
        re.findall(r"`(?:Machine\.)?(\w+)", PAGE.read_text())
    ) == set()


@pytest.mark.parametrize("board", BOARDS)
def test_each_board_is_healthy(tmp_path, board):
    diagnosis = gpuinfo.diagnose(Machine.of(tmp_path, board, 2).root)
    assert (diagnosis.gpu_count, diagnosis.findings) == (2, ())


def test_more_than_eight_gpus_form_multiple_hives(tmp_path):
    gpus = gpuinfo.discover(Machine.of(tmp_path, "mi250", 10).root).gpus
    assert [(device.hive_id, device.oam_id) for device in gpus[7:]] == [("7001", 7), ("7002", 0), ("7002", 1)]


def test_lose_keeps_other_gpus_unchanged_and_repair_restores_inventory(tmp_path):
    machine = Machine.of(tmp_path, "mi300x", 2)
    before = gpuinfo.discover(machine.root)
    machine.lose(0)
    (remaining,) = gpuinfo.discover(machine.root).gpus
    assert (remaining.render_minor, remaining.oam_id, machine.pci(0).exists()) == (
        before.gpus[1].render_minor,
        1,
        False,
    )
    machine.repair(0)
    assert gpuinfo.discover(machine.root) == before


def test_faults_keep_kfd_generation_and_error_events_are_shared_by_hive(tmp_path):
    machine = Machine.of(tmp_path, "mi355x", 2, errors={})
    generation = machine.kfd_node(0).parents[1] / "generation_id"
    before = generation.read_text()
    machine.make_unreachable(0)
    machine.add_errors(0, uncorrectable=2, correctable=3)
    assert generation.read_text() == before
    assert [(machine.pci(index) / "ras/aca_umc").read_text() for index in (0, 1)] == [
        "ue: 2\nce: 3\nde: 0\n",
        "ue: 0\nce: 0\nde: 0\n",
    ]
    assert "Fatal Error: count:2," in (machine.pci(1) / "ras/event_state").read_text()


def test_repartition_skips_non_partitionable_gpus(tmp_path):
    gpus = [gpu("mi300x", "0000:05:00.0"), gpu("raphael", "0000:12:00.0")]
    machine = Machine(tmp_path, {"module": {"amdgpu": {}}, "gpu": gpus})
    machine.repartition("QPX")
    assert [len(device.partitions) for device in gpuinfo.discover(machine.root).gpus] == [4, 1]


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda machine: machine.repartition("cpx"), "unknown compute mode 'cpx'"),
        (lambda machine: machine.change(0, width=4), "unknown GPU key 'width'"),
        (lambda machine: Machine.of(machine.root, "mi300x", hive_id=1), "unknown GPU key 'hive_id'"),
        (lambda _: gpu("MI300", "0000:05:00.0"), "unknown board 'MI300'"),
    ],
)
def test_invalid_argument_raises_value_error(tmp_path, invalid_call, message):
    with pytest.raises(ValueError, match=message):
        invalid_call(Machine.of(tmp_path, "mi300x"))
