"""Shared test helpers: machine descriptions, command runners and sysfs fault injection."""

import errno
import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from unittest import mock

from click.testing import CliRunner

import gpuinfo
from gpuinfo.cli import main as cli
from gpuinfo.kernel.sysfs import DirectorySysfs
from gpuinfo.testing.kfd import CPU_NODES
from labeller.labels.definitions import PREFIX
from labeller.labels.render import LabelSelection, render_labels
from tools.manifests import REPOSITORY
from tools.samples import NAME_TABLE, gpu

GPUINFO = [sys.executable, "-c", "from gpuinfo.cli.main import main; main()"]
A, B, C = "0000:05:00.0", "0000:27:00.0", "0000:47:00.0"

# Overrides that turn an MI300X into an MI300A, or into a virtual function as its guest sees it.
MI300A = {"device": "74a0", "xccs": 6, "cus": 228, "vram_mib": 0, "kfd_mib": 64512}
MI300A |= {"board_name": "", "board_info": ""}
GUEST = {"device": "74b5", "board_name": "", "guest": True}


def make_host(*gpus, **settings):
    return {"module": {"amdgpu": {}}, "gpu": list(gpus)} | settings


def make_mi300x(address=A, **overrides):
    return gpu("mi300x", address, **overrides)


def make_radeon(address=A, **overrides):
    return gpu("rx7900xtx", address, **overrides)


def read_inventory(machine, **options):
    return gpuinfo.discover(machine.root, **{"amdgpu_ids": NAME_TABLE} | options)


def read_labels(machine, **selection):
    return render_labels(read_inventory(machine), LabelSelection(**selection))


def read_short_labels(machine, **selection):
    """Return the labels under amd.com/gpu., without the prefix."""
    labels = read_labels(machine, **selection)
    return {key.removeprefix(PREFIX): value for key, value in labels.items() if key.startswith(PREFIX)}


def get_problem_codes(inventory):
    return [problem.code.value for problem in inventory.problems]


def get_partition_counts(inventory):
    return [len(entry.partitions) for entry in inventory.gpus]


def run_gpuinfo(*arguments, root=None):
    """Run the gpuinfo command in this process, and return click's result."""
    root_options = ["--sysfs-root", root] if root else []
    return CliRunner().invoke(
        cli.gpuinfo, list(map(str, [*arguments, *root_options])), catch_exceptions=False
    )


def run_python(code, *arguments, under=()):
    """Run `code` in a subprocess, prefixed by the command `under`, and return its standard output."""
    command = [*under, sys.executable, "-c", code, *map(str, arguments)]
    result = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True, timeout=60)
    assert result.returncode == 0, result.stderr
    return result.stdout


def restrict_to_nspawn(machine, *, without=()):
    """Hide the directories that a systemd-nspawn machine lacks, and those in `without`."""
    for name in ("bus", "kernel", *without):
        (machine.root / name).rename(machine.root.parent / f"hidden-{name.replace('/', '-')}")
    return machine


@contextmanager
def intercept_sysfs(pattern, handler, call="read"):
    """Replace the Sysfs method `call` with `handler(real)` for paths that match `pattern`.

    `real()` makes the original call.
    """
    original = getattr(DirectorySysfs, call)

    def intercept(directory, path):
        return (
            handler(lambda: original(directory, path))
            if re.search(pattern, path)
            else original(directory, path)
        )

    with mock.patch.object(DirectorySysfs, call, intercept):
        yield


def inject_errno(pattern, number, call="read"):
    """Fail matching calls with the errno `number`. File modes can't do that, since root ignores them."""

    def fail(_original):
        raise OSError(number, os.strerror(number))

    return intercept_sysfs(pattern, fail, call)


def deny_kfd_nodes(*, but=(), cpu_nodes=CPU_NODES):
    """Deny KFD's GPU nodes, as in a pod whose device cgroup allows only the nodes in `but`."""
    allowed_pattern = "|".join(map(str, [*range(cpu_nodes), *but]))
    return inject_errno(rf"/nodes/(?!({allowed_pattern})/)", errno.EPERM)


def add_stale_kfd_node(machine):
    """Add the node of an earlier driver binding, which remains while a process holds the old device."""
    last = max(int(directory.name) for directory in machine.kfd_node(0).parent.iterdir())
    shutil.copytree(machine.kfd_node(last), machine.kfd_node(last + 1))
    properties = machine.kfd_node(last) / "properties"
    properties.write_text(re.sub(r"drm_render_minor \d+", "drm_render_minor 150", properties.read_text()))
