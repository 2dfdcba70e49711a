"""Checks the PCIe links between each GPU and its CPU."""

from collections.abc import Iterator

from gpuinfo.health.checks.base import Failure, HostFacts, make_gpu_check
from gpuinfo.health.collectors.error_counts import ErrorCountCollector
from gpuinfo.health.collectors.status import StatusCollector
from gpuinfo.health.vitals import GpuVitals
from gpuinfo.records import Gpu


def _find_narrow_link(gpu: Gpu, vitals: GpuVitals, _host: HostFacts) -> Iterator[Failure]:
    if (link := vitals.link) and link.width < link.best_width:
        yield Failure(
            "error" if gpu.board_type == "oam" else "warning",
            (gpu.address,),
            f"the PCIe link below {link.port} is x{link.width}; both ends allow x{link.best_width}",
            "Power-cycle the node. If the link stays narrow, reseat the board, and check its riser "
            "and how many lanes its slot is wired for.",
        )


def _find_aer_errors(gpu: Gpu, vitals: GpuVitals, _host: HostFacts) -> Iterator[Failure]:
    if vitals.pcie_errors:
        message = "its PCIe path has had uncorrectable errors since boot"
        remedy = "See `dmesg | grep AER`. If more come, reseat the board or its riser."
        yield Failure("warning", (gpu.address,), message, remedy)


LINK_NARROW = make_gpu_check(
    "link-narrow", _find_narrow_link, StatusCollector, "link", is_hardware_error=True
)
PCIE_ERRORS = make_gpu_check("pcie-errors", _find_aer_errors, ErrorCountCollector, "pcie_errors")
