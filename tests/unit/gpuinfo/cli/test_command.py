"""Behaviour that all of gpuinfo's subcommands share."""

import os
import pty
import signal
import subprocess

import pytest
from click.testing import CliRunner

from gpuinfo.cli import main as cli
from tests.unit.support import GPUINFO, run_gpuinfo

READERS = [["dump"], ["devices"], ["topology"], ["doctor"], ["snapshot", "-"], ["watch"]]


def test_help_lists_every_subcommand_and_how_to_complete():
    text = run_gpuinfo("--help").stdout
    for word in ("dump", "devices", "topology", "doctor", "snapshot", "watch", "schema", "_GPUINFO_COMPLETE"):
        assert word in text


@pytest.mark.parametrize("command", READERS, ids=lambda command: command[0])
def test_subcommand_help_explains_its_options(command):
    result = run_gpuinfo(command[0], "-h")
    assert (result.exit_code, "The directory to read as /sys" in result.stdout) == (0, True)


@pytest.mark.parametrize(
    ("line", "offers"), [("d", ["devices", "doctor", "dump"]), ("dump --format y", ["yaml"])]
)
def test_completion(line, offers):
    words = {"COMP_WORDS": f"gpuinfo {line}", "COMP_CWORD": str(len(line.split()))}
    result = CliRunner().invoke(cli.gpuinfo, env={"_GPUINFO_COMPLETE": "bash_complete"} | words)
    assert result.stdout.split() == [f"plain,{offer}" for offer in offers]


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_completion_script(shell):
    result = CliRunner().invoke(cli.gpuinfo, env={"_GPUINFO_COMPLETE": f"{shell}_source"})
    assert f"_GPUINFO_COMPLETE={shell}_complete" in result.stdout


@pytest.mark.parametrize("command", READERS, ids=lambda command: command[0])
@pytest.mark.parametrize("option", ["--sysfs-root", "--dev-root", "--amdgpu-ids"])
def test_missing_path_is_one_line(machine, tmp_path, command, option, monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: None)  # watch would take Ctrl-C from pytest
    result = run_gpuinfo(*command, "--sysfs-root", machine("cpu-only").root, option, tmp_path / "no\nsuch")
    assert (result.exit_code, result.stdout) == (1, "")
    (line,) = result.stderr.splitlines()
    assert "no\\nsuch" in line


def test_invalid_root_and_unwritable_path_are_one_line_errors(machine, tmp_path):
    (tmp_path / "text").write_text("not an archive")
    for result, cause in [
        (run_gpuinfo("dump", root=tmp_path), "can't list the PCI bus"),
        (run_gpuinfo("dump", root=tmp_path / "text"), "not a whole tar archive"),
        (run_gpuinfo("snapshot", tmp_path / "no/file", root=machine("radeon").root), "can't write"),
    ]:
        assert (result.exit_code, result.stderr.count("\n"), cause in result.stderr) == (1, 1, True)


def test_usage_error_exits_2():
    assert run_gpuinfo("dump", "--format", "xml").exit_code == 2


def test_colour_only_on_a_terminal(machine):
    command = [*GPUINFO, "dump", "--sysfs-root", machine("radeon").root]
    primary, terminal = pty.openpty()
    with open(primary, "rb", buffering=0) as shown, open(terminal, "wb") as output:
        subprocess.run(command, stdout=output, check=True)
        assert b"\x1b[1m" in shown.read(4096)
    assert subprocess.check_output(command).startswith(b"HOST  ADDRESS")


@pytest.mark.parametrize("command", ["dump", "watch"])
def test_closed_pipe_is_quiet(machine, command):
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    with open(write_descriptor, "wb") as pipe:
        arguments = [*GPUINFO, command, "--sysfs-root", machine("radeon").root]
        done = subprocess.run(arguments, stdout=pipe, stderr=subprocess.PIPE, timeout=60)
    assert (done.returncode, done.stderr) == (-signal.SIGPIPE, b"")


def test_full_disk_is_one_line(machine):
    with open("/dev/full", "wb") as full:
        arguments = [*GPUINFO, "dump", "--sysfs-root", machine("radeon").root]
        done = subprocess.run(arguments, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (1, "Error: can't write the output: No space left on device\n")
