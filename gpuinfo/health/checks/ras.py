"""Checks each GPU's RAS error counts and bad pages."""

import re
from collections.abc import Iterator

from gpuinfo.health.checks.base import (
    CheckResult,
    Failure,
    HealthCheck,
    HostFacts,
    evaluate_each_gpu,
    make_gpu_check,
)
from gpuinfo.health.collectors.error_counts import ErrorCountCollector
from gpuinfo.health.vitals import READ_PENDING, GpuVitals
from gpuinfo.kernel.ras import MEMORY_BLOCK, RasBlock
from gpuinfo.records import Gpu

# ECC corrects a few errors on any healthy board. A failing memory row gives thousands.
MAX_CORRECTABLE_ERRORS = 10_000
# Before this version, amdgpu could print F for a page that it had retired.
_PAGE_FLAGS_FIXED_VERSION = (6, 8)


def _find_uncorrectable_errors(gpu: Gpu, vitals: GpuVitals, host: HostFacts) -> Iterator[Failure]:
    if blocks := [block.block for block in vitals.ras if _has_uncorrectable_errors(block)]:
        message = f"it has had uncorrectable or deferred errors in {', '.join(blocks)}"
        remedy = "Drain the node, then reboot it or reload amdgpu. If errors come back, replace the GPU."
        yield Failure("error", (gpu.address,), message, remedy)
    elif any(
        member.has_fatal_event for member in host.list_hive_vitals(gpu)
    ) and vitals in _list_fatal_event_suspects(gpu, host):
        message = f"{'its hive' if gpu.hive_id else 'it'} has had a fatal error that no block has counted"
        remedy = "Drain the node and reboot it. `dmesg` or the BMC's log may name the GPU that caused it."
        yield Failure("error", (gpu.address,), message, remedy)
    if vitals.bad_pages and vitals.bad_pages.failed and not _may_misreport_retired_pages(vitals, host):
        remedy = "Drain the node and reboot it. If the page still can't be retired, replace the GPU."
        yield Failure("error", (gpu.address,), "a bad page of its memory couldn't be retired", remedy)


def _has_uncorrectable_errors(block: RasBlock) -> bool:
    """Outside the memory, a deferred error means that a job has consumed corrupt data."""
    return bool(block.uncorrectable or (block.deferred and block.block != MEMORY_BLOCK))


def _is_pending(vitals: GpuVitals) -> bool:
    return vitals.not_checked.get("ras") == READ_PENDING


def _list_fatal_event_suspects(gpu: Gpu, host: HostFacts) -> list[GpuVitals]:
    """The whole hive shares the event counter, so it names only GPUs that nothing has ruled out.

    That is none if a GPU has counted the error or is missing, and else those whose counts can't be read.
    """
    members = host.list_hive_vitals(gpu)
    is_counted = any(_has_uncorrectable_errors(block) for member in members for block in member.ras)
    has_lost_member = (
        gpu.hive_id
        and any(missing.hive_id == gpu.hive_id for missing in host.known_gpus)
        and (len(host.inventory.gpus) < (host.expected_gpu_count or 0))
    )
    if is_counted or has_lost_member or any(map(_is_pending, members)):
        return []
    return [
        member for member in members if (skip := member.not_checked.get("ras")) and skip.transient
    ] or members


def _find_correctable_errors(gpu: Gpu, vitals: GpuVitals, host: HostFacts) -> Iterator[Failure]:
    if sum(block.correctable or 0 for block in vitals.ras) > MAX_CORRECTABLE_ERRORS:
        message = f"it has had more than {MAX_CORRECTABLE_ERRORS:,} correctable errors"
        remedy = "Watch `gpuinfo doctor --ras`. If the count keeps rising, plan to replace the GPU."
        yield Failure("warning", (gpu.address,), message, remedy)
    if vitals.bad_pages and vitals.bad_pages.pending:
        remedy = "They are retired once their user frees them. Let running jobs end, or reboot the node."
        yield Failure("warning", (gpu.address,), "bad pages of its memory are waiting to be retired", remedy)
    if _may_misreport_retired_pages(vitals, host):
        message = "it has bad pages, and its driver may be too old to tell whether they are retired"
        remedy = "Upgrade amdgpu. If a page still can't be retired, replace the GPU."
        yield Failure("warning", (gpu.address,), message, remedy)


def _may_misreport_retired_pages(vitals: GpuVitals, host: HostFacts) -> bool:
    """From about 2022 to April 2024, the driver flagged every retired page as failed.

    The fix is "drm/amdgpu: Fix address translation defect". Drivers with ras/event_state have it.
    """
    pages = vitals.bad_pages
    if not (pages and pages.failed and vitals.lacks_event_state) or pages.retired or pages.pending:
        return False
    version = next((driver.version for driver in host.inventory.drivers if driver.name == "amdgpu"), None)
    match = re.match(r"([0-9]{1,9})\.([0-9]{1,9})", version) if version else None
    return match is None or (int(match[1]), int(match[2])) < _PAGE_FLAGS_FIXED_VERSION


def _evaluate_uncorrectable(host: HostFacts) -> CheckResult:
    failures, subjects = evaluate_each_gpu(_find_uncorrectable_errors, "ras", host)
    undecided = {
        gpu.address: READ_PENDING
        for gpu in host.inventory.functions
        if (vitals := host.gpu_vitals.get(gpu.address)) and vitals.has_fatal_event
        if any(map(_is_pending, host.list_hive_vitals(gpu)))
    }
    return CheckResult(
        failures, {address: skip or undecided.get(address or "") for address, skip in subjects.items()}
    )


UNCORRECTABLE = HealthCheck(
    "uncorrectable-errors",
    _evaluate_uncorrectable,
    (ErrorCountCollector,),
    is_debounced=False,
    is_hardware_error=True,
)
CORRECTABLE = make_gpu_check("correctable-errors", _find_correctable_errors, ErrorCountCollector, "ras")
