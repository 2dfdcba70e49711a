"""Stuck engines, firmware that doesn't respond, and resets."""

import json

from tests.driver.support import (
    MARKS,
    Labeller,
    assert_render_node_is_skipped,
    assert_undisturbed,
    get_pci_directory,
    parse_findings,
    read_findings,
    read_inventory,
    run_default_commands,
    select_labels,
    wait_for_findings,
)
from tools.driver_guest import Hardware

pytestmark = MARKS
HARDWARE = Hardware(gpu_count=2)


def count_resets(guest):
    return guest.read_kernel_log().count("succeeded!")


def test_stuck_copy_engines_cause_no_reset(guest, record_property):
    guest.gpus[1].hang_copy_engines()
    with assert_undisturbed(guest):
        outputs = run_default_commands(guest, record_property)
    assert select_labels(outputs["dry-run"], "count") == ("2",)


def test_fatal_interrupt_names_the_hive_and_loses_no_gpu(guest):
    guest.gpus[1].raise_fatal_interrupt()
    guest.wait_until(lambda: count_resets(guest) >= 2, guest.read_kernel_log)
    guest.wait_until(lambda: read_inventory(guest).settled)
    assert [len(gpu.partitions) for gpu in read_inventory(guest).gpus] == [1, 1]
    wait_for_findings(guest, ("uncorrectable-errors", *guest.addresses))


def test_silent_smu_is_reported_and_commands_print_and_exit(guest, record_property):
    # The driver polls the SMU without yielding, and the guest has no other CPU for the commands.
    guest.run("echo full > /sys/kernel/debug/sched/preempt")
    with assert_undisturbed(guest):
        with Labeller(guest) as labeller:
            labeller.wait_for_labels({"fault": "uncorrectable-errors"})
            guest.gpus[1].silence_smu()
            record_property("seconds.gpu-hung", labeller.wait_for_labels({"fault": "gpu-hung"}))
        # An exporter holds the power management lock while it waits for the SMU.
        guest.start(f"cat {get_pci_directory(guest, 1)}/gpu_metrics")
        outputs = run_default_commands(guest, record_property)
    # The commands have exited, though the reads of their child processes haven't returned.
    assert "k8s-node-labell" in guest.run("ps -eo comm").stdout
    guest.gpus[1].restore_smu()
    assert ("gpu-hung", guest.addresses[1]) in parse_findings(outputs["doctor"])
    labels = select_labels(outputs["once"], "count", "compute-memory-partition", "fault")
    assert labels == ("2", "spx_nps1", "gpu-hung")
    [checked] = (
        check["gpus"]
        for check in json.loads(outputs["doctor"])["checks"]
        if check["code"] == "correctable-errors" and check["ran"]
    )
    assert guest.addresses[0] in checked


def test_smu_that_responds_with_ones_is_reported_and_no_render_node_is_opened(guest):
    guest.run(f"cat {get_pci_directory(guest, 1)}/gpu_metrics > /dev/null", check=False)
    guest.gpus[1].corrupt_smu_responses()
    for _ in range(2):  # the driver gives up on the SMU at the first read
        assert ("gpu-hung", guest.addresses[1]) in read_findings(guest)
    assert_render_node_is_skipped(guest, 1)
    guest.gpus[1].restore_smu()
