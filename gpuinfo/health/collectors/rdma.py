"""Reads the state of the host's RDMA ports."""

from collections.abc import Iterable

from gpuinfo.health.collectors.base import Collector, explain_error
from gpuinfo.health.collectors.state import HostState, SubjectKey
from gpuinfo.health.vitals import Skip, SkipReason
from gpuinfo.kernel import infiniband


class RdmaCollector(Collector):
    """One for the whole host. Some drivers take the network stack's global lock, so it polls slowly."""

    interval_seconds = 30.0

    @staticmethod
    def list_subjects(state: HostState) -> Iterable[SubjectKey]:
        return [("the RDMA ports", None)] if state.inventory.gpus else []

    def collect(self, now: float) -> None:
        if infiniband.is_exclusive(self.state.sysfs):
            self.mark_skipped(Skip(SkipReason.EXCLUSIVE_RDMA))
            return
        try:
            self.state.rdma_ports = infiniband.read_ports(self.state.sysfs)
        except OSError as error:
            self.mark_skipped(explain_error(error))

    def mark_skipped(self, skip: Skip) -> None:
        self.state.rdma_ports = skip
