"""The pages on health and on snapshots, against the code."""

import doctest
import re

import pytest

from gpuinfo import ProblemCode
from gpuinfo.cli.commands.doctor import doctor
from gpuinfo.health import monitor
from gpuinfo.health.checks import ras
from gpuinfo.health.collectors import error_counts, hang, rdma, status
from gpuinfo.health.registry import CHECKS
from gpuinfo.kernel import runner
from gpuinfo.snapshot import unpack
from gpuinfo.testing import Machine
from tests.unit.support import run_gpuinfo
from tools.manifests import REPOSITORY

HEALTH = REPOSITORY / "docs/health.md"
SNAPSHOTS = REPOSITORY / "docs/snapshots.md"


def test_examples_print_what_the_page_shows(tmp_path):
    machine = Machine.of(tmp_path, "mi300x", 8)
    machine.add_errors(1, uncorrectable=5)
    machine.change(3, link_width=4)
    output = run_gpuinfo("doctor", "--expect-gpus", 8, root=machine.root).stdout
    assert f"$ gpuinfo doctor --expect-gpus 8\n{output}```" in HEALTH.read_text()
    result = doctest.testfile(str(HEALTH), module_relative=False, globs={"root": machine.root}, verbose=False)
    assert (result.failed, result.attempted) == (0, HEALTH.read_text().count(">>> "))


def test_every_code_has_its_row_in_order_and_so_has_every_option():
    rows = re.findall(r"^\| `([a-z-]+)[` ]", HEALTH.read_text(), re.MULTILINE)
    problems = set(ProblemCode) - {ProblemCode.GPU_UNREACHABLE}
    assert [row for row in rows if row[0] != "-"] == [code for code in CHECKS if code not in problems]
    own_options = {option.opts[0] for option in doctor.params} - {
        "--sysfs-root",
        "--dev-root",
        "--amdgpu-ids",
    }
    assert {row for row in rows if row[0] == "-"} == own_options


@pytest.mark.parametrize(
    ("page", "limit"),
    [
        (HEALTH, f"more than {ras.MAX_CORRECTABLE_ERRORS:,} correctable"),
        (HEALTH, f"`ras/event_state` | every {monitor.POLL_INTERVAL_SECONDS:g} seconds"),
        (HEALTH, f"counts | every {error_counts.ErrorCountCollector.interval_seconds:g} seconds"),
        (HEALTH, f"RDMA ports | every {hang.METRICS_INTERVAL_SECONDS:g} seconds"),
        (HEALTH, f"RDMA ports | every {rdma.RdmaCollector.interval_seconds:g} seconds"),
        (HEALTH, f"up to {hang.MAX_METRICS_INTERVAL_SECONDS / 60:g} minutes"),
        (HEALTH, f"only every {status.AUTOSUSPEND_LINK_INTERVAL_SECONDS:g} seconds"),
        (HEALTH, f"waits {runner.READ_TIMEOUT_SECONDS:g} seconds"),
        (SNAPSHOTS, f"within {runner.READ_TIMEOUT_SECONDS:g} seconds"),
        (SNAPSHOTS, f"more than {unpack.MAX_BYTES >> 20} MiB"),
        (SNAPSHOTS, f"more than {unpack.MAX_ENTRIES:,} entries"),
    ],
)
def test_limits_in_force_are_stated(page, limit):
    assert limit in " ".join(page.read_text().split())
