"""What discovery returns. An unknown value is None, never 0 or an empty string."""

from collections.abc import Callable
from enum import Enum
from typing import Annotated, Any, Literal, ParamSpec, TypeVar, cast

from pydantic import BaseModel, ConfigDict, Field, GetPydanticSchema

# A type checker knows the modes, and so refuses a misspelt one. Any text loads, since newer GPUs add modes.
_ANY_TEXT = GetPydanticSchema(lambda _literal, schema_of: schema_of(str))
ComputeMode = Annotated[Literal["SPX", "DPX", "TPX", "QPX", "CPX"], _ANY_TEXT]
MemoryMode = Annotated[Literal["NPS1", "NPS2", "NPS3", "NPS4", "NPS6", "NPS8"], _ANY_TEXT]
BoardType = Literal["oam", "cem"]
NicDistance = Literal["PIX", "PXB", "PHB", "SYS"]


class Record(BaseModel):
    # Validators are built on first use, which keeps importing cheap.
    model_config = ConfigDict(frozen=True, defer_build=True)


P = ParamSpec("P")
R = TypeVar("R", bound=Record)


def skip_validation(record: Callable[P, R]) -> Callable[P, R]:
    """Return a constructor of `record` for values that the parsers have checked. mypy still checks them.

    Building the validators would take a tenth of a short command's time.
    """
    return cast(Callable[P, R], cast(Any, record).model_construct)


class StrEnum(str, Enum):
    """Python 3.11's enum.StrEnum, which 3.10 lacks."""

    __str__ = str.__str__


class ProblemCode(StrEnum):
    """What went wrong, for programs to tell problems apart."""

    BUS_UNREADABLE = "bus-unreadable"
    UNIDENTIFIED_DEVICE = "unidentified-device"
    BAD_FILE = "bad-file"
    UNKNOWN_CHIP = "unknown-chip"
    NO_DRIVER = "no-driver"
    DRIVER_NOT_READY = "driver-not-ready"
    GPU_BUSY = "gpu-busy"
    GPU_UNREACHABLE = "gpu-unreachable"
    TOPOLOGY_CHANGING = "topology-changing"
    PARTITIONS_INCOMPLETE = "partitions-incomplete"
    MINOR_LIMIT = "minor-limit"
    NO_KFD = "no-kfd"
    NO_KFD_NODE = "no-kfd-node"
    KFD_CLOSED = "kfd-closed"
    RENDER_NODE_CLOSED = "render-node-closed"


class Problem(Record):
    """Something that kept a value from being read."""

    code: ProblemCode
    message: str
    gpu: str | None = Field(default=None, description="The PCI address, unless the whole host is concerned.")
    passing: bool = Field(
        default=False, description="Transient: the state is expected to end, as a reset does."
    )

    def __str__(self) -> str:
        return f"{self.gpu}: {self.message}" if self.gpu else self.message


def make_problem(
    code: ProblemCode, message: str, gpu: str | None = None, *, transient: bool = False
) -> Problem:
    """Return a Problem with `code` and `message`, about the PCI address `gpu` or else the whole host."""
    return skip_validation(Problem)(code=code, message=message, gpu=gpu, passing=transient)


class Link(Record):
    """A path from one partition to another, or to a CPU."""

    kind: Literal["xgmi", "pcie", "other"]
    direct: bool
    to_gpu: str | None = Field(default=None, description="The PCI address at the far end.")
    to_partition: int | None = None
    to_cpu: int | None = Field(default=None, description="The KFD node of the CPU at the far end.")
    weight: int | None = Field(default=None, description="KFD's distance; lower is nearer.")
    max_bandwidth_mb_per_s: int | None = None


class Partition(Record):
    """A device that a process can be given: a whole GPU, or one part of a split one."""

    index: int = Field(description="Its index within its GPU.")
    kfd_node: int | None = None
    render_minor: int | None = None
    vram_bytes: int | None = None
    vram_estimated: bool = Field(
        default=False, description="vram_bytes is an equal share of the GPU's total, not KFD's value."
    )
    simd_count: int | None = None
    cu_count: int | None = None
    xcc_count: int | None = None
    links: tuple[Link, ...] | None = Field(default=None, description="Read only when asked for.")
    uuid: str | None = Field(
        default=None, description="As ROCR_VISIBLE_DEVICES takes it. A GPU's partitions may share one."
    )
    card_minor: int | None = None
    kfd_gpu_id: int | None = Field(default=None, description="KFD's own id, which changes with the mode.")
    wavefront_size: int | None = None
    lds_bytes: int | None = Field(default=None, description="The local data share of a workgroup.")
    max_clock_mhz: int | None = None
    usable: bool = Field(
        default=True, description="False if it lacks the KFD node that it needs, or the kernel has no KFD."
    )


