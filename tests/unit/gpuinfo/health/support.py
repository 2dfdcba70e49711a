"""Creates collectors for tests that call them directly."""

from gpuinfo.api.opening import open_host
from gpuinfo.health.collectors.state import HostState
from gpuinfo.health.registry import TOPICS
from tests.unit.support import read_inventory


def create_collector(collector_type, machine):
    """Return a collector of `collector_type` for the only GPU of `machine`."""
    state = HostState(open_host(machine.root), TOPICS, is_continuous=True)
    state.set_inventory(read_inventory(machine))
    return collector_type(state, *state.gpus)


def poll_status(collector, now):
    """Run the StatusCollector `collector` at `now`, and return whether its GPU responds."""
    collector.collect(now)
    return collector.gpu.is_responding
