"""Checks the health of a host's GPUs, once or continuously."""

from collections.abc import Callable, Collection

from gpuinfo.api.opening import StrPath, open_host
from gpuinfo.health import doctor, monitor, one_shot
from gpuinfo.health.diagnosis import Diagnosis
from gpuinfo.health.vitals import Vitals
from gpuinfo.records import Inventory


def diagnose(
    root: StrPath = "/sys",
    *,
    dev_root: StrPath | None = None,
    amdgpu_ids: StrPath | None = None,
    expect_gpus: int | None = None,
    ignore: Collection[str] = (),
) -> Diagnosis:
    """Return a host's diagnosis, as `gpuinfo doctor` does. The first three arguments are those of `discover`.

    Fewer physical GPUs than `expect_gpus` is an error. Findings whose code is in `ignore` are left out.
    A bus that can't be listed is a finding too. A GPU whose read times out is not checked.
    Raises GpuinfoError for an invalid path, or an unknown code in `ignore`.
    """
    return doctor.diagnose(open_host(root, dev_root, amdgpu_ids), expect_gpus=expect_gpus, ignore=ignore)


def read_vitals(root: StrPath, inventory: Inventory) -> Vitals:
    """Return the vitals of `inventory` under the sysfs `root`, for `judge`. Reads time out after 3 s."""
    vitals = one_shot.read_vitals(open_host(root), inventory)
    return vitals.model_copy(update={"environment": vitals.environment.omit_process_restrictions()})


class VitalsMonitor(monitor.Monitor):
    """Polls, under the sysfs `root`, the GPUs that are given to `follow`, until `stop`.

    `on_change` is called whenever they differ: from threads of the monitor's own, one call at a time.
    If it raises, that is logged, and it is called again at the next poll.
    """

    def __init__(self, root: StrPath, on_change: Callable[[Vitals], None]) -> None:
        super().__init__(open_host(root), on_change)
