"""One labeller with default settings, through what admins and jobs do to a healthy host, and then a fault."""

import re
import time

import pytest

from labeller.controller.config import FAULT_DELAY_SECONDS
from tests.driver.support import (
    MARKS,
    Labeller,
    assert_render_node_is_skipped,
    assert_undisturbed,
    get_pci_directory,
    read_findings,
    start_reset,
    wait_for_findings,
)
from tools.driver_guest import Hardware

pytestmark = MARKS
HARDWARE = Hardware(gpu_count=2)
SPX = {
    "compute-memory-partition": "spx_nps1",
    "count": "2",
    "vram": "192G",
    "cu-count": "304",
    "healthy": "true",
}
CPX = {
    "compute-memory-partition": "cpx_nps1",
    "count": "16",
    "vram": "24G",
    "cu-count": "38",
    "healthy": "true",
}


@pytest.fixture(scope="module")
def labeller(guest):
    with assert_undisturbed(guest):
        labeller = Labeller(guest)
        labeller.wait_for_labels(SPX)
    with labeller:
        yield labeller


def switch_compute_partition(guest, mode):
    guest.run(
        f"for file in /sys/bus/pci/drivers/amdgpu/*/current_compute_partition; do echo {mode} > $file; done"
    )


def test_labels_follow_partition_switches(guest, labeller):
    for mode, labels in (("CPX", CPX), ("SPX", SPX), ("CPX", CPX)):
        switch_compute_partition(guest, mode)
        labeller.wait_for_labels(labels)


def test_reads_during_a_reset_cause_no_kernel_warning(guest, labeller):
    log_length = len(guest.read_kernel_log())
    script = "import gpuinfo\nwhile True: print(*{p.code for p in gpuinfo.discover().problems}, flush=True)"
    reader = guest.start(f"exec python3 -c '{script}'")
    guest.wait_until(reader.read_stdout, reader.read_stderr)
    start_reset(guest, 1).wait()
    guest.wait_until(lambda: reader.read_stdout().endswith("\n\n"), reader.describe)
    reader.kill()
    log = guest.read_kernel_log()[log_length:]
    assert "gpu-busy" in reader.read_stdout()
    assert "succeeded!" in log
    assert "Cached partition mode" not in log
    labeller.wait_for_labels(CPX)


def test_job_timeout_is_no_fault(guest, labeller):
    log_length = len(guest.read_kernel_log())
    guest.gpus[0].hang_copy_engines()
    guest.run(f": < /dev/dri/$(basename {get_pci_directory(guest, 0)}/drm/renderD*)", check=False)
    guest.wait_until(lambda: "succeeded!" in guest.read_kernel_log()[log_length:], guest.read_kernel_log)
    assert "timeout" in guest.read_kernel_log()[log_length:]
    wait_for_findings(guest)
    labeller.wait_for_labels(CPX)
    # A dump keeps the module in use until it is dismissed.
    guest.run("for dump in /sys/class/devcoredump/devcd*; do echo 1 > $dump/data; done")


def test_none_of_that_was_a_false_alarm(labeller):
    assert "unhealthy" not in labeller.read_log(), labeller.read_log()


def test_labels_follow_a_driver_reload(guest, labeller, record_property):
    switch_compute_partition(guest, "DPX")
    labeller.wait_for_labels({"count": "4"})
    script = "import gpuinfo\nwhile True: print(*{f.code for f in gpuinfo.diagnose().findings}, flush=True)"
    doctor = guest.start(f"exec python3 -c '{script}'")
    guest.wait_until(doctor.read_stdout, doctor.read_stderr)
    start_time = time.monotonic()
    guest.unload_driver()
    guest.wait_until(lambda: "no-driver" in doctor.read_stdout(), doctor.describe)
    doctor.kill()
    assert ("missing-mounts" in doctor.read_stdout(), doctor.read_stderr()) == (False, "")

    guest.load_driver()
    record_property("seconds.reload", round(duration := time.monotonic() - start_time))
    switch_compute_partition(guest, "SPX")
    labeller.wait_for_labels(SPX)
    assert read_findings(guest) == []
    assert labeller.read_state("history") == {}
    # On a busy machine, the emulated reload can outlast the fault delay.
    allowed_codes = set() if duration < FAULT_DELAY_SECONDS else {"no-driver", "driver-not-ready"}
    assert set(re.findall(r"unhealthy: ([\w-]+)", labeller.read_log())) <= allowed_codes


def test_failed_reset_is_reported_and_no_render_node_is_opened(guest, kernel, labeller, record_property):
    guest.gpus[0].silence_psp()
    reset = start_reset(guest, 0)
    record_property("seconds.gpu-hung", labeller.wait_for_labels({"healthy": "false", "fault": "gpu-hung"}))
    reset.wait()
    assert "GPU reset end with ret" in guest.read_kernel_log()
    # Linux 6.12 leaves the whole hive without power management.
    assert read_findings(guest) == [("gpu-hung", *guest.addresses[: 2 if kernel == "stable" else 1])]
    assert_render_node_is_skipped(guest, 0)
