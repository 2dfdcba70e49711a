"""The project's sample machines, which are described in tests/fixtures/sysfs/."""

from pathlib import Path

import tomli

from gpuinfo import testing
from gpuinfo.testing import gpu

FIXTURES = Path(__file__).parents[1] / "tests" / "fixtures"
NAME_TABLE = FIXTURES / "amdgpu.ids"
# Archives of the real driver's sysfs, from `make driver-fixtures`.
RECORDINGS = FIXTURES / "sysfs" / "recorded"
NAMES = sorted(path.stem for path in (FIXTURES / "sysfs").glob("*.toml"))


def load_description(name):
    """Return the description of sample `name`, with one entry for each GPU."""
    description = tomli.loads((FIXTURES / "sysfs" / f"{name}.toml").read_text())
    description["gpu"] = [
        gpu(address=address, **entry) for entry in description.get("gpu", ()) for address in entry.pop("at")
    ]
    return description


def parse_labels(text):
    return dict(line.split("=", 1) for line in text.splitlines())


def load_expected_labels(name):
    return parse_labels((FIXTURES / "sysfs" / f"{name}.labels").read_text())


class Machine(testing.Machine):
    """A Machine whose `description` may also be the name of a sample."""

    def __init__(self, root, description):
        super().__init__(root, load_description(description) if isinstance(description, str) else description)

    def load_sample(self, name):
        self.description = load_description(name) | {"generation": self.description["generation"]}
        self.sync()