class Firmware(Record):
    """The firmware of one hardware block. The driver reports version 0 if none is loaded."""

    block: str
    version: int | None = None
    feature: int | None = Field(
        default=None, description="For most blocks, known only through the render node."
    )


class Nic(Record):
    """An RDMA device, and how far it is from a GPU."""

    name: str = Field(description="As mlx5_0.")
    address: str = Field(description="Its PCI address.")
    distance: NicDistance | None = Field(
        default=None,
        description="In NCCL's terms: one PCIe switch, several, a host bridge, or another NUMA node.",
    )


class Gpu(Record):
    """One PCI function that is an AMD GPU, with a driver or without."""

    address: str = Field(description="PCI address, as 0000:05:00.0.")
    device_id: str | None = Field(default=None, description="Four lower-case hex digits.")
    revision: str | None = Field(default=None, description="Two lower-case hex digits.")
    subsystem_vendor_id: str | None = None
    subsystem_device_id: str | None = None
    driver: str | None = Field(default=None, description="The bound driver: amdgpu, vfio-pci, gim...")
    product_name: str | None = None
    product: str | None = Field(default=None, description="The short model: MI300X, RX7900XTX.")
    series: str | None = Field(default=None, description="Instinct, Radeon or Radeon_PRO.")
    family: str | None = Field(default=None, description="The driver's family: AI, NV, GC_11_0_0.")
    gfx_target: str | None = Field(default=None, description="The compiler's target: gfx942.")
    integrated: bool | None = None
    vram_bytes: int | None = Field(
        default=None, description="Of the whole GPU; on an APU, only the carve-out."
    )
    vram_vendor: str | None = None
    compute_partition: ComputeMode | None = Field(default=None, description="SPX, DPX, TPX, QPX or CPX.")
    memory_partition: MemoryMode | None = Field(default=None, description="NPS1, NPS2, NPS4...")
    available_compute_partitions: tuple[ComputeMode, ...] | None = None
    available_memory_partitions: tuple[MemoryMode, ...] | None = None
    numa_node: int | None = None
    local_cpus: str | None = Field(default=None, description="The CPUs nearest to it, as 0-47,96-143.")
    iommu_group: int | None = None
    card_minor: int | None = None
    render_minor: int | None = None
    hive_id: str | None = Field(default=None, description="Its Infinity Fabric hive; 64 bits in decimal.")
    unique_id: str | None = None
    serial_number: str | None = None
    vbios_version: str | None = None
    firmware: tuple[Firmware, ...] = Field(
        default=(), description="The ten blocks that the firmware label names."
    )
    partitions: tuple[Partition, ...] = Field(
        default=(),
        description="One if the GPU isn't split; none if it isn't on amdgpu, or their number is unknown.",
    )
    virtual_functions: tuple["Gpu", ...] = ()
    unreadable: tuple[str, ...] = Field(
        default=(), description="Fields whose file is there but could not be read."
    )
    part_number: str | None = None
    manufacturer: str | None = None
    oam_id: int | None = Field(default=None, description="Its index in its hive, as amd-smi's OAM id.")
    board_type: BoardType | None = Field(default=None, description="An OAM module, or a PCIe (CEM) card.")
    gtt_bytes: int | None = Field(default=None, description="The system memory that it may map.")
    pcie_root: str | None = Field(default=None, description="Its root bus, as DRA spells it: pci0000:00.")
    firmware_files: tuple[Firmware, ...] = Field(
        default=(), description="Every file in fw_version, by its stem: mec, sos, ta_ras..."
    )
    nics: tuple[Nic, ...] | None = Field(
        default=None, description="RDMA devices, nearest first. Read only along with links."
    )


class Driver(Record):
    """A kernel module. The in-tree amdgpu has no version."""

    name: str
    version: str | None = None
    src_version: str | None = None


class Inventory(Record):
    """The AMD GPUs of one host at one moment."""

    schema_version: Literal[1] = 1
    host: str | None = None
    gpus: tuple[Gpu, ...] = Field(
        default=(), description="Physical GPUs by address; in a guest, its functions."
    )
    drivers: tuple[Driver, ...] = Field(
        default=(), description="amdgpu and gim, where a GPU is bound to them."
    )
    problems: tuple[Problem, ...] = ()

    @property
    def functions(self) -> tuple[Gpu, ...]:
        """Each GPU, followed by its virtual functions."""
        return tuple(function for gpu in self.gpus for function in (gpu, *gpu.virtual_functions))

    @property
    def settled(self) -> bool:
        """False while there is a transient problem, such as a reset."""
        return not any(problem.passing for problem in self.problems)

    @property
    def may_settle_soon(self) -> bool:
        """Whether to read again shortly: transient problems end within seconds, but for these two."""
        lasting = (ProblemCode.NO_DRIVER, ProblemCode.GPU_UNREACHABLE)
        return any(problem.passing and problem.code not in lasting for problem in self.problems)
