import contextlib
import os
import signal
import subprocess
import time

import psutil
import pytest

from gpuinfo.watching.watcher import DEBOUNCE_SECONDS, POLL_SECONDS
from tools.samples import gpu, load_expected_labels

SPX_LABELS = load_expected_labels("mi300x")


def test_repartition_removes_old_counters_in_same_patch(worker):
    node = worker()
    node.start().wait_for_ready()
    node.machine.load_sample("mi300x-cpx")
    node.wait_for_labels(load_expected_labels("mi300x-cpx"))
    _, change = node.label_writes
    assert change["beta.amd.com/gpu.vram.192G"] is None
    assert change["beta.amd.com/gpu.vram.24G"] == "63"


def test_sequential_repartition_never_publishes_partial_gpu(worker):
    node = worker()
    labeller = node.start().wait_for_ready()
    for index, entry in enumerate(node.machine.gpus):
        entry |= {"compute": "CPX", "nodes": 3}
        node.machine.sync()
        if index in (0, 4):  # wait until this state has been read
            labeller.wait_for_log(f"holding labels: {entry['address']}")
        node.machine.repartition("CPX", [index])
    labeller.wait_until(lambda: node.labels["amd.com/gpu.count"] == "64")
    consistent_counts = {str(8 + 7 * switched) for switched in range(9)}
    assert {labels["amd.com/gpu.count"] for labels in node.label_writes} <= consistent_counts


def test_labels_follow_gpu_addition_and_removal_of_all_gpus(worker):
    node = worker("radeon")
    node.start().wait_for_ready()
    node.machine.gpus.append(gpu("raphael", "0000:12:00.0"))
    node.machine.sync()
    node.wait_for_labels(load_expected_labels("desktop"))
    node.machine.load_sample("cpu-only")
    node.wait_for_labels({})
    assert node.health == ("false", "gpu-missing", "2")
    node.set_labels({"amd.com/gpu.expected-count": "0"})
    node.wait_for_health(None, None, None)
    assert list(node.annotations) == ["amd.com/gpu-labeller.history"]


def test_driver_reload_keeps_labels_and_repairs_continue(worker):
    node = worker()
    labeller = node.start().wait_for_ready()
    node.machine.unload_driver()
    labeller.wait_until(lambda: labeller.get_metric("holding") == 1)
    assert labeller.get("/readyz")[0] == 200
    node.set_labels({"amd.com/gpu.vram": None})
    node.wait_for_labels(SPX_LABELS)
    node.machine.load_driver()
    labeller.wait_for_log("no longer holding")
    assert node.label_writes[1:] == [{"amd.com/gpu.vram": "192G"}]


def test_gpu_reset_changes_no_label(worker):
    node = worker()
    labeller = node.start().wait_for_ready()
    node.machine.gpus[3]["nodes"] = 0
    node.machine.sync()
    labeller.wait_for_log("holding labels")
    node.machine.repartition("SPX")
    labeller.wait_for_log("no longer holding")
    assert len(node.label_writes) == 1


def test_labels_match_readable_state_after_grace_period(worker):
    node = worker()
    node.start("--grace=2").wait_for_ready()
    node.machine.unload_driver()
    node.wait_for_labels(
        {key: "8" if n == "2" else n for key, n in load_expected_labels("no-driver").items()}
    )
    node.machine.load_driver()
    node.wait_for_labels(SPX_LABELS)


def test_existing_labels_are_kept_at_boot_until_driver_loads(worker):
    node = worker()
    node.run("--once")
    node.machine.unload_driver()
    result = node.run("--once")
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "nothing written" in result.stderr

    labeller = node.start().wait_for_ready()
    node.machine.load_driver()
    labeller.wait_for_log("no longer holding")
    assert len(node.label_writes) == 1


def test_unreadable_pci_bus_removes_no_label(worker):
    node = worker()
    labeller = node.start("--grace=0").wait_for_ready()
    node.machine.root.rename(node.machine.root.with_name("away"))
    labeller.wait_until(lambda: "PCI bus" in labeller.get("/readyz")[1])
    assert node.labels == SPX_LABELS


def has_open_file(pid, path):
    for descriptor in os.listdir(f"/proc/{pid}/fd"):
        with contextlib.suppress(FileNotFoundError):  # closed since the listing
            if os.readlink(f"/proc/{pid}/fd/{descriptor}") == os.path.realpath(path):
                return True
    return False


def test_repairs_probes_and_sigterm_work_while_a_read_blocks(worker):
    node = worker()
    labeller = node.start().wait_for_ready()
    mode_file = node.machine.pci(0) / "current_compute_partition"
    mode_file.unlink()
    os.mkfifo(mode_file)
    with open(os.open(mode_file, os.O_RDWR)):  # with an open writer, read() blocks instead of open()
        node.machine.sync()
        labeller.wait_until(lambda: has_open_file(labeller.process.pid, mode_file))
        node.set_labels({"amd.com/gpu.vram": None})
        node.wait_for_labels(SPX_LABELS)
        assert [labeller.get(path)[0] for path in ("/healthz", "/readyz")] == [200, 200]
        assert labeller.stop() == 0


def test_change_without_label_effect_causes_no_write_or_log(worker):
    node = worker()
    labeller = node.start().wait_for_ready()
    before = len(node.proxy.writes), labeller.log
    node.machine.gpus[0]["numa_node"] = 1
    node.machine.sync()
    time.sleep(2 * (POLL_SECONDS + DEBOUNCE_SECONDS))
    assert (len(node.proxy.writes), labeller.log) == before


def test_sigterm_as_pid_1_exits_0_and_keeps_the_labels(worker):
    prefix = ["unshare", "--user", "--map-root-user", "--pid", "--kill-child"]
    if subprocess.run([*prefix, "true"]).returncode:
        pytest.skip("user namespaces aren't allowed here")
    node = worker()
    labeller = node.start(prefix=prefix).wait_for_ready()
    [init_process] = psutil.Process(labeller.process.pid).children()
    init_process.send_signal(signal.SIGTERM)
    assert labeller.process.wait(30) == 0
    assert node.labels == SPX_LABELS


def test_sigterm_is_handled_on_any_thread(worker):
    labeller = worker().start().wait_for_ready()
    threads = sorted(thread.id for thread in psutil.Process(labeller.process.pid).threads())
    # The kernel delivers a signal to the thread whose id it was sent to, if possible.
    os.kill(threads[2], signal.SIGTERM)
    assert labeller.process.wait(30) == 0


def test_driverless_gpu_is_logged_and_once_is_idempotent(worker):
    node = worker()
    node.machine.gpus[0]["driver"] = ""
    node.machine.sync()
    for result in (node.run("--once"), node.run("--once")):
        assert (result.returncode, "unhealthy: no-driver on 0000:05:00.0" in result.stderr) == (0, True)
    assert (node.labels["amd.com/gpu.count"], len(node.proxy.writes)) == ("7", 1)
