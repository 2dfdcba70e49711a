"""Follows "Add a check" of docs/contributing.md on a copy of the package."""

import re
import shutil
import subprocess
import sys
import textwrap

from tests.unit.support import A, B, make_host, make_mi300x
from tools.manifests import REPOSITORY

SCRIPT = """
import queue, sys
import gpuinfo
inventory, updates = gpuinfo.discover(sys.argv[1]), queue.SimpleQueue()
gpuinfo.VitalsMonitor(sys.argv[1], updates.put).follow(inventory)
while not (vitals := updates.get(timeout=30)).complete:
    pass
for diagnosis in (gpuinfo.diagnose(sys.argv[1]), gpuinfo.judge(inventory, vitals)):
    print([(finding.code, *finding.gpus) for finding in diagnosis.findings], diagnosis.checks[-1].reason)
print(gpuinfo.diagnose(sys.argv[1], ignore=[gpuinfo.FindingCode.PCIE_REPLAYS]).findings)
"""


def test_documented_check_needs_one_module_and_one_registry_line(machine, tmp_path):
    section = (REPOSITORY / "docs/contributing.md").read_text().split("## Add a check")[1].split("\n## ")[0]
    module, line = map(textwrap.dedent, re.findall(r"```python\n(.*?) *```", section, re.DOTALL))
    package = shutil.copytree(REPOSITORY / "gpuinfo", tmp_path / "copy/gpuinfo")
    (package / "health/checks/replays.py").write_text(module)
    registry = package / "health/registry.py"
    source = registry.read_text().replace("health.checks import (", "health.checks import (replays,")
    registry.write_text(source.replace("    BUS_UNREADABLE =", f"    {line}    BUS_UNREADABLE ="))
    host = machine(make_host(make_mi300x(A), make_mi300x(B, runtime_status="suspended")))
    (host.pci(0) / "pcie_replay_count").write_text("5000\n")

    command = [sys.executable, "-c", SCRIPT, host.root]
    output = subprocess.check_output(command, cwd=package.parent, text=True)

    assert output.splitlines() == [f"[('pcie-replays', '{A}')] it is asleep"] * 2 + ["()"]
