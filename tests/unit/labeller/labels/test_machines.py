import pytest

import gpuinfo
from labeller.labels.render import LabelSelection, render_labels
from tools.samples import NAME_TABLE, NAMES, load_expected_labels


@pytest.mark.parametrize("name", NAMES)
def test_sample_machine_gets_its_labels(machine, name):
    inventory = gpuinfo.discover(machine(name).root, amdgpu_ids=NAME_TABLE)
    assert render_labels(inventory, LabelSelection()) == load_expected_labels(name)
