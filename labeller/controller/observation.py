"""The inputs of `compute_desired_state`."""

from typing import NamedTuple

from gpuinfo import Inventory, Problem, ProblemCode, Vitals
from labeller.labels.plan import CurrentMetadata


class HardwareObservation(NamedTuple):
    """The latest readings of the host."""

    # The last inventory for which the PCI bus could be listed, and when the first and the last such came.
    inventory: Inventory | None = None
    first_read_at: float = 0
    last_read_at: float = 0
    # Why the bus can't be listed now, and since when.
    bus_problem: Problem | None = None
    bus_lost_at: float = 0
    vitals: Vitals | None = None

    @property
    def has_been_read(self) -> bool:
        """Whether a scan has ended, even if it failed."""
        return self.inventory is not None or self.bus_problem is not None

    @property
    def bus_problems(self) -> tuple[Problem, ...]:
        """`bus_problem` as a tuple."""
        return (self.bus_problem,) if self.bus_problem else ()

    @property
    def is_checked(self) -> bool:
        """Whether every check has been tried on every GPU that is bound to amdgpu now."""
        if self.vitals is None or not self.vitals.complete:
            return False
        functions = self.inventory.functions if self.inventory else ()
        on_amdgpu = {gpu.address for gpu in functions if gpu.driver == "amdgpu"}
        return on_amdgpu <= {gpu.address for gpu in self.vitals.gpus}

    def with_reading(self, reading: Inventory | Vitals, now: float) -> "HardwareObservation":
        """Return this observation updated with `reading`, which arrived at the time `now`."""
        if isinstance(reading, Vitals):
            return self._replace(vitals=reading)
        for problem in reading.problems:
            if problem.code == ProblemCode.BUS_UNREADABLE:
                return self._replace(
                    bus_problem=problem, bus_lost_at=self.bus_lost_at if self.bus_problem else now
                )
        first_read_at = now if self.inventory is None else self.first_read_at
        return self._replace(
            inventory=reading, first_read_at=first_read_at, last_read_at=now, bus_problem=None
        )


class Observation(NamedTuple):
    """The host, and the Node's labels and annotations: now, and when this process first saw them."""

    hardware: HardwareObservation
    metadata: CurrentMetadata
    initial_metadata: CurrentMetadata
