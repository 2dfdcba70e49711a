"""Waits for the kernel to announce a change to an AMD GPU."""

import select
import time
from functools import cached_property
from typing import Any

_MODULES = ("/module/amdgpu", "/module/gim")


class Uevents:
    """A uevent listener. Without libudev or netlink, `wait` only sleeps, and callers rely on polling."""

    @cached_property
    def _monitor(self) -> Any:
        try:
            import pyudev

            # The default source, "udev", is silent without a udev daemon.
            monitor = pyudev.Monitor.from_netlink(pyudev.Context(), source="kernel")
            for subsystem in ("pci", "drm", "kfd", "module"):
                monitor.filter_by(subsystem)
            monitor.start()
        except (ImportError, OSError):
            return None
        return monitor

    def wait(self, timeout: float) -> bool:
        """Wait up to `timeout` seconds, and return whether a uevent about an AMD GPU arrived."""
        deadline = time.monotonic() + timeout
        while (remaining := deadline - time.monotonic()) > 0.001:
            if self._monitor is None:
                time.sleep(remaining)
                break
            # pyudev's own wait does the same, but adds a fifth to an idle labeller's CPU.
            poller = select.poll()
            poller.register(self._monitor, select.POLLIN)
            if not poller.poll(remaining * 1000):
                break
            try:
                device = self._monitor.poll(0)
            except OSError:
                # A burst overran the socket, so events were lost. pyudev never clears that error.
                del self._monitor
                time.sleep(remaining)
                return True
            if device is not None and _is_gpu_event(device):
                return True
        return False


def _is_gpu_event(device: Any) -> bool:
    if device.subsystem == "pci":
        return bool(device.properties.get("PCI_ID", "").startswith("1002:"))
    if device.subsystem == "module":
        return device.device_path in _MODULES
    return "HOTPLUG" not in device.properties  # a monitor was plugged in
