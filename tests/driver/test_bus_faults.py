"""Faults of the bus, the memory and the copy engines, in a hive of four."""

import json
import struct

import pytest

from gpuinfo import Inventory
from tests.driver.support import (
    MARKS,
    POD_USER,
    Labeller,
    assert_undisturbed,
    get_pci_directory,
    narrow_link,
    parse_findings,
    read_findings,
    read_inventory,
    run_default_commands,
    select_labels,
    wait_for_findings,
)
from tools.driver_guest import Hardware

pytestmark = MARKS
HARDWARE = Hardware(gpu_count=4)
# struct aer_error_inj: bus, device, function, uncorrectable and correctable status, header log, domain.
AER_RECORD = struct.Struct("=BBBxII16xI")
AER_COMPLETION_TIMEOUT = 1 << 14


def test_narrow_link_is_an_error(guest):
    narrow_link(guest, 2)
    findings = read_findings(guest)
    guest.gpus[2].set_link_width(16)
    assert findings == [("link-narrow", guest.addresses[2])]


def test_gpu_off_the_bus_is_reported_by_every_command_without_register_access(guest, kernel, record_property):
    address, gpu = guest.addresses[1], guest.gpus[1]
    expected = {"healthy": "false", "fault": "gpu-unreachable", "count": "3", "vram": "192G"}
    with Labeller(guest, "--fault-delay 1") as running_labeller:
        running_labeller.wait_for_labels({"healthy": "true", "count": "4"})
        with assert_undisturbed(guest):
            gpu.disconnect_from_bus()
            running_labeller.wait_for_labels(expected)
    with assert_undisturbed(guest):
        outputs = run_default_commands(guest, record_property)
        with Labeller(guest, "--fault-delay 1") as starting_labeller:
            starting_labeller.wait_for_labels(expected | {"compute-memory-partition": "spx_nps1"})
    assert parse_findings(outputs["doctor"]) == [("gpu-unreachable", address)]
    for name in ("dump", "watch"):
        problems = Inventory.model_validate_json(outputs[name]).problems
        assert [(problem.code, problem.gpu) for problem in problems] == [("gpu-unreachable", address)]
    for name in ("dry-run", "once"):
        assert select_labels(outputs[name], *expected) == tuple(expected.values())

    gpu.take_access_counts()
    inventory = read_inventory(guest, "--dev-root /dev", user=0)
    if kernel == "stable":  # newer drivers poll the SMU themselves
        assert gpu.take_access_counts().register_accesses == 0
    has_features = [all(item.feature is not None for item in gpu.firmware) for gpu in inventory.gpus]
    assert has_features == [True, False, True, True]


def test_gpu_that_returns_to_the_bus_is_healthy(guest):
    guest.gpus[1].reconnect_to_bus()
    assert read_findings(guest) == []


def test_xgmi_link_that_is_down_is_a_warning(guest, kernel):
    guest.gpus[3].disable_xgmi_link(1)
    checks = json.loads(guest.run("gpuinfo doctor --format json", user=POD_USER).stdout)["checks"]
    # The gpu_metrics of Linux 6.12 has no link status.
    assert [check["ran"] for check in checks if check["code"] == "xgmi-link-down"] == [kernel != "stable"]
    assert read_findings(guest) == ([] if kernel == "stable" else [("xgmi-link-down", guest.addresses[3])])
    guest.gpus[3].enable_xgmi_links()


def test_memory_errors_name_their_gpus(guest):
    for _ in range(3):  # an error bank counts to 4,095
        guest.gpus[0].add_correctable_errors(4000)
    guest.gpus[2].add_uncorrectable_error()
    guest.gpus[3].add_deferred_error()
    first, _, third, fourth = guest.addresses
    wait_for_findings(
        guest, ("uncorrectable-errors", third), ("deferred-errors", fourth), ("correctable-errors", first)
    )


def test_more_bad_pages_than_the_threshold_is_a_warning(guest, kernel):
    if kernel == "stable":
        pytest.skip("its driver retires no page for the modelled errors")
    for index in range(1, 9):  # each error retires a row of 16 pages
        guest.gpus[3].add_deferred_error(index << 30)
    guest.wait_until(lambda: ("bad-page-limit", guest.addresses[3]) in read_findings(guest), timeout=60)


def test_pcie_error_is_a_warning(guest):
    bus = int(guest.addresses[1].split(":")[1], 16)
    guest.run("modprobe aer_inject")
    guest.write_file("/dev/aer_inject", AER_RECORD.pack(bus, 0, 0, AER_COMPLETION_TIMEOUT, 0, 0))
    guest.wait_until(lambda: ("pcie-errors", guest.addresses[1]) in read_findings(guest), timeout=60)


def test_hive_is_still_known_after_its_first_gpu_is_removed(guest):
    hive_id = read_inventory(guest).gpus[0].hive_id
    guest.run(f"echo 1 > {get_pci_directory(guest, 0)}/remove")
    assert [gpu.hive_id for gpu in read_inventory(guest).gpus] == [hive_id] * 3
    assert ("hive-incomplete", *guest.addresses[1:]) in read_findings(guest)
