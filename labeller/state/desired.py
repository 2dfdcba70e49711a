"""What the controller computes, and each output acts on."""

from typing import NamedTuple

from gpuinfo import Inventory, Problem
from labeller.labels.plan import DesiredLabels
from labeller.state.node_state import NodeState


class DesiredState(NamedTuple):
    """What a Node should have, at one time."""

    labels: DesiredLabels
    state: NodeState
    # The reading, without what the options leave out. None if the PCI bus hasn't been listed since the start.
    inventory: Inventory | None
    # The transient problems for which earlier labels are kept.
    held_for: tuple[Problem, ...]
    # When to compute it again, even if no input has changed.
    deadline: float | None
    # The first health status is waiting for checks that are still running.
    awaits_checks: bool = False
    # No label may be written, since a GPU is in its grace period and `Config.defer_during_grace` is set.
    is_deferred: bool = False
    # There is no health status, since an error is waiting for the fault delay.
    is_withheld: bool = False
    # Why the acknowledgement is ignored.
    input_error: str | None = None
    omits_timers: bool = False

    @property
    def stored_state(self) -> NodeState:
        """The state to write to the annotations."""
        return self.state.omit_timers() if self.omits_timers else self.state
