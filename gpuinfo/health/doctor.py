"""Reads a host once, and evaluates the checks."""

from collections.abc import Collection
from dataclasses import replace

from gpuinfo.discovery.host import Host
from gpuinfo.discovery.retry import iterate_attempts
from gpuinfo.discovery.scan import UNSTABLE_TOPOLOGY_PROBLEM, is_current, read_host
from gpuinfo.errors import BusUnreadableError
from gpuinfo.health.diagnosis import Diagnosis
from gpuinfo.health.evaluate import judge
from gpuinfo.health.one_shot import read_vitals
from gpuinfo.health.vitals import Vitals
from gpuinfo.records import Inventory, Problem, ProblemCode


def diagnose(host: Host, *, expect_gpus: int | None = None, ignore: Collection[str] = ()) -> Diagnosis:
    """Return the diagnosis of `host`. `expect_gpus` and `ignore` are passed to `judge`."""
    try:
        inventory, vitals = _read_consistently(replace(host, may_wake=False))
    except BusUnreadableError as error:
        inventory = Inventory(problems=(Problem(code=ProblemCode.BUS_UNREADABLE, message=str(error)),))
        vitals = read_vitals(host, inventory)
    return judge(inventory, vitals, expect_gpus=expect_gpus, ignore=ignore)


def _read_consistently(host: Host) -> tuple[Inventory, Vitals]:
    """Read again if the driver or a GPU was added or removed between the inventory and the vitals."""
    for _ in iterate_attempts():
        scan = read_host(host)
        vitals = read_vitals(host, scan.inventory)
        if is_current(host, scan):
            return scan.inventory, vitals
    problems = tuple(dict.fromkeys([*scan.inventory.problems, UNSTABLE_TOPOLOGY_PROBLEM]))
    return (
        scan.inventory.model_copy(update={"problems": problems}),
        vitals.model_copy(update={"environment": vitals.environment.omit_process_restrictions()}),
    )
