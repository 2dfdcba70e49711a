"""Writes labels and annotations to a Node."""

from labeller.kube.errors import ApiTimeoutError
from labeller.labels.plan import Patch, Planner, WriteResult
from labeller.outputs.metadata import MetadataOutput
from labeller.outputs.node_source import NodeSource
from labeller.outputs.observer import Observer


class NodeMetadataOutput(MetadataOutput[NodeSource]):
    """After a conflict, the writer reads the Node and plans again."""

    def write(self, planner: Planner) -> WriteResult:
        assert self._source.node is not None
        try:
            node, result = self._source.writer.write(self._source.node, planner)
        except ApiTimeoutError:
            self._source.restart_watch()  # it uses the same network path
            raise
        self._source.update(node)
        return result

    def find_conflicting_managers(self, patch: Patch) -> str:
        assert self._source.node is not None
        return self._source.node.find_conflicting_managers(patch.labels)


class NodeObserverOutput(Observer[NodeSource], NodeMetadataOutput):
    """Writes only the annotations of a Node."""
