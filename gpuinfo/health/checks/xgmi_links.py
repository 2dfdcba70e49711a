"""Checks the state of each GPU's XGMI (Infinity Fabric) links."""

from collections.abc import Iterator

from gpuinfo.health.checks.base import Failure, HostFacts, make_gpu_check
from gpuinfo.health.collectors.hang import HangCollector
from gpuinfo.health.vitals import GpuVitals
from gpuinfo.records import Gpu


def _find_down_links(gpu: Gpu, vitals: GpuVitals, host: HostFacts) -> Iterator[Failure]:
    """A link that is down is no fault by itself: a chip with fewer I/O dies reports some as down."""
    if not (links := vitals.xgmi_links):
        return
    counts = [peer.xgmi_links.up_count for peer in host.list_hive_vitals(gpu) if peer.xgmi_links]
    if links.down_count and host.baseline:
        counts.append(host.baseline.xgmi_links.get(gpu.address, 0))
    if links.up_count < max(counts):
        message = "it has fewer Infinity Fabric links up than it had, or than the other GPUs of its hive"
        remedy = "Power-cycle the node. If the link stays down, reseat the boards at both of its ends."
        yield Failure("warning", (gpu.address,), message, remedy)


XGMI_LINK_DOWN = make_gpu_check("xgmi-link-down", _find_down_links, HangCollector, "xgmi_links")
