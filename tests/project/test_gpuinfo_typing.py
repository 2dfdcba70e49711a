"""Type checking of user code that uses the public records."""

import subprocess
import sys

from tools.manifests import REPOSITORY

PROGRAM = """\
import gpuinfo
gpu = gpuinfo.discover().gpus[0]
gpu.compute_partition == "SPX" and gpu.memory_partition == "NPS4"
"CPX" in (gpu.available_compute_partitions or ())
gpu.compute_partition == "spx"
gpu.memory_partition == "nps4"
"""


def test_mypy_rejects_only_misspelled_modes():
    options = ["--strict", "--config-file=", "--follow-imports=silent", "--cache-dir=.mypy_cache/user"]
    command = [sys.executable, "-m", "mypy", *options, "--no-error-summary", "-c", PROGRAM]
    lines = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True).stdout.splitlines()
    errors = [(line.split(":")[1], line.split()[-1]) for line in lines]
    assert errors == [("5", "[comparison-overlap]"), ("6", "[comparison-overlap]")]
