"""Faults that take more than one reading to find: losses, flaps, and errors that return after a reboot."""

import time

from tests.driver.support import (
    MARKS,
    POD_USER,
    Labeller,
    get_pci_directory,
    narrow_link,
    read_findings,
    replace_boot_id,
    select_labels,
    wait_for_findings,
    wait_for_ring_tests,
)
from tools.driver_guest import Hardware

pytestmark = MARKS
HARDWARE = Hardware(gpu_count=1, has_rdma_nic=True, has_iommu=True)


def reboot(guest, parameters=""):
    """Of a reboot, the checks see only that the driver's counts and the boot id are new."""
    guest.unload_driver()
    guest.load_driver(parameters)
    replace_boot_id(guest)


def test_rdma_port_that_goes_down_or_vanishes_is_a_warning(guest):
    with Labeller(guest, "--fault-delay 0") as labeller:
        labeller.wait_for_labels({"healthy": "true"})
        guest.nic.set_port_down()
        labeller.wait_for_findings(("rdma-port-down",))
        assert guest.nic_address in labeller.read_log()
    assert read_findings(guest) == []
    guest.nic.set_port_up()
    with Labeller(guest, "--fault-delay 0", labeller.directory) as labeller:
        labeller.wait_for_findings()
        guest.run(f"echo 1 > /sys/bus/pci/devices/{guest.nic_address}/remove")
        labeller.wait_for_findings(("rdma-port-down",))
        labeller.wait_for_labels({"healthy": "true"})


def test_reboot_into_a_narrow_link_withdraws_the_health_label(guest):
    with Labeller(guest) as labeller:
        labeller.wait_for_labels({"healthy": "true"})
    replace_boot_id(guest)
    narrow_link(guest, 0)
    with Labeller(guest, directory=labeller.directory) as labeller:
        labeller.wait_for_labels({"healthy": None, "count": "1"})
    guest.gpus[0].set_link_width(16)


def test_third_uncorrectable_error_outlasts_the_reboot(guest):
    def label_once():
        script = "k8s-node-labeller --once --output-file /tmp/recurring; cat /tmp/recurring"
        return select_labels(guest.run(script, user=POD_USER).stdout, "fault")[0]

    faults_after_reboot = []
    for _ in range(3):
        guest.gpus[0].add_uncorrectable_error()
        guest.wait_until(lambda: label_once() == "uncorrectable-errors")
        reboot(guest)
        faults_after_reboot.append(label_once())
    assert faults_after_reboot == [None, None, "recurring-fault"]
    assert read_findings(guest) == []


def test_memory_without_ras_is_a_warning(guest, kernel):
    # With ras_enable=0, the probe of Linux 7.3 crashes.
    reboot(guest, "ras_enable=0" if kernel == "stable" else "ras_mask=0xfffffffe")
    wait_for_findings(guest, ("ecc-disabled", *guest.addresses))
    wait_for_ring_tests(guest)


def test_flapping_gpu_is_reported_and_stays_so(guest):
    with Labeller(guest) as labeller:
        labeller.wait_for_labels({"healthy": "true"})
        for _ in range(3):
            guest.gpus[0].disconnect_from_bus()
            time.sleep(22)
            guest.gpus[0].reconnect_to_bus()
            time.sleep(6)
        assert labeller.read_state()["healthy"] is False
        assert (labeller.read_log().count("unhealthy:"), "healthy again" in labeller.read_log()) == (1, False)


def test_dead_gpu_stays_unreachable_when_unbound_and_on_vfio_pci(guest):
    address, directory = guest.addresses[0], get_pci_directory(guest, 0)
    with Labeller(guest, "--fault-delay 1") as labeller:
        guest.gpus[0].disconnect_from_bus()
        labeller.wait_for_labels({"fault": "gpu-unreachable", "count": None})
        # The driver takes nine minutes to let go of a dead GPU. The labeller doesn't see this shortcut.
        guest.run(f"pkill -STOP -u {POD_USER}")
        guest.gpus[0].reconnect_to_bus()
        guest.run(f"echo {address} > {directory}/driver/unbind")
        guest.gpus[0].disconnect_from_bus()
        guest.run(f"pkill -CONT -u {POD_USER}")
        labeller.wait_for_findings(("gpu-unreachable", address), ("no-driver", address))
        guest.run(f"modprobe vfio-pci; echo vfio-pci > {directory}/driver_override")
        guest.run(f"echo {address} > /sys/bus/pci/drivers/vfio-pci/bind")
        labeller.wait_for_findings(("gpu-unreachable", address))
        labeller.wait_for_labels({"fault": "gpu-unreachable", "count": None})
