"""The record of one fault of a host's GPUs."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from pydantic import Field
from typing_extensions import Self

from gpuinfo.errors import GpuinfoError
from gpuinfo.health.checks.base import Severity
from gpuinfo.health.registry import CHECKS, FindingCode
from gpuinfo.records import Record


class Finding(Record):
    """One thing that is wrong. Its text stays the same for as long as the fault does."""

    code: str = Field(description="A FindingCode. A newer release may add codes.")
    severity: Severity
    gpus: tuple[str, ...] = Field(default=(), description="PCI addresses; none if it is about the host.")
    message: str
    remedy: str
    nic: str | None = Field(default=None, description="The PCI address of the NIC that it is about.")

    @property
    def subject(self) -> str | None:
        """The PCI address of this finding's GPU or NIC, or None for the host. Call `split` first."""
        is_host_wide = self.code in CHECKS and CHECKS[self.code].is_host_wide
        return self.gpus[0] if self.gpus and not is_host_wide else self.nic

    @property
    def key(self) -> tuple[str, str | None]:
        """The code and the subject, which identify a fault over time."""
        return self.code, self.subject

    def split(self) -> list[Self]:
        """Return one finding for each subject."""
        is_about_gpus = self.subject in self.gpus
        return [self.model_copy(update={"gpus": (gpu,)}) for gpu in self.gpus] if is_about_gpus else [self]

    @classmethod
    def group(cls, findings: Iterable[Self]) -> list[Self]:
        """Return `findings` for display: errors first, and merged where they differ only in their GPUs."""
        addresses: dict[Self, tuple[str, ...]] = defaultdict(tuple)
        for finding in findings:
            addresses[finding.model_copy(update={"gpus": ()})] += finding.gpus
        groups = (finding.model_copy(update={"gpus": gpus}) for finding, gpus in addresses.items())
        return sorted(groups, key=lambda group: (group.severity != "error", FindingCode.rank(group.code)))


def validate_ignored_codes(ignore: Collection[str], known: Collection[str]) -> Collection[str]:
    """Return the codes in `ignore`, which may be one string. Raises GpuinfoError if one isn't in `known`."""
    codes = [ignore] if isinstance(ignore, str) else ignore
    if unknown := [code for code in codes if code not in known]:
        raise GpuinfoError(f"{unknown[0]!r} is no finding's code; choose from {', '.join(known)}")
    return codes
