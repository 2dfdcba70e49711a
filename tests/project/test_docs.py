"""Checks that the docs match the code."""

import re
import time

import pytest
import yaml

from labeller.cli.command import command
from labeller.labels.definitions import KINDS, KeyFormat
from labeller.monitoring.metrics import Metrics
from labeller.monitoring.status import Status
from tools.manifests import CHART, REPOSITORY
from tools.sample_fleet import EXAMPLES

PAGES = [*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/*.md")]


def read_page(name):
    return (REPOSITORY / "docs" / f"{name}.md").read_text()


def find_in_first_column(text, pattern):
    return {match for cell in re.findall(r"^\| (.*?) \|", text, re.M) for match in re.findall(pattern, cell)}


def test_every_option_is_listed():
    options = {option.opts[0] for option in command.params if not option.hidden}
    assert find_in_first_column(read_page("labeller"), r"`(--[a-z-]+)") == options - {
        f"--{name}" for name in KINDS
    }


def test_every_metric_is_listed():
    names = re.findall(r"# TYPE (\w+)", Metrics(Status(time.time)).render().decode())
    assert find_in_first_column(read_page("labeller"), r"amdgpu_labeller_\w+") == set(names)


def test_every_chart_value_is_listed():
    assert (
        find_in_first_column(read_page("install"), r"`(\w+)`")
        == yaml.safe_load((CHART / "values.yaml").read_text()).keys()
    )


def test_every_key_format_is_documented():
    assert find_in_first_column(read_page("labels"), r".+") >= {key_format.value for key_format in KeyFormat}


def test_every_example_and_page_is_linked():
    assert all(f"(examples/{path.name})" in read_page("scheduling") for path in EXAMPLES.iterdir())
    readme = (REPOSITORY / "README.md").read_text()
    assert all(f"(docs/{path.name})" in readme for path in REPOSITORY.glob("docs/*.md"))


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_link_targets_exist(path):
    for name, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", path.read_text()):
        target = path.parent / name if name else path
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
