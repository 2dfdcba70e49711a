"""Reads whether a GPU's reset has failed and whether its firmware responds, along with its XGMI links."""

import errno
import math

from gpuinfo.health.collectors.base import GpuCollector, explain_error
from gpuinfo.health.vitals import Skip, SkipReason
from gpuinfo.kernel import gpu_metrics, pcie, power

METRICS_INTERVAL_SECONDS = 30.0
# The driver logs each failed read.
MAX_METRICS_INTERVAL_SECONDS = 300.0

_RESETTING = Skip(SkipReason.RESETTING, transient=True)
_UNCONFIRMED = Skip(SkipReason.READ_FAILED, "one read of gpu_metrics failed", transient=True)
_HUNG = Skip(SkipReason.HUNG, transient=True)


class HangCollector(GpuCollector):
    """Reads the cached performance level along with the link, and gpu_metrics at its own interval.

    A timeout of either read is a finding, since only a process that waits for the firmware blocks them.
    """

    topics = ("hang", "xgmi_links")
    _metrics_read_at = -math.inf
    _metrics_interval = METRICS_INTERVAL_SECONDS
    # Consecutive reads of gpu_metrics that the firmware didn't answer.
    _failure_count = 0
    _has_responded = False

    def request_immediate_read(self) -> None:
        self._metrics_interval = METRICS_INTERVAL_SECONDS

    def start_read(self, now: float) -> bool:
        gpu = self.gpu
        is_due = gpu.was_link_read or gpu.vitals.is_resetting or gpu.vitals.hang is not None
        return super().start_read(now) and is_due and not gpu.is_virtual

    def collect(self, now: float) -> None:
        skip = None
        try:
            if power.is_shut_down(self.state.sysfs, self.gpu.directory):
                self.gpu.update({"hang": None, "xgmi_links": _HUNG}, is_resetting=False, hang="reset")
                return
        except OSError as error:
            if power.is_reset_error(error):
                self.request_immediate_read()
                self._failure_count = min(self._failure_count, 1)  # the reset may revive the firmware
                self.gpu.update({"hang": None, "xgmi_links": _RESETTING}, is_resetting=True, hang=None)
                return
            if power.is_firmware_error(error):
                self.mark_timed_out()
                return
            skip = explain_error(error)
        if now >= self._metrics_read_at + self._metrics_interval:
            self._metrics_read_at = now
            self.gpu.update({"xgmi_links": self._read_metrics()})
        # One failure would stand for a whole interval, which is as long as the default fault delay.
        is_hung = self._failure_count > (1 if self.state.is_continuous else 0)
        skip = None if is_hung else _UNCONFIRMED if self._failure_count else skip
        self.gpu.update({"hang": skip}, is_resetting=False, hang="firmware" if is_hung else None)

    def mark_timed_out(self) -> None:
        self.gpu.update({"hang": None, "xgmi_links": _HUNG}, is_resetting=False, hang="firmware")

    def _read_metrics(self) -> Skip | None:
        """Count a failure, or store the links. Return why the links weren't read, if they weren't."""
        sysfs, directory = self.state.sysfs, self.gpu.directory
        if pcie.read_power_control(sysfs, directory) != "on":
            self._failure_count = 0
            return Skip(SkipReason.MAY_SUSPEND)
        if skip := self.check_guards():
            return skip
        try:
            table = power.read_metrics(sysfs, directory)
        except OSError as error:
            if power.is_reset_error(error):
                return _RESETTING
            is_failure = self._is_firmware_failure(error)
            self._failure_count = self._failure_count + 1 if is_failure else 0
            if self._failure_count != 1:
                self._metrics_interval = min(2 * self._metrics_interval, MAX_METRICS_INTERVAL_SECONDS)
            return _HUNG if is_failure else explain_error(error)
        self._failure_count, self._has_responded = 0, True
        self._metrics_interval = METRICS_INTERVAL_SECONDS
        try:
            links = gpu_metrics.parse_xgmi_links(table)
        except ValueError as error:
            return explain_error(error)
        self.gpu.update({}, xgmi_links=links)
        return None if links else Skip(SkipReason.NO_LINK_STATUS)

    def _is_firmware_failure(self, error: OSError) -> bool:
        """Once the driver has given up on the firmware, it may report the table as unsupported."""
        is_supported = self._has_responded or self.gpu.record.series == "Instinct"
        return power.is_firmware_error(error) or (is_supported and error.errno == errno.EOPNOTSUPP)
