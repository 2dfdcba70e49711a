import itertools
import os
import tarfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tools.cluster import Cluster
from tools.control_plane import ControlPlane
from tools.samples import Machine

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# Users run the commands with buffered output, which has different failure modes.
os.environ.pop("PYTHONUNBUFFERED", None)

REFERENCE_MACHINES = Path(
    os.environ.get("REFERENCE_MACHINES") or Path(__file__).parents[2] / "shared/machines"
)


@pytest.fixture
def machine(tmp_path):
    """A factory that builds a machine from a sample name or a description."""
    numbers = itertools.count()
    return lambda description: Machine(tmp_path / f"machine{next(numbers)}" / "sys", description)


@pytest.fixture(scope="session")
def reference_directory():
    """Recorded machines with the Go labeller's labels, which are kept outside this repository."""
    if not REFERENCE_MACHINES.is_dir():
        pytest.skip("the reference machines are not available")
    return REFERENCE_MACHINES


@pytest.fixture(scope="session")
def reference_machine(reference_directory, tmp_path_factory):
    """A function that unpacks a reference machine once, and returns its shared, read-only sysfs root."""
    directory = tmp_path_factory.mktemp("reference")

    def unpack(name):
        if not (directory / name).exists():
            with tarfile.open(reference_directory / f"{name}.tar.gz") as archive:
                archive.extractall(directory / name, filter="data")
        return directory / name / "sys"

    return unpack


@pytest.fixture(scope="session")
def cluster():
    """A real API server with the shipped manifests applied."""
    with ControlPlane() as plane:
        cluster = Cluster(plane)
        cluster.install()
        yield cluster


@pytest.fixture
def isolated_cluster():
    """An empty cluster, for a test that stops the server or depends on the complete list of Nodes."""
    with ControlPlane() as plane:
        yield Cluster(plane)
