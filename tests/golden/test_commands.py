"""The exact output of the commands, on healthy and faulty machines."""

import subprocess

import pytest
from click.testing import CliRunner

from gpuinfo.cli.main import gpuinfo
from gpuinfo.testing import Machine as BuiltMachine, gpu
from tools.process import CLEAN_ENVIRONMENT, LABELLER
from tools.samples import NAME_TABLE, NAMES, Machine

TEXT_COMMANDS = ("dump --host n1", "dump --format csv", "devices", "topology", "doctor --ras --expect-gpus 2")
STRUCTURED_COMMANDS = ("dump --format json --links", "dump --format yaml", "devices --format json")
# The changes to each of four MI300X, by index.
FAULTS = {
    "bus": {0: {"link_width": 4}, 1: {"unreachable": True}, 2: {"link_width": 8}, 3: {"aer": {"fatal": 1}}},
    "memory": {
        0: {"errors": {"umc": {"ue": 1}, "gfx": {"de": 1}}},
        1: {"errors": {"umc": {"ce": 20_000}}, "bad_pages": "RP"},
        2: {"bad_pages": "RF"},
        3: {"ras": ""},
    },
    "peers": {0: {"vbios": "113-OLD"}, 1: {"compute": "DPX"}, 3: {"hive": 0}},
    "drivers": {
        0: {"driver": ""},
        1: {"driver": "vfio-pci"},
        2: {"nodes": 0},
        3: {"runtime_status": "suspended"},
    },
    "lost": {2: {"lost": True}},
}


def run_commands(root, commands):
    sections = []
    for command in commands:
        arguments = [*command.split(), f"--sysfs-root={root}", f"--amdgpu-ids={NAME_TABLE}"]
        result = CliRunner().invoke(gpuinfo, arguments, catch_exceptions=False)
        sections.append(f"$ gpuinfo {command}\n{result.stdout}exit status {result.exit_code}\n")
    return "\n".join(sections)


def run_labeller(root):
    command = [LABELLER, "--dry-run", f"--sysfs-root={root}", f"--amdgpu-ids={NAME_TABLE}"]
    labels = subprocess.check_output(command, env=CLEAN_ENVIRONMENT, text=True, timeout=60)
    return f"\n$ k8s-node-labeller --dry-run\n{labels}"


def build_faulty_machine(root, name):
    machine = BuiltMachine.of(root, "mi300x", 4)
    for index, changes in FAULTS[name].items():
        machine.change(index, **changes)
    return machine


@pytest.mark.parametrize("name", NAMES)
def test_sample_machine(tmp_path, assert_golden, name):
    root = Machine(tmp_path / "sys", name).root
    assert_golden(f"machine-{name}", run_commands(root, TEXT_COMMANDS) + run_labeller(root))


@pytest.mark.parametrize("name", FAULTS)
def test_faulty_machine(tmp_path, assert_golden, name):
    root = build_faulty_machine(tmp_path / "sys", name).root
    commands = ["dump", "doctor --expect-gpus 4", "doctor --format json --ras --ignore pcie-errors"]
    assert_golden(f"fault-{name}", run_commands(root, commands) + run_labeller(root))


def test_structured_formats(tmp_path, assert_golden):
    gpus = [gpu("mi300x", "0000:05:00.0", compute="DPX", nic="mlx5_0"), gpu("raphael", "0000:12:00.0")]
    root = BuiltMachine(tmp_path / "sys", {"module": {"amdgpu": {}}, "gpu": gpus, "links": True}).root
    assert_golden("formats", run_commands(root, STRUCTURED_COMMANDS))


def test_compare(tmp_path, assert_golden):
    for name in FAULTS:
        root = build_faulty_machine(tmp_path / name / "sys", name).root
        dump = CliRunner().invoke(gpuinfo, ["dump", "--format=json", f"--sysfs-root={root}"]).stdout
        (tmp_path / f"{name}.json").write_text(dump)
    outputs = (
        CliRunner().invoke(gpuinfo, ["compare", f"--format={output_format}", str(tmp_path)]).stdout
        for output_format in ("table", "json", "csv")
    )
    assert_golden("compare", "\n".join(outputs))
