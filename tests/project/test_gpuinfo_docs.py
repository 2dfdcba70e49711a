"""Checks that the gpuinfo docs match the code."""

import doctest
import json
import re
import shlex
import subprocess

import pytest

import gpuinfo
from gpuinfo.cli import main as cli
from gpuinfo.testing import Machine
from gpuinfo.watching import watcher
from tests.unit.support import GPUINFO, A, B, C, make_host, make_mi300x, make_radeon
from tools.manifests import REPOSITORY
from tools.process import CLEAN_ENVIRONMENT
from tools.samples import load_description

DOCS = REPOSITORY / "docs"
LIBRARY, COMMAND, RECIPES = DOCS / "library.md", DOCS / "gpuinfo.md", DOCS / "recipes.md"
# The driver probes B first, so that HIP's device order differs from the address order.
SAMPLE_HOST = make_host(
    make_mi300x(B, hive=7, numa_node=1, nic="mlx5_1", vram_used_mib=20480),
    make_mi300x(A, hive=7, compute="DPX", nic="mlx5_0"),
    make_radeon(C, numa_node=1, vram_used_mib=300),
    links=True,
)
# A command after "$ ", and the lines that it prints.
SHELL_EXAMPLE = re.compile(r"^\$ (.*)\n((?:(?!\$ |```).*\n)*)", re.M)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return Machine(tmp_path_factory.mktemp("sample") / "sys", SAMPLE_HOST).root


def run_shell(script, root):
    """Return the stdout of `script`, in which `gpuinfo` reads the sysfs tree at `root`."""
    program = root.with_name("gpuinfo")
    program.write_text(f'#!/bin/sh\nexec {shlex.join(GPUINFO)} "$@" --sysfs-root {shlex.quote(str(root))}\n')
    program.chmod(0o755)
    environment = CLEAN_ENVIRONMENT | {"PATH": f"{program.parent}:{CLEAN_ENVIRONMENT['PATH']}"}
    return subprocess.check_output(["sh", "-c", script], env=environment, text=True)


def assert_examples_pass(page, root):
    result = doctest.testfile(str(page), module_relative=False, globs={"root": root}, verbose=False)
    assert result.attempted == page.read_text().count(">>> ") > 0
    assert result.failed == 0


def read_pages(*names):
    return "\n".join((DOCS / f"{name}.md").read_text() for name in names)


def test_library_examples_match_documented_output(machine):
    assert_examples_pass(LIBRARY, machine(load_description("mi300x-mixed-modes") | {"links": True}).root)


def test_python_recipes_match_documented_output(root):
    assert_examples_pass(RECIPES, root)


@pytest.mark.parametrize("page", [COMMAND, RECIPES], ids=lambda page: page.name)
def test_commands_match_documented_output(root, page):
    documented_output = dict(SHELL_EXAMPLE.findall(page.read_text()))
    assert documented_output
    assert {command: run_shell(command, root) for command in documented_output} == documented_output


def test_ansible_fact_matches_documented_json(root, machine):
    (script,) = re.findall(r"```sh\n(#!.*?)```", RECIPES.read_text(), re.S)
    products = [gpu["product"] for gpu in json.loads(run_shell(script, root))["gpus"]]
    assert f"`{products}`" in RECIPES.read_text()
    assert json.loads(run_shell(script, machine("cpu-only").root))["gpus"] == []


def test_entire_public_api_is_documented():
    text = read_pages("library", "health", "testing", "fleet")
    assert set(gpuinfo.__all__) - set(re.findall(r"(?:`|gpuinfo\.)+(\w+)", text)) == set()


def test_every_subcommand_option_and_problem_code_is_documented():
    commands = {name: cli.gpuinfo.get_command(None, name) for name in cli.gpuinfo.list_commands(None)}
    options = {name for command in commands.values() for option in command.params for name in option.opts}
    words = set(re.findall(r"[\w-]+", read_pages("gpuinfo", "health", "snapshots", "fleet")))
    assert {name for name in options if name.startswith("--")} - words == set()
    assert {*commands, *gpuinfo.ProblemCode} - set(re.findall(r"`([\w-]+)`", COMMAND.read_text())) == set()


def test_documented_watch_intervals_match_constants():
    intervals = watcher.DEBOUNCE_SECONDS, watcher.MAX_BURST_SECONDS, watcher.RESCAN_SECONDS
    assert [seconds for seconds in intervals if f"| {seconds:g} s |" not in COMMAND.read_text()] == []
