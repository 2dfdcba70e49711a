"""When the condition is written. tests/cluster covers its content against a real server."""

import time
from unittest.mock import Mock

import pytest

from labeller.kube.node import Node
from labeller.labels.plan import CurrentMetadata
from labeller.outputs.condition import ConditionOutput
from labeller.outputs.node_source import NodeSource
from tests.unit.labeller.controller.simulation import Simulation
from tests.unit.labeller.records import UNREADABLE_BUS, build_host


@pytest.mark.parametrize(
    ("reading", "expected_statuses"),
    [(build_host("a"), ["True"]), (build_host(), []), (build_host("", "a"), []), (UNREADABLE_BUS, [])],
)
def test_condition_is_written_only_with_a_health_status(reading, expected_statuses):
    api, source = Mock(), NodeSource("n", None, Mock(), time.time)
    api.patch_status.return_value = {"metadata": {"name": "n", "uid": "uid", "resourceVersion": "2"}}
    source.update(Node("n", "uid", "1", CurrentMetadata({}), []))
    Simulation(reading, extra_outputs=[ConditionOutput(api, source, enabled=True)])
    bodies = [call.args[1] for call in api.patch_status.call_args_list]
    assert [body["status"]["conditions"][0]["status"] for body in bodies if body] == expected_statuses
