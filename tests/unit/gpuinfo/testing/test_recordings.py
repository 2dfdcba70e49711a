"""The real driver's sysfs, as `make driver-fixtures` recorded it, and `gpuinfo.testing` against that."""

import re
import tarfile
from collections import defaultdict

import pytest

import gpuinfo
from gpuinfo.testing import Machine
from labeller.labels.render import LabelSelection, render_labels
from tools.samples import RECORDINGS
from tools.sysfs_trace import trace_accesses

MI300X = {
    "product": "MI300X",
    "arch": "gfx942",
    "product-name": "AMD_Instinct_MI300X_OAM",
    "physical-count": "8",
}
SPX = {
    "compute-memory-partition": "spx_nps1",
    "count": "8",
    "vram": "192G",
    "cu-count": "304",
    "memory": "196592",
}
CPX = {"compute-memory-partition": "cpx_nps1", "count": "64", "vram": "24G", "cu-count": "38"}
MI355X = {"product": "MI355X", "arch": "gfx950", "count": "2", "vram": "288G", "cu-count": "256"}
EXPECTED_LABELS = {
    "mi300x-spx-stable": MI300X | SPX,
    "mi300x-spx-backports": MI300X | SPX,
    "mi300x-cpx-stable": MI300X | CPX,
    "mi300x-cpx-backports": MI300X | CPX,
    "mi355x-spx-backports": MI355X,
}
# The board vendor sets the content of these files.
FREE_TEXT_FILES = ("product_name", "product_number", "manufacturer", "serial_number", "vbios_version")


@pytest.mark.parametrize("name", EXPECTED_LABELS)
def test_recorded_host_is_healthy_and_labelled(name):
    inventory = gpuinfo.discover(RECORDINGS / f"{name}.tar.gz", links=True)
    labels = render_labels(inventory, LabelSelection())
    expected = EXPECTED_LABELS[name] | {"xgmi": "true"}
    assert {kind: labels.get(f"amd.com/gpu.{kind}") for kind in expected} == expected
    diagnosis = gpuinfo.diagnose(RECORDINGS / f"{name}.tar.gz")
    assert (inventory.problems, diagnosis.findings) == ((), ())
    # The gpu_metrics of Linux 6.12 has no link status.
    skipped = {"gpu-missing", "recurring-fault", "rdma-port-down", *["xgmi-link-down"] * ("stable" in name)}
    assert {check.code for check in diagnosis.checks if not check.ran} == skipped


def generalize_path(path, gpu_addresses):
    """Return `path` without the addresses and numbers that differ between hosts."""
    for address in gpu_addresses:
        path = path.replace(address, "GPU")
    path = re.sub(r"^devices/pci[^/]+(/[0-9a-f:.]{12})*", "devices/BRIDGE", path)
    return re.sub(r"[0-9a-f]{4}:[0-9a-f:.]{7}|(?<=/)\d+(?=/|$)|(?<=renderD)\d+|(?<=card)\d+", "N", path)


def describe_format(path):
    """Return the distinct formats of the file's lines, in which each number and word is its class."""
    text = path.read_text()
    if path.name in FREE_TEXT_FILES:
        return {re.sub(r".+", "TEXT", text)}
    if path.name != "properties":  # there, the keys are part of the format
        text = re.sub(r"^[0-9a-f]{16}$", "%016x", text, flags=re.MULTILINE)
        text = re.sub(r"^0x([0-9a-f]+)$", lambda match: f"%#{len(match[1])}", text, flags=re.MULTILINE)
        text = re.sub(r"0x[0-9a-f]+", "%x", text)
        text = re.sub(r"(?<![%\w])[A-Za-z]\w*", "%s", text)
    return set(re.sub(r"(?<![%#\w])-?\d+", "%d", text).splitlines(keepends=True))


def describe_layout(root):
    """Return, for each path that gpuinfo accesses, the set of what it is on that host."""
    gpu_addresses = [gpu.address for gpu in gpuinfo.discover(root).gpus]
    layout = defaultdict(set)
    for method, relative_path in trace_accesses(root):
        path = root / relative_path
        if method in ("read", "read_all", "read_link") and path.is_file():
            layout[generalize_path(relative_path, gpu_addresses)].update(describe_format(path))
        for entry in [path, *path.parents][: relative_path.count("/") + 1]:
            kind = "link" if entry.is_symlink() else "directory" if entry.is_dir() else entry.exists()
            layout[generalize_path(str(entry.relative_to(root)), gpu_addresses)].add(kind)
    return layout


@pytest.mark.parametrize(("kernel", "mode"), [("stable", "spx"), ("backports", "spx"), ("backports", "cpx")])
def test_built_mi300x_has_the_layout_of_the_real_driver(tmp_path, kernel, mode):
    with tarfile.open(RECORDINGS / f"mi300x-{mode}-{kernel}.tar.gz") as archive:
        archive.extractall(tmp_path / "recorded", filter="data")
    # As in the guest: no switch on the board, no IOMMU, and one CPU in each NUMA node.
    files = {"iommu_group": False, "local_cpulist": "0\n"}
    if kernel == "stable":
        files |= {"available_memory_partition": False, "mem_info_vram_vendor": False}
    machine = Machine.of(tmp_path / "built/sys", "mi300x", 8, compute=mode.upper(), files=files)
    for gpu in machine.gpus:
        gpu["behind"] = ["0000:00:01.1"]
    machine.description["links"] = True
    machine.sync()
    recorded, built = describe_layout(tmp_path / "recorded/sys"), describe_layout(machine.root)
    differences = {path: recorded[path] ^ built[path] for path in {*recorded, *built}}
    expected = (
        {"class/kfd/kfd/topology/nodes/N/properties": {"capability2 %d\n"}} if kernel == "stable" else {}
    )
    assert {path: difference for path, difference in differences.items() if difference} == expected
