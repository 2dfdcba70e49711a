"""The last known state of one Node, from its watch and from responses. It has no I/O and no clock."""

from dataclasses import dataclass

from labeller.errors import LabellerError
from labeller.kube.node import Node

# A watch has no first event if the Node is missing or the server is slow. After this, a read tells which.
FIRST_EVENT_TIMEOUT_SECONDS = 1.0
# A watch that doesn't deliver this process's own write in this time is dead, even if its socket is open.
WRITE_EVENT_TIMEOUT_SECONDS = 5.0


@dataclass
class WatchOpened:
    """A watch has begun. Its first event is the Node as the server's cache has it."""


@dataclass
class NodeChanged:
    node: Node


@dataclass
class NodeDeleted:
    """The Node is gone, or a read didn't find it."""


@dataclass
class RequestFailed:
    error: LabellerError


@dataclass
class NodeFetched:
    """The Node, from the response to a read or a write. It may be ahead of the watch."""

    node: Node


NodeEvent = WatchOpened | NodeChanged | NodeDeleted | RequestFailed | NodeFetched


class NodeCache:
    """The cached metadata of the Node `node_name`."""

    def __init__(self, node_name: str) -> None:
        self._node_name = node_name
        self.node: Node | None = None
        # Why `node` may be out of date.
        self.last_error: LabellerError | None = None
        # When the caller is to read the Node, and when to restart the watch.
        self.read_deadline: float | None = None
        self.restart_deadline: float | None = None
        # The last version from this watch, and a version that it has yet to deliver.
        self._watch_version: str | None = None
        self._pending_version: str | None = None

    def apply(self, event: NodeEvent, now: float) -> None:
        """Update the cache and its deadlines with `event`, which arrived at the time `now`."""
        self.read_deadline = None
        match event:
            case WatchOpened():
                self._watch_version, self.read_deadline = None, now + FIRST_EVENT_TIMEOUT_SECONDS
                self._expect_version(None, now)
            case NodeChanged(node):
                self._apply_change(node, now)
            case NodeDeleted():
                self._expect_version(None, now)
                self.node = None
                remedy = "unless it is about to be created, check --node-name"
                self.last_error = LabellerError(f"node {self._node_name} doesn't exist; {remedy}")
            case RequestFailed(error):
                self.last_error = error
            case NodeFetched(node):
                self.node = node
                is_ahead = self._watch_version not in (None, node.version)
                self._expect_version(node.version if is_ahead else None, now)

    def _apply_change(self, node: Node, now: float) -> None:
        is_first, self._watch_version, self.last_error = self._watch_version is None, node.version, None
        if is_first and self.node and node.is_older_than(self.node):
            # Either this server's cache lags, or etcd was restored. A read from storage tells which.
            self.read_deadline = now
            self._expect_version(self.node.version, now)
        elif self._pending_version in (None, node.version):
            self.node = node
            self._expect_version(None, now)

    def _expect_version(self, version: str | None, now: float) -> None:
        self._pending_version = version
        self.restart_deadline = None if version is None else now + WRITE_EVENT_TIMEOUT_SECONDS
