"""Runs every collector once."""

import time
from collections import defaultdict
from functools import partial

from gpuinfo.discovery.host import Host
from gpuinfo.health.collectors.base import Collector
from gpuinfo.health.collectors.environment import read_environment
from gpuinfo.health.collectors.state import HostState
from gpuinfo.health.registry import COLLECTOR_TYPES, TOPICS
from gpuinfo.health.vitals import GpuVitals, Skip, SkipReason, Vitals
from gpuinfo.kernel.reader import TIMEOUT_MESSAGE
from gpuinfo.kernel.runner import run_reads
from gpuinfo.records import Inventory


def read_vitals(host: Host, inventory: Inventory) -> Vitals:
    """Return the vitals of the GPUs of `inventory` on `host`. A read that times out is marked pending."""
    state = HostState(host, TOPICS, is_continuous=False)
    state.set_inventory(inventory)
    if host.has_vitals:
        # A GPU costs the caller at most one timeout, so its collectors run as one read.
        timed_out = {problem.gpu for problem in inventory.problems if problem.message == TIMEOUT_MESSAGE}
        collectors = defaultdict(list)
        for collector_type in COLLECTOR_TYPES:
            for key in collector_type.list_subjects(state):
                collectors[key[0]].append(collector_type(state, key))
        addresses = (address for address in collectors if address not in timed_out)
        reads = {address: partial(_run_collectors, collectors[address]) for address in addresses}
        for address in reads.keys() - run_reads((host.sysfs_root, "vitals"), reads):
            for collector in collectors[address][:1]:
                collector.mark_timed_out()
    else:
        skips = dict.fromkeys(TOPICS, Skip(SkipReason.NOT_RECORDED))
        state.rdma_ports = Skip(SkipReason.NOT_RECORDED)
        for gpu in state.gpus.values():
            gpu.vitals = GpuVitals(address=gpu.record.address, not_checked=skips)
    return state.get_vitals(read_environment(host, inventory))


def _run_collectors(collectors: list[Collector]) -> None:
    """Each collector is removed once it has run, so after a timeout the first one is that which blocks."""
    while collectors:
        if collectors[0].start_read(now := time.monotonic()):
            collectors[0].collect(now)
        del collectors[0]
