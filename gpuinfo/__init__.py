"""AMD GPUs as typed records, read from sysfs and the KFD topology with no ROCm installed."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.2.0"

if TYPE_CHECKING:
    from gpuinfo.api.devices import visible_devices as visible_devices
    from gpuinfo.api.health import (
        VitalsMonitor as VitalsMonitor,
        diagnose as diagnose,
        read_vitals as read_vitals,
    )
    from gpuinfo.api.inventory import discover as discover, watch as watch
    from gpuinfo.discovery.visible import VisibleDevice as VisibleDevice
    from gpuinfo.errors import BusUnreadableError as BusUnreadableError, GpuinfoError as GpuinfoError
    from gpuinfo.fleet.compare import (
        FleetFinding as FleetFinding,
        HostFinding as HostFinding,
        Peer as Peer,
        Traits as Traits,
        compare as compare,
    )
    from gpuinfo.health.baseline import Baseline as Baseline
    from gpuinfo.health.diagnosis import Check as Check, Diagnosis as Diagnosis
    from gpuinfo.health.evaluate import judge as judge
    from gpuinfo.health.findings import Finding as Finding
    from gpuinfo.health.registry import FindingCode as FindingCode
    from gpuinfo.health.vitals import GpuVitals as GpuVitals, Vitals as Vitals
    from gpuinfo.kernel.ras import RasBlock as RasBlock
    from gpuinfo.records import (
        ComputeMode as ComputeMode,
        Driver as Driver,
        Firmware as Firmware,
        Gpu as Gpu,
        Inventory as Inventory,
        Link as Link,
        MemoryMode as MemoryMode,
        Nic as Nic,
        Partition as Partition,
        Problem as Problem,
        ProblemCode as ProblemCode,
    )
    from gpuinfo.render.fleet_findings import (
        format_fleet_findings as format_fleet_findings,
        format_names as format_names,
    )
    from gpuinfo.text import format_csv as format_csv, format_table as format_table, printable as printable
else:
    # Each name is imported on first use, which saves `gpuinfo dump` about 15 ms.
    _NAMES_BY_MODULE = {
        "api.devices": "visible_devices",
        "api.health": "VitalsMonitor diagnose read_vitals",
        "api.inventory": "discover watch",
        "discovery.visible": "VisibleDevice",
        "errors": "BusUnreadableError GpuinfoError",
        "fleet.compare": "FleetFinding HostFinding Peer Traits compare",
        "health.baseline": "Baseline",
        "health.diagnosis": "Check Diagnosis",
        "health.findings": "Finding",
        "health.registry": "FindingCode",
        "health.evaluate": "judge",
        "health.vitals": "GpuVitals Vitals",
        "kernel.ras": "RasBlock",
        "records": "ComputeMode Driver Firmware Gpu Inventory Link MemoryMode Nic Partition Problem "
        "ProblemCode",
        "render.fleet_findings": "format_fleet_findings format_names",
        "text": "format_csv format_table printable",
    }
    _MODULES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names.split()}
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
