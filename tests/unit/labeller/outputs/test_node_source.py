"""When the source reads the Node and restarts its watch. tests/cluster has the same against a real server."""

from types import SimpleNamespace

import pytest

from labeller.kube.errors import ApiError, ApiTimeoutError
from labeller.kube.node import Node
from labeller.kube.node_cache import NodeChanged, WatchOpened
from labeller.labels.plan import CurrentMetadata, Patch
from labeller.monitoring.status import Status
from labeller.outputs.node_metadata import NodeMetadataOutput
from labeller.outputs.node_source import NodeSource


def build_node(version):
    return Node("n", "uid", str(version), CurrentMetadata({"v": str(version)}), [])


class FakeApi:
    """A fake watch and writer, with the events and the response that a test sets."""

    def __init__(self, *events):
        self.now, self.calls, self.response = 0, [], None
        self.source = NodeSource("n", self, self, lambda: self.now)
        self.output = NodeMetadataOutput(self.source, Status(lambda: self.now))
        self.emit_events(*events)

    def emit_events(self, *events):
        self.events = events
        self.source.watch(lambda: self.calls.append("notify"))
        assert self.calls[len(self.calls) - len(events) :] == ["notify"] * len(events)
        self.calls.clear()
        self.source.refresh(self.now)

    def refresh_at(self, now):
        self.now = now
        self.source.refresh(now)
        return self.calls

    def run(self, emit):
        for event in self.events:
            emit(event)

    def restart(self):
        self.calls.append("restart")

    def read(self, name):
        self.calls.append(f"read {name}")
        if isinstance(self.response, Exception):
            raise self.response
        return self.response

    def write(self, node, planner):
        return self.read(node.version), SimpleNamespace(patch=planner(node.current))


def test_source_is_initially_empty():
    source = FakeApi().source
    assert (source.name, source.current, source.uid, source.deadline) == ("node n", None, None, None)


@pytest.mark.parametrize(
    ("response", "current", "last_error"),
    [
        (build_node(5), {"v": "5"}, ""),
        (ApiError(404, "gone"), None, "node n doesn't exist"),
        (ApiError(500, "internal error"), None, "internal error"),
    ],
)
def test_watch_without_events_triggers_one_read(response, current, last_error):
    api = FakeApi(WatchOpened())
    api.response = response
    assert (api.source.deadline, api.refresh_at(0.9)) == (1, [])
    assert api.refresh_at(1) == ["read n"]
    assert api.refresh_at(9) == ["read n"]
    assert (
        api.source.current and api.source.current.labels,
        last_error in str(api.source.last_error or ""),
    ) == (
        current,
        True,
    )


def test_stale_first_event_is_verified_before_the_next():
    api = FakeApi(WatchOpened(), NodeChanged(build_node(9)))
    api.response = build_node(3)
    api.emit_events(WatchOpened(), NodeChanged(build_node(3)), NodeChanged(build_node(4)))
    assert (api.calls, api.source.current.labels, api.source.uid) == (["read n"], {"v": "4"}, "uid")


def test_watch_restarts_once_if_it_misses_a_write():
    api = FakeApi(WatchOpened(), NodeChanged(build_node(9)))
    api.response, api.now = build_node(10), 2
    assert api.output.write(lambda current: current.labels).patch == {"v": "9"}
    assert (api.source.current.labels, api.source.deadline, api.refresh_at(6.9)) == (
        {"v": "10"},
        7,
        ["read 9"],
    )
    api.source.update(build_node(10))
    assert api.refresh_at(7) == ["read 9", "restart"]
    assert api.refresh_at(99) == ["read 9", "restart"]
    assert api.output.find_conflicting_managers(Patch({"v": "1"})).startswith("a controller")


def test_write_timeout_restarts_the_watch():
    api = FakeApi(WatchOpened(), NodeChanged(build_node(9)))
    api.response = ApiTimeoutError(0, "silent")
    with pytest.raises(ApiTimeoutError):
        api.output.write(Patch)
    assert api.calls == ["read 9", "restart"]
