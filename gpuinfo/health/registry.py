"""The registry of health checks. To add one, see "Add a check" in docs/contributing.md."""

from gpuinfo.health.checks import (
    capacity,
    hang,
    identity,
    memory,
    pcie,
    peers,
    presence,
    problems,
    ras,
    rdma,
    recurrence,
    xgmi,
    xgmi_links,
)
from gpuinfo.health.checks.base import HealthCheck
from gpuinfo.health.collectors.base import Collector
from gpuinfo.health.collectors.status import StatusCollector
from gpuinfo.records import ProblemCode, StrEnum

# By code, in the order of registration.
CHECKS: dict[str, HealthCheck] = {}


def _register(check: HealthCheck) -> str:
    CHECKS[check.code] = check
    return check.code


class FindingCode(StrEnum):
    """The code of each check. Findings of one severity are in this order, so act on the first error."""

    # One line registers a check and declares its code, so that type checkers see the member.
    GPU_UNREACHABLE = _register(presence.GPU_UNREACHABLE)
    GPU_MISSING = _register(presence.GPU_MISSING)
    GPU_HUNG = _register(hang.GPU_HUNG)
    UNCORRECTABLE_ERRORS = _register(ras.UNCORRECTABLE)
    LINK_NARROW = _register(pcie.LINK_NARROW)
    OUTSIDE_HIVE = _register(xgmi.OUTSIDE_HIVE)
    RECURRING_FAULT = _register(recurrence.RECURRING_FAULT)
    HIVE_INCOMPLETE = _register(xgmi.HIVE_INCOMPLETE)
    XGMI_LINK_DOWN = _register(xgmi_links.XGMI_LINK_DOWN)
    RDMA_PORT_DOWN = _register(rdma.RDMA_PORT_DOWN)
    CAPACITY_DIFFERS = _register(capacity.CAPACITY_DIFFERS)
    FIRMWARE_DIFFERS = _register(peers.FIRMWARE_DIFFERS)
    MODES_DIFFER = _register(peers.MODES_DIFFER)
    ECC_DISABLED = _register(memory.ECC_DISABLED)
    BAD_PAGE_LIMIT = _register(memory.BAD_PAGE_LIMIT)
    DEFERRED_ERRORS = _register(memory.DEFERRED_ERRORS)
    CORRECTABLE_ERRORS = _register(ras.CORRECTABLE)
    PCIE_ERRORS = _register(pcie.PCIE_ERRORS)
    OTHER_DRIVER = _register(identity.OTHER_DRIVER)
    UNNAMED_GPU = _register(identity.UNNAMED_GPU)
    BUS_UNREADABLE = _register(problems.make_check(ProblemCode.BUS_UNREADABLE))
    UNIDENTIFIED_DEVICE = _register(problems.make_check(ProblemCode.UNIDENTIFIED_DEVICE))
    BAD_FILE = _register(problems.make_check(ProblemCode.BAD_FILE))
    UNKNOWN_CHIP = _register(problems.make_check(ProblemCode.UNKNOWN_CHIP))
    NO_DRIVER = _register(problems.make_check(ProblemCode.NO_DRIVER))
    DRIVER_NOT_READY = _register(problems.make_check(ProblemCode.DRIVER_NOT_READY))
    GPU_BUSY = _register(problems.make_check(ProblemCode.GPU_BUSY))
    TOPOLOGY_CHANGING = _register(problems.make_check(ProblemCode.TOPOLOGY_CHANGING))
    PARTITIONS_INCOMPLETE = _register(problems.make_check(ProblemCode.PARTITIONS_INCOMPLETE))
    MINOR_LIMIT = _register(problems.make_check(ProblemCode.MINOR_LIMIT))
    NO_KFD = _register(problems.make_check(ProblemCode.NO_KFD))
    NO_KFD_NODE = _register(problems.make_check(ProblemCode.NO_KFD_NODE))
    KFD_CLOSED = _register(problems.make_check(ProblemCode.KFD_CLOSED))
    RENDER_NODE_CLOSED = _register(problems.make_check(ProblemCode.RENDER_NODE_CLOSED))
    MISSING_MOUNTS = _register(problems.MISSING_MOUNTS)
    GPUS_HIDDEN = _register(problems.GPUS_HIDDEN)

    @staticmethod
    def rank(code: str) -> int:
        """Return the index of `code` in the registry. A code that this release lacks comes last."""
        return _RANKS.get(code, len(_RANKS))

    @staticmethod
    def is_debounced(code: str) -> bool:
        """Return whether a reset or a partition switch can cause a finding with `code`."""
        return code not in CHECKS or CHECKS[code].is_debounced

    @staticmethod
    def is_hardware_error(code: str) -> bool:
        """Return whether an error with `code` shows failing hardware, rather than a driver's state."""
        return code in CHECKS and CHECKS[code].is_hardware_error


_RANKS = {code: rank for rank, code in enumerate(CHECKS)}
_COLLECTORS = [collector for check in CHECKS.values() for collector in check.collectors]
# In the order in which they run. StatusCollector decides whether the others may read a GPU.
COLLECTOR_TYPES: list[type[Collector]] = list(dict.fromkeys([StatusCollector, *_COLLECTORS]))
TOPICS = tuple(topic for collector in COLLECTOR_TYPES for topic in collector.topics)
