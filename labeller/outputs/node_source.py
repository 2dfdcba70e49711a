"""Caches a Node's metadata, from its watch and from the responses to requests."""

from collections import deque
from collections.abc import Callable
from http import HTTPStatus

from labeller.errors import LabellerError
from labeller.kube.errors import ApiError
from labeller.kube.node import Node
from labeller.kube.node_cache import NodeCache, NodeDeleted, NodeEvent, NodeFetched, RequestFailed
from labeller.kube.watch import NodeWatch
from labeller.kube.writer import NodeWriter
from labeller.outputs.base import MetadataSource
from labeller.retry import find_earliest


class NodeSource(MetadataSource):
    """Without `watch`, only `update` feeds the cache."""

    node: Node | None = None

    def __init__(
        self, node_name: str, watch: NodeWatch | None, writer: NodeWriter, clock: Callable[[], float]
    ) -> None:
        self.name, self.node_name, self.writer = f"node {node_name}", node_name, writer
        self._watch, self._clock = watch, clock
        self._cache = NodeCache(node_name)
        self._events: deque[NodeEvent] = deque()

    def watch(self, notify: Callable[[], None]) -> None:
        def emit(event: NodeEvent) -> None:
            self._events.append(event)
            notify()

        if self._watch:
            self._watch.run(emit)

    def refresh(self, now: float) -> None:
        while self._events:
            self._apply(self._events.popleft(), now)
            self._read_if_due(now)
        self._read_if_due(now)
        if self._cache.restart_deadline is not None and now >= self._cache.restart_deadline:
            self._cache.restart_deadline, self.deadline = None, self._cache.read_deadline
            self.restart_watch()

    def get_pod_account(self) -> str | None:
        return self.writer.get_pod_account()

    def restart_watch(self) -> None:
        """Close the watch's connection, so that it opens a new one."""
        if self._watch:
            self._watch.restart()

    def update(self, node: Node) -> None:
        """Cache `node`, which a request returned."""
        if self.node is None or node.version != self.node.version:
            self._apply(NodeFetched(node), self._clock())

    def _apply(self, event: NodeEvent, now: float) -> None:
        cache = self._cache
        cache.apply(event, now)
        self.node, self.last_error = cache.node, cache.last_error
        self.current, self.uid = (self.node.current, self.node.uid) if self.node else (None, None)
        self.deadline = find_earliest(cache.read_deadline, cache.restart_deadline)

    def _read_if_due(self, now: float) -> None:
        if self._cache.read_deadline is None or now < self._cache.read_deadline:
            return
        try:
            self._apply(NodeFetched(self.writer.read(self.node_name)), self._clock())
        except LabellerError as error:
            is_missing = isinstance(error, ApiError) and error.status == HTTPStatus.NOT_FOUND
            self._apply(NodeDeleted() if is_missing else RequestFailed(error), self._clock())
