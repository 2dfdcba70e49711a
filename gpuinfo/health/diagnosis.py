"""The result of all checks on a host."""

from pydantic import Field

from gpuinfo.health.findings import Finding
from gpuinfo.kernel.ras import RasBlock
from gpuinfo.records import Record


class Check(Record):
    """Whether a check ran. One that ran on some GPUs and not on others has a record for each outcome."""

    code: str = Field(description="The FindingCode that it looks for.")
    ran: bool
    gpus: tuple[str, ...] = ()
    reason: str | None = Field(default=None, description="Why it didn't run.")
    transient: bool = Field(
        default=False, description="It didn't run, but is expected to: an earlier finding may still hold."
    )


class Diagnosis(Record):
    """The findings of a host, and which checks ran."""

    healthy: bool = Field(description="No finding is an error.")
    findings: tuple[Finding, ...] = Field(description="Errors first, then in the order of FindingCode.")
    gpu_count: int = Field(description="Physical GPUs on the bus, the unreachable ones too.")
    checks: tuple[Check, ...] = ()
    ras: dict[str, tuple[RasBlock, ...]] = Field(default={}, description="The error counts, by PCI address.")
