"""All that is stored about a Node."""

from typing import Literal

from pydantic import Field

from gpuinfo import Baseline
from labeller.state.expected_count import ExpectedCount
from labeller.state.faults import FaultTable, omit_fault_timers
from labeller.state.gpu_cache import GpuCache
from labeller.state.history import EMPTY_HISTORY, History
from labeller.state.stored_labels import ObservedLabels


class NodeState(GpuCache, ExpectedCount, FaultTable):
    """The JSON of the inventory annotation, in which the fields of three state machines lie side by side."""

    version: Literal[1]
    # The Node's name. A feature file has none.
    node: str | None = None
    # The kernel's id of the boot in which this was written.
    boot_id: str | None = None
    # The NAMESPACE/NAME of the service account of the labeller's pod, if it runs in one.
    pod_account: str | None = Field(default=None, pattern=r"^[a-z0-9-]{1,63}/[a-z0-9.-]{1,253}$")
    # True if the labeller maintains the Node condition.
    keeps_condition: bool = False
    baseline: Baseline = Baseline()
    # It has an annotation of its own.
    history: History = Field(default=EMPTY_HISTORY, exclude=True)
    # After a rollback, a history that this release can't read. It stays until there is another to store.
    newer_history: str = Field(default="", exclude=True)
    # Only from a labeller that writes no labels.
    observed: ObservedLabels | None = None
    # True if details were dropped to fit the size limit.
    abridged: bool = False

    @property
    def has_had_gpus(self) -> bool:
        """False for a Node that gets no annotation and no health labels."""
        return bool(self.gpus or self.expected_count)

    def omit_timers(self) -> "NodeState":
        """Return this state without the times at which a GPU or a finding last changed."""
        gpus = (
            gpu.copy_with(state="settled" if gpu.state == "held" else gpu.state, unsettled_since=None)
            for gpu in self.gpus
        )
        return self.copy_with(gpus=tuple(gpus), **dict(omit_fault_timers(self)))


EMPTY_STATE = NodeState(version=1)
