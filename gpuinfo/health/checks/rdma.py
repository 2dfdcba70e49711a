"""Checks that each RDMA port that the host had active still is. A port that never was may be uncabled."""

from collections import defaultdict

from gpuinfo.health.checks.base import CheckResult, Failure, HealthCheck, HostFacts
from gpuinfo.health.collectors.rdma import RdmaCollector
from gpuinfo.health.vitals import NO_HISTORY, Skip, SkipReason

_REMEDY = (
    "See `rdma link`, and check the cable and the switch. If the port was disconnected on purpose, "
    "run `kubectl amdgpu acknowledge` on its node."
)


def _evaluate(host: HostFacts) -> CheckResult:
    ports = host.vitals.rdma_ports
    if host.baseline is None:
        return CheckResult([], {None: NO_HISTORY})
    if isinstance(ports, Skip):
        return CheckResult([], {None: ports})
    states = {(port.address, port.number): port.is_active for port in ports}
    lost_ports = defaultdict(list)
    for address, number in host.baseline.rdma_ports:
        if states.get((address, number), False) is False:
            lost_ports[address].append(str(number))
    failures = [
        Failure(
            "warning", (), f"port {' and '.join(numbers)} of RDMA NIC {nic} is down or gone", _REMEDY, nic
        )
        for nic, numbers in lost_ports.items()
    ]
    is_incomplete = any(states.get(port, False) is None for port in host.baseline.rdma_ports)
    return CheckResult(
        failures, {None: Skip(SkipReason.READ_FAILED, transient=True) if is_incomplete else None}
    )


RDMA_PORT_DOWN = HealthCheck("rdma-port-down", _evaluate, (RdmaCollector,))
