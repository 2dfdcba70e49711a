"""Runs the collectors periodically. Each read has a timeout, so no GPU can stop the others' checks."""

import logging
import threading
import time
from collections.abc import Callable
from functools import partial

from gpuinfo.discovery.host import Environment, Host
from gpuinfo.health.collectors.base import Collector
from gpuinfo.health.collectors.environment import read_environment
from gpuinfo.health.collectors.state import HostState, SubjectKey
from gpuinfo.health.registry import COLLECTOR_TYPES, TOPICS
from gpuinfo.health.vitals import Skip, SkipReason, Vitals
from gpuinfo.kernel.runner import is_blocked, run_reads, start_daemon_thread
from gpuinfo.records import Inventory

POLL_INTERVAL_SECONDS = 5.0

_log = logging.getLogger(__name__)


class Monitor:
    """Calls `on_change` whenever the vitals of `host` change: from its own threads, one call at a time."""

    def __init__(self, host: Host, on_change: Callable[[Vitals], None]) -> None:
        self._host = host
        self._on_change = on_change
        self._inventory = Inventory()
        self._state = HostState(host, TOPICS, is_continuous=True)
        self._collectors: dict[type[Collector], dict[SubjectKey, Collector]] = {}
        self._environment = Environment()
        self._published: Vitals | None = Vitals()
        self._last_errors: dict[str, str] = {}
        self._thread: threading.Thread | None = None
        self._has_new_inventory = threading.Event()
        self._is_stopped = False
        self._publish_lock = threading.Lock()

    def follow(self, inventory: Inventory) -> None:
        """Check the GPUs of `inventory` from now on, starting with an immediate read. It never blocks."""
        self._inventory = inventory
        self._has_new_inventory.set()
        self._thread = self._thread or start_daemon_thread(self._run_loop)

    def stop(self) -> None:
        """Stop the polling and the calls of `on_change`. It doesn't wait for a read that blocks."""
        self._is_stopped = True
        self._has_new_inventory.set()

    def _run_loop(self) -> None:
        is_applied = False
        while not self._is_stopped:
            if self._has_new_inventory.is_set() or not is_applied:
                self._has_new_inventory.clear()
                is_applied = self._try_action("start the health checks", self._apply_inventory)
            elif any(gpu.driver is None for gpu in self._inventory.gpus):
                # The module can be loaded or unloaded with no change of the inventory.
                self._try_action("read the state of the amdgpu module", self._update_environment)
            for collector_type in self._collectors:
                self._poll_collectors(collector_type)
            if is_applied:
                self._try_action("report the GPUs' vitals", self._publish_if_changed)
            self._has_new_inventory.wait(POLL_INTERVAL_SECONDS)

    def _apply_inventory(self) -> None:
        self._update_environment()
        if not self._host.has_vitals:
            return
        self._state.set_inventory(self._inventory)
        for collector_type in COLLECTOR_TYPES:
            previous, collectors = self._collectors.get(collector_type, {}), {}
            for key in collector_type.list_subjects(self._state):
                collectors[key] = previous.get(key) or collector_type(self._state, key)
                collectors[key].request_immediate_read()
            self._collectors[collector_type] = collectors

    def _update_environment(self) -> None:
        self._environment = read_environment(self._host, self._inventory).omit_process_restrictions()

    def _poll_collectors(self, collector_type: type[Collector]) -> None:
        scope, now = (self, collector_type), time.monotonic()
        due = {
            collector.address: collector
            for collector in self._collectors[collector_type].values()
            if not is_blocked(scope, collector.address) and collector.start_read(now)
        }
        reads = {address: partial(self._run_collector, collector) for address, collector in due.items()}
        for address in due.keys() - run_reads(scope, reads):
            due[address].mark_timed_out()
            self._try_action("report the GPUs' vitals", self._publish_if_changed)

    def _run_collector(self, collector: Collector) -> None:
        previous_vitals = self._state.get_gpu_vitals()
        description = f"run {type(collector).__name__} on {collector.address}"
        if not self._try_action(description, partial(collector.collect, time.monotonic())):
            collector.mark_skipped(Skip(SkipReason.INTERNAL_ERROR, transient=True))
        if self._state.get_gpu_vitals() != previous_vitals:  # now, since the next GPU's read may time out
            self._try_action("report the GPUs' vitals", self._publish_if_changed)

    def _publish_if_changed(self) -> None:
        with self._publish_lock:
            vitals = self._state.get_vitals(self._environment)
            if vitals != self._published and not self._is_stopped:
                self._published = None  # if the call raises, the caller's state is unknown
                self._on_change(vitals)
                self._published = vitals

    def _try_action(self, description: str, action: Callable[[], None]) -> bool:
        """Call `action`, and return whether it succeeded. An exception must not end the thread."""
        try:
            action()
        except Exception as error:
            if repr(error) != self._last_errors.get(description):  # log a recurring error only once
                _log.exception("can't %s; trying again", description)
            self._last_errors[description] = repr(error)
            return False
        self._last_errors.pop(description, None)
        return True
