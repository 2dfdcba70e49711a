"""Tests of the import contracts and the CI workflow."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tools.manifests import REPOSITORY
from tools.programs import find_program


@pytest.mark.parametrize(
    ("module", "statement", "contract"),
    [
        ("labeller/controller/reconciler.py", "import kubernetes", "Only labeller.kube"),
        ("gpuinfo/kernel/kfd.py", "import gpuinfo.health.evaluate", "gpuinfo's layers"),
        ("labeller/labels/plan.py", "import gpuinfo.kernel.drm", "The labeller uses only"),
        ("gpuinfo/unlisted.py", "", "gpuinfo's layers"),
    ],
)
def test_layer_violation_fails_lint_imports(tmp_path, module, statement, contract):
    for package in ("gpuinfo", "labeller"):
        shutil.copytree(REPOSITORY / package, tmp_path / package)
    shutil.copy(REPOSITORY / "pyproject.toml", tmp_path)
    with open(tmp_path / module, "a") as file:
        print(statement, file=file)
    command = [Path(sys.executable).with_name("lint-imports")]
    result = subprocess.run(command, cwd=tmp_path, env={"COLUMNS": "200"}, capture_output=True, text=True)
    assert result.returncode == 1
    assert any(line.startswith(contract) and "BROKEN" in line for line in result.stdout.splitlines())


def test_workflow_is_valid_and_calls_make_test():
    workflow = REPOSITORY / ".github/workflows/test.yaml"
    subprocess.run([find_program("actionlint"), workflow], check=True)
    assert "run: make test\n" in workflow.read_text()
