"""The interfaces that the loop uses. All methods but `MetadataSource.watch` run on the loop's thread."""

from collections.abc import Callable
from typing import NamedTuple

from labeller.errors import LabellerError
from labeller.labels.plan import CurrentMetadata
from labeller.state.desired import DesiredState

DesiredStateGetter = Callable[[CurrentMetadata], DesiredState]


class OutOfSync(NamedTuple):
    """Why an output differs from the desired state without an error, and when to reconcile it again."""

    reason: str
    deadline: float | None = None


class Output:
    """Publishes the desired state. After a LabellerError, the loop retries it with its own backoff."""

    def start(self, get_desired: DesiredStateGetter) -> None:
        """Prepare for a new or recreated Node. `get_desired` recomputes the state for newer metadata."""

    def reconcile(self, desired: DesiredState) -> OutOfSync | None:
        """Publish `desired`, and return None if the output is then in sync. Raises LabellerError."""

    def is_in_sync(self) -> bool:
        """Return whether `reconcile` is known to have nothing to write, which ends the loop's backoff."""
        return False

    def prune(self) -> None:
        """Remove whatever the output has stored. Raises LabellerError."""


class MetadataSource:
    """Caches the labels and annotations of a Node or a feature file."""

    name: str
    # None if it isn't known to exist.
    current: CurrentMetadata | None = None
    # Changes when the Node is recreated.
    uid: str | None = None
    # Why `current` may be stale.
    last_error: LabellerError | None = None
    # When `refresh` is next due, unless `watch` requests it sooner.
    deadline: float | None = None

    def watch(self, notify: Callable[[], None]) -> None:
        """Call `notify` whenever `refresh` has an event to apply. Runs in its own thread."""

    def get_pod_account(self) -> str | None:
        """Return the NAMESPACE/NAME of this pod's service account, if the metadata is read with its token."""

    def refresh(self, now: float) -> None:
        """Update the attributes at the time `now`."""
