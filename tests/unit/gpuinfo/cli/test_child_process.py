"""Commands read in a child process. Each case runs in a process of its own, which has no other thread."""

import subprocess

import psutil
import pytest

from tests.unit.support import GPUINFO, run_python
from tools.samples import FIXTURES

SCRIPT = """
import os, sys, time
from gpuinfo import GpuinfoError
from gpuinfo.cli.child_process import call_in_subprocess
def raise_error(error):
    raise error
try:
    print(str(call_in_subprocess(lambda: eval(sys.argv[1])))[-20:])
except Exception as error:
    print(type(error).__name__, str(error).splitlines()[-1])
"""
# A child whose exit takes longer than the test may, as it does while a thread is blocked in the driver.
SLOW_EXIT = "setattr(os, '_exit', lambda status, exit=os._exit: time.sleep(90) or exit(0)) or os.getpid()"


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("'x' * 10_000_000", "x" * 20),
        ("raise_error(GpuinfoError('expected'))", "GpuinfoError expected"),
        ("{}['key']", "RuntimeError KeyError: 'key'"),
        ("os.kill(os.getpid(), 9)", "GpuinfoError the child process that reads sysfs was killed"),
    ],
)
def test_outcome_reaches_the_caller(expression, expected):
    assert run_python(SCRIPT, expression).strip() == expected


def test_caller_exits_and_its_output_closes_before_the_child_exits():
    child = psutil.Process(int(run_python(SCRIPT, SLOW_EXIT)))
    assert child.status() != psutil.STATUS_ZOMBIE
    child.kill()


def test_snapshot_can_come_from_standard_input():
    with open(FIXTURES / "stored/snapshot-v2.tar.gz") as snapshot:
        command = [*GPUINFO, "doctor", "--sysfs-root=/dev/stdin"]
        assert b"Checked:" in subprocess.run(command, stdin=snapshot, capture_output=True, timeout=60).stdout
