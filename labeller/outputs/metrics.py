"""Publishes the desired state to the /metrics endpoint."""

from labeller.monitoring.status import Status
from labeller.outputs.base import Output
from labeller.state.desired import DesiredState


class MetricsOutput(Output):
    """Stores the state in `status`. The HTTP server's threads render it at each scrape."""

    def __init__(self, status: Status) -> None:
        self._status = status

    def reconcile(self, desired: DesiredState) -> None:
        status = self._status
        status.inventory, status.state, status.held_for = desired.inventory, desired.state, desired.held_for
