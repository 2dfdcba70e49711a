"""Real uevents through pyudev, sent in a new network namespace that has no other listener."""

import ctypes.util
import json
import shutil
import subprocess

import pytest

from tests.unit.support import A, run_python

UNSHARE_COMMAND = ["unshare", "-Urn"]
SENDER = """
import json, socket, struct, sys
from gpuinfo.watching.uevents import Uevents

NETLINK_KOBJECT_UEVENT, MESSAGE_TYPE, REQUEST = 15, 16, 1
kernel = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, NETLINK_KOBJECT_UEVENT)

def send(action, path, *fields):
    body = "\\0".join([f"{action}@{path}", f"ACTION={action}", f"DEVPATH={path}", *fields, ""]).encode()
    kernel.sendto(struct.pack("=IHHII", 16 + len(body), MESSAGE_TYPE, REQUEST, 0, 0) + body, (0, 0))
"""
DEVICE = f"/devices/pci0000:05/{A}"
BIND = ("bind", DEVICE, "SUBSYSTEM=pci", "PCI_ID=1002:74A1")
IS_GPU_EVENT = {
    BIND: True,
    ("remove", DEVICE, "SUBSYSTEM=pci", "PCI_ID=1002:74B5"): True,
    ("add", "/module/amdgpu", "SUBSYSTEM=module"): True,
    ("add", "/devices/virtual/kfd/kfd", "SUBSYSTEM=kfd"): True,
    ("change", f"{DEVICE}/drm/card1", "SUBSYSTEM=drm", "WEDGED=none"): True,
    ("change", f"{DEVICE}/drm/card1", "SUBSYSTEM=drm", "HOTPLUG=1"): False,
    ("bind", DEVICE, "SUBSYSTEM=pci", "PCI_ID=15B3:101E"): False,
    ("add", "/module/nf_tables", "SUBSYSTEM=module"): False,
    ("add", "/devices/virtual/net/veth0", "SUBSYSTEM=net"): False,
}


@pytest.fixture(scope="module")
def run_in_namespace():
    allowed = shutil.which("unshare") and not subprocess.run([*UNSHARE_COMMAND, "true"]).returncode
    if not (allowed and ctypes.util.find_library("udev")):
        pytest.skip("needs libudev and user namespaces")
    return lambda code, *arguments: json.loads(run_python(SENDER + code, *arguments, under=UNSHARE_COMMAND))


def test_only_events_about_gpus_end_the_wait(run_in_namespace):
    code = """
events = Uevents()
events.wait(0.01)
print(json.dumps([send(*event) or events.wait(0.1) for event in json.loads(sys.argv[1])]))
"""
    assert (
        dict(zip(IS_GPU_EVENT, run_in_namespace(code, json.dumps(list(IS_GPU_EVENT))), strict=True))
        == IS_GPU_EVENT
    )


def test_socket_overrun_counts_as_one_change_and_the_listener_recovers(run_in_namespace):
    code = f"""
events = Uevents()
events.wait(0.01)
with socket.fromfd(events._monitor.fileno(), socket.AF_NETLINK, socket.SOCK_RAW) as listener:
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
for _ in range(200):
    send("add", "/module/other", "SUBSYSTEM=module")
print(json.dumps([events.wait(0.1), events.wait(0.1), send(*{BIND}) or events.wait(0.1)]))
"""
    assert run_in_namespace(code) == [True, False, True]


def test_event_makes_watch_read_a_change_that_polling_would_miss(run_in_namespace, machine):
    code = f"""
import pathlib, threading, time
import gpuinfo
from gpuinfo.watching import watcher

def announce():
    while True:  # the watcher may not be listening yet; the delay is longer than its debounce window
        time.sleep(0.2)
        send(*{BIND})

watcher.DEBOUNCE_SECONDS = 0.05
inventories = gpuinfo.watch(sys.argv[1])
before = next(inventories)
pathlib.Path(sys.argv[2]).write_text("1\\n")
threading.Thread(target=announce, daemon=True).start()
print(json.dumps([inventory.gpus[0].numa_node for inventory in (before, next(inventories))]))
"""
    subject = machine("radeon")
    assert run_in_namespace(code, subject.root, subject.pci(0) / "numa_node") == [0, 1]
