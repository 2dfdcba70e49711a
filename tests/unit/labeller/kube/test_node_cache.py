import pytest

from labeller.errors import LabellerError
from labeller.kube.node import Node
from labeller.kube.node_cache import (
    NodeCache,
    NodeChanged,
    NodeDeleted,
    NodeFetched,
    RequestFailed,
    WatchOpened,
)
from labeller.labels.plan import CurrentMetadata

ERROR = LabellerError("cut")


def build_node(version):
    return Node("n", "u", str(version), CurrentMetadata({}), [])


def apply_events(*events):
    """Return the version, the error, and the read and restart deadlines. Events arrive at 100 s."""
    cache = NodeCache("n")
    for event in events:
        cache.apply(event, 100)
    return (
        cache.node and int(cache.node.version),
        cache.last_error,
        cache.read_deadline,
        cache.restart_deadline,
    )


WATCHING = (WatchOpened(), NodeChanged(build_node(9)))


@pytest.mark.parametrize(
    ("events", "state"),
    [
        pytest.param([], (None, None, None, None), id="new"),
        pytest.param([WatchOpened()], (None, None, 101, None), id="no first event"),
        pytest.param(
            [WatchOpened(), NodeFetched(build_node(9))],
            (9, None, None, None),
            id="read before the first event",
        ),
        pytest.param([*WATCHING, NodeChanged(build_node(10))], (10, None, None, None), id="changes"),
        pytest.param(
            [*WATCHING, RequestFailed(ERROR)], (9, ERROR, None, None), id="a failure keeps the node"
        ),
        pytest.param(
            [*WATCHING, RequestFailed(ERROR), *WATCHING], (9, None, None, None), id="until the next watch"
        ),
        pytest.param(
            [*WATCHING, NodeFetched(build_node(11))], (11, None, None, 105), id="write awaits its event"
        ),
        pytest.param(
            [*WATCHING, NodeFetched(build_node(9))], (9, None, None, None), id="unless the watch has it"
        ),
        pytest.param(
            [*WATCHING, NodeFetched(build_node(11)), NodeChanged(build_node(10))],
            (11, None, None, 105),
            id="stale event",
        ),
        pytest.param(
            [*WATCHING, NodeFetched(build_node(11)), NodeChanged(build_node(11))],
            (11, None, None, None),
            id="awaited event",
        ),
        pytest.param(
            [*WATCHING, NodeFetched(build_node(11)), WatchOpened(), NodeChanged(build_node(12))],
            (12, None, None, None),
            id="new watch",
        ),
        pytest.param(
            [*WATCHING, WatchOpened(), NodeChanged(build_node(8))],
            (9, None, 100, 105),
            id="an older first event",
        ),
        pytest.param(
            [
                *WATCHING,
                WatchOpened(),
                NodeChanged(build_node(7)),
                NodeFetched(build_node(9)),
                NodeChanged(build_node(8)),
            ],
            (9, None, None, 105),
            id="cache lag",
        ),
        pytest.param(
            [*WATCHING, WatchOpened(), NodeChanged(build_node(7)), NodeFetched(build_node(7))],
            (7, None, None, None),
            id="etcd restore",
        ),
    ],
)
def test_events_update_node_error_and_deadlines(events, state):
    assert apply_events(*events) == state


def test_deletion_clears_node_and_deadlines():
    version, last_error, *times = apply_events(*WATCHING, NodeFetched(build_node(11)), NodeDeleted())
    assert (version, times, last_error.transient) == (None, [None, None], False)
    assert str(last_error) == "node n doesn't exist; unless it is about to be created, check --node-name"
    assert apply_events(
        *WATCHING, NodeFetched(build_node(11)), NodeDeleted(), NodeChanged(build_node(3))
    ) == (3, None, None, None)
