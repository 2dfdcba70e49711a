"""Evaluates every check of the registry. It reads nothing itself."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from gpuinfo.health.baseline import Baseline
from gpuinfo.health.checks.base import Episodes, HostFacts
from gpuinfo.health.diagnosis import Check, Diagnosis
from gpuinfo.health.findings import Finding, validate_ignored_codes
from gpuinfo.health.registry import CHECKS
from gpuinfo.health.vitals import Skip, SkipReason, Vitals
from gpuinfo.records import Gpu, Inventory


def judge(
    inventory: Inventory,
    vitals: Vitals,
    *,
    expect_gpus: int | None = None,
    known_gpus: Sequence[Gpu] = (),
    baseline: Baseline | None = None,
    episodes: Episodes | None = None,
    ignore: Collection[str] = (),
) -> Diagnosis:
    """Return the diagnosis of the host that `inventory` and `vitals` were read from.

    Fewer physical GPUs than `expect_gpus` is an error, which names the missing ones of `known_gpus`.
    `baseline` is what the host has had, and `episodes` says when each GPU has had hardware errors.
    Findings whose code is in `ignore` are omitted. Raises GpuinfoError if `ignore` has an unknown code.
    """
    ignore = validate_ignored_codes(ignore, CHECKS)
    on_amdgpu = {gpu.address for gpu in inventory.functions if gpu.driver == "amdgpu"}
    gpu_vitals = {gpu.address: gpu for gpu in vitals.gpus if gpu.address in on_amdgpu}
    unsettled_gpus = {problem.gpu for problem in inventory.problems if problem.passing}
    host = HostFacts(
        inventory, vitals, gpu_vitals, unsettled_gpus, expect_gpus, known_gpus, baseline, episodes
    )

    findings: list[Finding] = []
    checks: list[Check] = []
    for code, check in CHECKS.items():
        failures, subjects = check.evaluate(host)
        if code in ignore:
            failures, subjects = [], dict.fromkeys(subjects, Skip(SkipReason.IGNORED))
        findings += (Finding(code=code, **failure._asdict()) for failure in failures)
        checks += _summarize_subjects(code, subjects)
    failed_codes = {finding.code for finding in findings}
    findings = [finding for finding in findings if CHECKS[finding.code].superseded_by not in failed_codes]
    return Diagnosis(
        healthy=all(finding.severity != "error" for finding in findings),
        findings=tuple(Finding.group(findings)),
        gpu_count=len(inventory.gpus),
        checks=tuple(checks),
        ras={address: gpu.ras for address, gpu in gpu_vitals.items()},
    )


def _summarize_subjects(code: str, subjects: Mapping[str | None, Skip | None]) -> Iterator[Check]:
    """Yield one record for the subjects on which the check `code` ran, and one for each distinct Skip."""
    addresses: dict[Skip | None, tuple[str, ...]] = defaultdict(tuple)
    for subject, skip in subjects.items():
        addresses[skip] += (subject,) if subject else ()
    for skip, gpus in addresses.items():
        reason, transient = (skip.detail or skip.reason.value, skip.transient) if skip else (None, False)
        yield Check(code=code, ran=skip is None, gpus=gpus, reason=reason, transient=transient)
