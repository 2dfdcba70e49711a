"""Follows a host's GPUs over time."""

import threading
import time
from collections.abc import Iterator

from gpuinfo.discovery.fingerprint import Fingerprint, read_fingerprint
from gpuinfo.discovery.host import Host
from gpuinfo.discovery.scan import Scan, read_host
from gpuinfo.errors import BusUnreadableError
from gpuinfo.records import Inventory, ProblemCode, make_problem
from gpuinfo.watching.uevents import Uevents

POLL_SECONDS = 1.0
# Changes that come closer together than this make one scan...
DEBOUNCE_SECONDS = 0.75
# ...unless they go on for this long.
MAX_BURST_SECONDS = 15.0
# For what no fingerprint shows, such as a render node's permissions.
RESCAN_SECONDS = 300.0

_DEBOUNCE_POLL_SECONDS = 0.1
_MAX_RETRY_SECONDS = 30.0


class Watcher:
    """Rescans `host` at each change, with KFD's links if `links`, until `stop` is set."""

    def __init__(self, host: Host, links: bool, stop: threading.Event) -> None:
        self._host = host
        self._links = links
        self._stop = stop
        self._uevents = Uevents()

    def iterate_inventories(self) -> Iterator[Inventory]:
        """Yield the current inventory, and then each one that differs from the one before."""
        scan, yielded, since = self._read_scan(), None, 0.0
        while not self._stop.is_set():
            if scan.inventory != yielded:
                yielded, since = scan.inventory, time.monotonic()
                yield yielded
            timeout = _get_rescan_delay(scan.inventory, time.monotonic() - since)
            scan = self._scan_after_burst(scan, self._wait_for_change(scan, timeout))

    def _read_scan(self) -> Scan:
        try:
            return read_host(self._host, links=self._links)
        except BusUnreadableError as error:
            problem = make_problem(ProblemCode.BUS_UNREADABLE, str(error), transient=True)
            inventory = Inventory(host=self._host.name, problems=(problem,))
            return Scan(inventory, [], read_fingerprint(self._host.sysfs, []))

    def _read_fingerprint(self, scan: Scan) -> Fingerprint:
        return read_fingerprint(self._host.sysfs, scan.gpu_directories)

    def _wait_for_change(self, scan: Scan, timeout: float) -> bool:
        """Return whether a uevent or a new fingerprint arrived within `timeout` seconds."""
        deadline = time.monotonic() + timeout
        while self._read_fingerprint(scan) == scan.fingerprint:
            remaining = deadline - time.monotonic()
            if remaining <= 0 or self._stop.is_set():
                return False
            if self._uevents.wait(min(remaining, POLL_SECONDS)):
                break
        return True

    def _scan_after_burst(self, previous: Scan, changed: bool) -> Scan:
        deadline = time.monotonic() + MAX_BURST_SECONDS
        while True:
            stable_fingerprint = self._debounce(previous, deadline) if changed else previous.fingerprint
            if self._stop.is_set():
                return previous
            scan = self._read_scan()
            # A read that waited for a switch ends in the middle of a burst.
            changed = self._read_fingerprint(previous) != stable_fingerprint
            if not changed or time.monotonic() >= deadline:
                return scan

    def _debounce(self, previous: Scan, deadline: float) -> Fingerprint:
        fingerprint, since = self._read_fingerprint(previous), time.monotonic()
        while not self._stop.is_set():
            remaining = min(since + DEBOUNCE_SECONDS, deadline) - time.monotonic()
            if remaining <= 0.001:
                break
            has_uevent = self._uevents.wait(min(remaining, _DEBOUNCE_POLL_SECONDS))
            current = self._read_fingerprint(previous)
            if has_uevent or current != fingerprint:
                fingerprint, since = current, time.monotonic()
        return fingerprint


def _get_rescan_delay(inventory: Inventory, age: float) -> float:
    """Return the seconds until a rescan without any change, for an `inventory` that is `age` seconds old."""
    # No uevent or fingerprint shows that an unreachable GPU has recovered.
    is_unreachable = any(problem.code == ProblemCode.GPU_UNREACHABLE for problem in inventory.problems)
    if inventory.may_settle_soon or is_unreachable:
        return min(max(age / 30, POLL_SECONDS), _MAX_RETRY_SECONDS)
    return RESCAN_SECONDS
