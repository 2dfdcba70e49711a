"""Checks each GPU's memory for wear and for ECC. None of these findings harms a job by itself."""

from collections.abc import Iterator

from gpuinfo.health.checks.base import Failure, HostFacts, make_gpu_check
from gpuinfo.health.collectors.error_counts import ErrorCountCollector
from gpuinfo.health.vitals import GpuVitals
from gpuinfo.kernel.ras import MEMORY_BLOCK
from gpuinfo.records import Gpu

# The MI250X that is joined to its CPU by XGMI. As on an MI300A, the CPU handles its memory errors.
_CPU_CONNECTED_DEVICE_ID = "7408"


def _find_deferred_errors(gpu: Gpu, vitals: GpuVitals, _host: HostFacts) -> Iterator[Failure]:
    if any(block.deferred for block in vitals.ras if block.block == MEMORY_BLOCK):
        message = "the driver has found bad memory that no job had read, and retires those pages"
        remedy = "Watch `gpuinfo doctor --ras`. If the count keeps rising, plan to replace the GPU."
        yield Failure("warning", (gpu.address,), message, remedy)


def _find_excess_bad_pages(gpu: Gpu, vitals: GpuVitals, _host: HostFacts) -> Iterator[Failure]:
    if (pages := vitals.bad_pages) and pages.limit is not None and pages.total > pages.limit:
        message = f"it has more than {pages.limit:,} bad pages, which is AMD's threshold for this chip"
        yield Failure("warning", (gpu.address,), message, "Ask the vendor to service or replace the GPU.")


def _find_disabled_ecc(gpu: Gpu, vitals: GpuVitals, _host: HostFacts) -> Iterator[Failure]:
    has_own_ecc = (
        gpu.series == "Instinct" and not gpu.integrated and gpu.device_id != _CPU_CONNECTED_DEVICE_ID
    )
    if has_own_ecc and vitals.has_memory_ras is False:
        message = "RAS is off for its memory, so errors there go unreported"
        remedy = "Check amdgpu's parameters ras_enable and ras_mask, and see `dmesg | grep ECC`."
        yield Failure("warning", (gpu.address,), message, remedy)


DEFERRED_ERRORS = make_gpu_check("deferred-errors", _find_deferred_errors, ErrorCountCollector, "ras")
BAD_PAGE_LIMIT = make_gpu_check("bad-page-limit", _find_excess_bad_pages, ErrorCountCollector, "ras")
# A reset turns RAS off, and one that fails leaves it so.
ECC_DISABLED = make_gpu_check("ecc-disabled", _find_disabled_ecc, ErrorCountCollector, "memory_ras")._replace(
    superseded_by="gpu-hung"
)
