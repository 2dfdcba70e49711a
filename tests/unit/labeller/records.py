"""Inventories built directly from records, for controller tests. Each letter is a GPU's address."""

from gpuinfo import Driver, Firmware, Gpu, Inventory, Partition, Problem, ProblemCode
from labeller.state.faults import Fault
from labeller.state.gpu_cache import build_gpu_cache
from labeller.state.node_state import NodeState
from labeller.state.stored_labels import ObservedLabels

MIB = 1 << 20
UNREADABLE_BUS = Inventory(
    problems=(Problem(code=ProblemCode.BUS_UNREADABLE, message="no bus", passing=True),)
)


def build_unbound_gpu(address, **fields):
    """An MI300X as it reads with no driver."""
    known = {"device_id": "74a1", "product": "MI300X", "gfx_target": "gfx942", "integrated": False}
    return Gpu(address=address, **known | fields)


def build_bound_gpu(address, parts=1, feature=49, version=177, **fields):
    known = {
        "driver": "amdgpu",
        "serial_number": f"SN-{address}",
        "unique_id": f"id-{address}",
        "compute_partition": "CPX" if parts == 8 else "SPX",
        "memory_partition": "NPS1",
        "firmware": [Firmware(block="MEC", version=version, feature=feature)],
        "partitions": [Partition(index=n, vram_bytes=196608 * MIB // parts) for n in range(parts)],
    }
    return build_unbound_gpu(address, **known | fields)


def build_integrated_gpu(address):
    return build_bound_gpu(address, device_id="164e", product=None, gfx_target="gfx1036", integrated=True)


def build_problem(code, gpu=None, passing=True):
    return Problem(code=code, message=f"it is {code}", gpu=gpu, passing=passing)


def build_inventory(*gpus, problems=(), version="6.1"):
    """Each letter is a bound GPU. A GPU with no driver gets its problem."""
    gpus = [
        gpu for entry in gpus for gpu in (map(build_bound_gpu, entry) if isinstance(entry, str) else [entry])
    ]
    unbound = [build_problem("no-driver", gpu.address) for gpu in gpus if gpu.driver is None]
    drivers = [Driver(name="amdgpu", version=version)] * (len(unbound) < len(gpus))
    return Inventory(gpus=gpus, problems=[*unbound, *problems], drivers=drivers)


def build_host(ready="", unbound="", **options):
    return build_inventory(
        *(build_bound_gpu(address, **options) for address in ready), *map(build_unbound_gpu, unbound)
    )


def build_state(gpus=(), drivers=(), inherited=None, observed=None, **fields):
    """`gpus` are CachedGpu, and `inherited` and `observed` are in their unpacked form."""
    cache = build_gpu_cache(gpus, tuple(drivers), inherited or {})
    return NodeState(
        version=1, **dict(cache), observed=observed and ObservedLabels.from_desired(observed), **fields
    )


def build_fault(code, severity, gpus=(), message="", remedy="", since=None, gone_since=None):
    return Fault(
        code=code,
        severity=severity,
        gpus=gpus,
        message=message,
        remedy=remedy,
        since=since,
        gone_since=gone_since,
    )
