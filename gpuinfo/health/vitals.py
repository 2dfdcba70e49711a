"""What the collectors read beyond the inventory. A value that is None wasn't read."""

from dataclasses import dataclass
from typing import Any, Literal

from pydantic import Field

from gpuinfo.discovery.host import Environment
from gpuinfo.kernel.gpu_metrics import XgmiLinks
from gpuinfo.kernel.infiniband import RdmaPort
from gpuinfo.kernel.ras import BadPages, RasBlock
from gpuinfo.records import Record, StrEnum

# The directories of /sys that a systemd-nspawn machine needs as bind mounts.
NSPAWN_MOUNTS = ("module/amdgpu", "class/kfd", "class/drm", "devices")


class SkipReason(StrEnum):
    """Why a check didn't run. The value is the text that users see, unless the Skip has a detail."""

    IGNORED = "it is ignored"
    NOT_READ = "not read"
    NOT_RECORDED = "not recorded in this snapshot"
    NOT_ON_AMDGPU = "it isn't on amdgpu"
    READ_PENDING = "it hasn't answered yet"
    READ_FAILED = "a read failed"
    INTERNAL_ERROR = "the check itself failed; see the log"
    SUSPENDED = "it is asleep"
    UNREACHABLE = "it is unreachable"
    UNSETTLED = "it hasn't settled"
    RESETTING = "it is being reset"
    HUNG = "it is hung"
    MAY_SUSPEND = "reading gpu_metrics would keep it awake"
    NO_LINK_STATUS = "its gpu_metrics has no link status, or an unknown version"
    EXCLUSIVE_RDMA = "RDMA is in exclusive mode, where jobs hide their devices"
    NO_HISTORY = "one reading has no history"
    HOST_MANAGED = "the host manages a virtual function's hardware"
    NO_FILE = "the kernel has no file for it"
    NO_RAS = "it has no RAS"
    NO_PEER = "there is no like GPU to compare it with"
    VIRTUAL_FUNCTION = "a virtual function has no link of its own"
    INTEGRATED = "an integrated GPU has no slot"
    NO_EXPECTED_COUNT = "no number of GPUs was given to expect"
    BUS_UNREADABLE = "the bus can't be listed"
    UNIDENTIFIED_DEVICE = "a device that can't be identified may be a GPU"


@dataclass(frozen=True)
class Skip:
    """Why a check didn't run on a subject. It is `transient` if the check is expected to run later."""

    reason: SkipReason
    detail: str | None = None
    transient: bool = False


READ_PENDING = Skip(SkipReason.READ_PENDING, transient=True)
SUSPENDED = Skip(SkipReason.SUSPENDED, transient=True)
NO_RAS = Skip(SkipReason.NO_RAS)
NOT_READ = Skip(SkipReason.NOT_READ, transient=True)
NO_HISTORY = Skip(SkipReason.NO_HISTORY)


class PcieLink(Record):
    """The narrowest degraded link between a GPU and its CPU, or the narrowest link if none is degraded."""

    port: str = Field(description="The PCI address of its upstream end.")
    width: int
    best_width: int


class GpuVitals(Record):
    """The last values that were read from one PCI function on amdgpu."""

    address: str
    runtime_status: str | None = None
    reachable: bool | None = None
    link: PcieLink | None = None
    pcie_errors: int | None = Field(default=None, description="Uncorrectable AER errors since boot.")
    ras: tuple[RasBlock, ...] = ()
    bad_pages: BadPages | None = None
    lacks_event_state: bool = Field(default=False, description="It has RAS, from a driver without that file.")
    has_memory_ras: bool | None = None
    has_fatal_event: bool = Field(default=False, description="Its hive has had a fatal error.")
    is_resetting: bool = Field(default=False, description="The driver refuses reads, as it does in a reset.")
    hang: Literal["reset", "firmware"] | None = Field(
        default=None, description="What has failed, if anything."
    )
    xgmi_links: XgmiLinks | None = None
    not_checked: dict[str, Skip] = Field(
        default={}, description="Why the last read of a topic failed. An earlier value may be retained."
    )


class Vitals(Record):
    """The last values that were read from a host."""

    gpus: tuple[GpuVitals, ...] = Field(
        default=(), description="Each function on amdgpu, and any that left it while unreachable."
    )
    rdma_ports: tuple[RdmaPort, ...] | Skip = Field(default=NOT_READ, description="Or why they weren't read.")
    environment: Environment = Field(default_factory=Environment)
    complete: bool = Field(default=False, description="Every check has been tried on every GPU.")
    readings: dict[tuple[str, str], Any] = Field(
        default={}, description="Values that have no field in GpuVitals, by topic and PCI address."
    )
