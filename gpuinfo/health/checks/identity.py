"""Checks that each GPU has a supported driver and a product name."""

from gpuinfo.catalog.identity import GENERIC_NAME
from gpuinfo.catalog.names import get_built_in_name, get_sole_model_name
from gpuinfo.health.checks.base import CheckResult, Failure, HealthCheck, HostFacts
from gpuinfo.records import Gpu


def _evaluate_drivers(host: HostFacts) -> CheckResult:
    message = "it is held by the radeon driver, so it has no KFD node and can't be offered to pods"
    remedy = (
        "To move it to amdgpu, boot with radeon.si_support=0 radeon.cik_support=0 "
        "amdgpu.si_support=1 amdgpu.cik_support=1."
    )
    addresses = [gpu.address for gpu in host.inventory.gpus if gpu.driver == "radeon"]
    failures = [Failure("warning", (address,), message, remedy) for address in addresses]
    return CheckResult(failures, {gpu.address: None for gpu in host.inventory.functions})


def _evaluate_names(host: HostFacts) -> CheckResult:
    remedy, failures = "Upgrade gpuinfo or libdrm, or give a table that has it with --amdgpu-ids.", []
    for gpu in filter(_is_unnamed, host.inventory.gpus):
        message = f"no table has a name for device {gpu.device_id}, revision {gpu.revision}"
        failures.append(Failure("warning", (gpu.address,), message, remedy))
    return CheckResult(failures, {gpu.address: None for gpu in host.inventory.functions})


def _is_unnamed(gpu: Gpu) -> bool:
    if gpu.product_name != GENERIC_NAME or gpu.product:
        return False
    if gpu.integrated and gpu.gfx_target:
        return False  # many APUs have no other name
    # The record may be from a release whose catalog lacked the name.
    return not (get_built_in_name(gpu.device_id, gpu.revision) or get_sole_model_name(gpu.device_id))


OTHER_DRIVER = HealthCheck("other-driver", _evaluate_drivers)
UNNAMED_GPU = HealthCheck("unnamed-gpu", _evaluate_names)
