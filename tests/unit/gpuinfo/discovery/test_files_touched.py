"""What importing, discovery and the commands open, as the interpreter's audit hook sees it."""

import json
import re

import pytest

from gpuinfo.testing.amdgpu import HAZARDS
from tests.unit.support import A, B, make_host, make_mi300x, run_python

AUDIT = """
import json, os, sys
touched = []
EVENTS = ("open", "os.listdir", "os.scandir", "subprocess.Popen", "socket.__new__", "os.system")
sys.addaudithook(lambda event, arguments: event in EVENTS and touched.append([event, str(arguments[0])]))
{}
print(json.dumps(touched))
"""
COMMANDS = """
import gpuinfo
from click.testing import CliRunner
from gpuinfo.cli import child_process, main as cli
child_process.start_subprocess = lambda function: function  # so that the hook sees the reads
for line in sys.argv[2:]:
    result = CliRunner().invoke(cli.gpuinfo, [*line.split(), "--sysfs-root", sys.argv[1]])
    assert result.exit_code == 0, result.output
"""
IMPORT = """
import gpuinfo
assert not {"click", "kubernetes", "pyudev", "yaml"} & sys.modules.keys()
packages = [vars(module).get("__path__", ()) for module in list(sys.modules.values())]
code_directories = {os.getcwd(), *sys.path}.union(*packages)
touched[:] = [entry for entry in touched if entry[1] not in code_directories]
"""
WATCH = """
import threading
inventories = gpuinfo.watch(sys.argv[1])
next(inventories)
threading.Thread(target=next, args=[inventories], daemon=True).start()
touched.append(["idle", ""])
idle_from = len(touched)
while sum(path.endswith("generation_id") for _, path in touched[idle_from:]) < 2:
    threading.Event().wait(0.02)
"""


@pytest.fixture
def subject(machine):
    return machine(make_host(make_mi300x(A, hive=7, compute="DPX"), make_mi300x(B, hive=7), links=True))


def audit_accesses(code, *arguments):
    return json.loads(run_python(AUDIT.format(code), *arguments))


def find_hazards(events):
    return {name for name in HAZARDS for _, path in events if path.endswith(f"/{name}")}


def test_nothing_reads_a_file_that_disturbs_a_gpu(subject):
    events = audit_accesses(COMMANDS + WATCH, subject.root, "dump --links", "devices", "topology")
    paths = [path for _, path in events if path.startswith(str(subject.root))]
    assert any(path.endswith(f"{B}/current_compute_partition") for path in paths)
    assert find_hazards(events) == set()
    assert [
        path
        for path in paths
        if re.search(f"/ras|/hwmon|gpu_metrics|max_link_|link_speed|board_info|({A}|{B})$", path)
    ] == []

    while_idle = events[events.index(["idle", ""]) :]
    assert [path for _, path in while_idle if A in path or B in path] == []


def test_importing_does_no_io_and_loads_no_command_line_or_cluster_code():
    events = audit_accesses(IMPORT)
    assert any("gpuinfo" in path for _, path in events)
    # Writing bytecode opens a temporary file, and then its descriptor.
    assert [path for _, path in events if not re.search(r"\.pyc?(\.\d+)?$|\.zip$|^\d+$", path)] == []
