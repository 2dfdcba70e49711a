"""The event loop: after any event, it computes the desired state and reconciles each output.

The hardware and the metadata are each watched in a thread that posts its events here. So a blocking read
delays nothing else, and all state changes happen on one thread.
"""

import contextlib
import queue
import threading
from collections.abc import Callable, Iterator, Sequence

from gpuinfo import Inventory, Vitals
from labeller.controller.config import Config
from labeller.controller.observation import HardwareObservation
from labeller.controller.state_tracker import StateTracker
from labeller.errors import LabellerError
from labeller.labels.plan import CurrentMetadata
from labeller.logs import ErrorLog
from labeller.monitoring.status import Status
from labeller.outputs.base import MetadataSource, OutOfSync, Output
from labeller.retry import RetrySchedule, find_earliest
from labeller.state.desired import DesiredState

# The first write waits this long for the checks, so that it usually includes the health status.
FIRST_WRITE_SECONDS = 0.1

# None only wakes the loop. An exception is the one that ended a thread.
LoopEvent = Inventory | Vitals | Exception | None
HardwareSource = Callable[[Callable[[Inventory | Vitals], None]], None]


class Loop:
    """Reconciles `outputs`, in order, for the Node or file of `source`, and reports to `status`."""

    def __init__(
        self, source: MetadataSource, outputs: Sequence[Output], config: Config, status: Status
    ) -> None:
        self.hardware = HardwareObservation()
        self._source, self._config, self._status, self._clock = source, config, status, status.clock
        self._retries = {output: RetrySchedule() for output in outputs}
        self._event_queue: queue.SimpleQueue[LoopEvent] = queue.SimpleQueue()
        self._tracker: StateTracker | None = None
        self._tracked_uid: str | None = None

    @property
    def last_error(self) -> LabellerError | None:
        """The error of the first failing output, or else that of the source."""
        return self._get_output_error() or self._source.last_error

    def post(self, event: LoopEvent = None) -> None:
        """Queue `event`, from any thread."""
        self._event_queue.put(event)

    def run(self, hardware_source: HardwareSource, stop: threading.Event) -> None:
        """Run `iterate_steps` with `hardware_source` until `stop` is set, and log the errors."""
        watch_log = ErrorLog(f"watching {self._source.name} again")
        write_log = ErrorLog(f"writes to {self._source.name} are no longer failing")
        for _ in self.iterate_steps(hardware_source, stop):
            watch_log.update(self._source.last_error, self._clock())
            write_log.update(self._get_output_error(), self._clock())

    def iterate_steps(self, hardware_source: HardwareSource, stop: threading.Event) -> Iterator[None]:
        """Start `hardware_source` and the watch, and yield after each step. It ends once `stop` is set."""
        for watch in (self._source.watch, hardware_source):
            threading.Thread(target=self._run_watch, args=(watch,), daemon=True).start()
        self.receive_events(self._clock())
        while not stop.is_set():
            deadline = self.step()
            yield
            if not stop.is_set():
                self.receive_events(deadline)

    def receive_events(self, deadline: float | None) -> None:
        """Wait for an event until `deadline`, and drain the queue. Raises the exception of a thread."""
        self._status.busy_since = None
        timeout = None if deadline is None else max(deadline - self._clock(), 0)
        with contextlib.suppress(queue.Empty):
            event = self._event_queue.get(timeout=timeout)
            while True:
                if isinstance(event, Exception):
                    raise event
                if event is not None:
                    self.hardware = self.hardware.with_reading(event, self._clock())
                event = self._event_queue.get_nowait()
        self._status.busy_since = self._clock()

    def step(self) -> float | None:
        """Reconcile once, and return when the next step is due if no event comes first."""
        source, hardware, previous_error = self._source, self.hardware, self._source.last_error
        source.refresh(self._clock())
        self._status.errors += source.last_error not in (None, previous_error)
        first_write_at = hardware.first_read_at + FIRST_WRITE_SECONDS
        reason: str | None = "waiting for the first reading"
        deadline = None
        if hardware.inventory and not (hardware.is_checked or self._clock() >= first_write_at):
            deadline = first_write_at
        elif source.current is not None and hardware.has_been_read:
            reason, deadline = self._reconcile_outputs(source.current)
        self._status.set_readiness(str(self.last_error) if self.last_error else reason)
        return find_earliest(deadline, source.deadline)

    def _reconcile_outputs(self, current: CurrentMetadata) -> tuple[str | None, float | None]:
        """Return why the labeller isn't ready, if it isn't, and the next deadline."""
        if self._tracker is None or self._tracked_uid != self._source.uid:
            # The state is the hardware's, so it outlasts a Node that is deleted and registers again.
            self._tracker = self._tracker or StateTracker(self._config, current, self._clock())
            self._tracked_uid = self._source.uid
            for output, retry in self._retries.items():
                output.start(self._get_desired_state)
                retry.reset()
        pending = []
        for output, retry in self._retries.items():
            # An earlier output's write may have returned newer metadata.
            desired = self._get_desired_state(self._source.current or current)
            is_due = not retry.is_waiting(self._clock()) or output.is_in_sync()
            if is_due and (result := self._reconcile_output(output, desired)):
                pending.append(result)
        deadlines = [desired.deadline, *(result.deadline for result in pending)]
        deadlines += (retry.deadline for retry in self._retries.values())
        reasons = [result.reason for result in pending]
        if self.hardware.bus_problem:
            grace_deadline = self.hardware.bus_lost_at + self._config.grace
            if self._clock() >= grace_deadline:
                reasons.insert(0, str(self.hardware.bus_problem))
            else:
                deadlines.append(grace_deadline)
        default_reason = "waiting for the first checks" if desired.awaits_checks else None
        return next(iter(reasons), default_reason), find_earliest(*deadlines)

    def _reconcile_output(self, output: Output, desired: DesiredState) -> OutOfSync | None:
        retry = self._retries[output]
        try:
            result = output.reconcile(desired)
        except LabellerError as error:
            retry.record_failure(error, self._clock())
            return None
        if result and result.deadline:
            retry.deadline = None  # the write is only postponed, so its last error stays
        else:
            retry.reset()
        return result

    def _get_desired_state(self, current: CurrentMetadata) -> DesiredState:
        assert self._tracker is not None
        return self._tracker.update(self.hardware, current, self._clock())

    def _get_output_error(self) -> LabellerError | None:
        return next((retry.error for retry in self._retries.values() if retry.error), None)

    def _run_watch(self, watch: Callable[[Callable[..., None]], None]) -> None:
        """A thread's exception ends the program, since the labels would otherwise go stale unnoticed."""
        try:
            watch(self.post)
        except Exception as error:
            self.post(error)
