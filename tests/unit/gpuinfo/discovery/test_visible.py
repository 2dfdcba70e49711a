"""A HIP process's view: `visible_devices` and `gpuinfo devices`."""

import errno
import json
import os

import pytest

from gpuinfo import GpuinfoError
from gpuinfo.api.devices import visible_devices
from gpuinfo.discovery import visible
from gpuinfo.testing import gpu
from gpuinfo.testing.amdgpu import MIB
from gpuinfo.testing.pci import compute_serial
from tests.unit.support import (
    A,
    B,
    add_stale_kfd_node,
    deny_kfd_nodes,
    inject_errno,
    intercept_sysfs,
    make_host,
    make_mi300x,
    make_radeon,
    restrict_to_nspawn,
    run_gpuinfo,
)

EVERY_DEVICE = [(B, 0), (B, 1), (A, 0)]


@pytest.fixture(autouse=True)
def no_masks(monkeypatch):
    for name in ("ROCR", "HIP", "CUDA"):
        monkeypatch.delenv(f"{name}_VISIBLE_DEVICES", raising=False)


@pytest.fixture
def subject(machine):
    """The driver probed B first."""
    return machine(make_host(make_mi300x(B, compute="DPX"), make_radeon(A, vram_used_mib=1536)))


@pytest.fixture
def dev(tmp_path):
    (tmp_path / "dev/dri").mkdir(parents=True)
    for minor in (128, 129, 136):
        (tmp_path / f"dev/dri/renderD{minor}").touch()
    return tmp_path / "dev"


def list_devices(subject, **options):
    devices = visible_devices(subject.root, **options)
    assert [device.index for device in devices] == list(range(len(devices)))
    return [(device.address, device.partition) for device in devices]


def test_devices_are_in_kfd_order(subject):
    assert list_devices(subject) == EVERY_DEVICE


def test_kfds_nodes_are_ordered_as_numbers(machine):
    split = machine(make_host(make_mi300x(B, compute="CPX"), make_mi300x(A, compute="CPX")))
    assert list_devices(split) == [(address, index) for address in (B, A) for index in range(8)]


def test_recorded_host_whose_first_gpu_is_hips_third(reference_machine):
    addresses = [device.address for device in visible_devices(reference_machine("mi210-xgmi"))]
    assert (len(addresses), addresses.index(min(addresses))) == (8, 2)


def test_masks_come_from_the_environment_unless_given(subject, monkeypatch):
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "2,1")
    assert list_devices(subject) == [(A, 0), (B, 1)]
    assert list_devices(subject, env={"HIP_VISIBLE_DEVICES": f"GPU-{compute_serial(A):016x}"}) == [(A, 0)]
    assert list_devices(subject, env={}) == EVERY_DEVICE


def test_pod_counts_from_zero_among_the_nodes_that_it_was_given(subject):
    with deny_kfd_nodes(but=[3, 4]):
        assert list_devices(subject) == [(B, 1), (A, 0)]
        assert list_devices(subject, env={"ROCR_VISIBLE_DEVICES": "1"}) == [(A, 0)]


def test_missing_render_node_is_skipped_before_the_masks_count(subject, dev):
    (dev / "dri/renderD128").unlink()
    assert list_devices(subject, dev_root=dev, env={"ROCR_VISIBLE_DEVICES": "0"}) == [(B, 1)]


def test_inaccessible_render_node_raises_even_if_it_is_masked(subject, dev, monkeypatch):
    # Root may open any file, whatever its mode.
    monkeypatch.setattr(os, "access", lambda path, _mode, **_: not path.endswith("129"))
    with pytest.raises(GpuinfoError, match=r"HIP would fail to start.*renderD129"):
        list_devices(subject, dev_root=dev, env={"ROCR_VISIBLE_DEVICES": "0"})


def test_default_dev_root_must_contain_kfd(subject, dev, monkeypatch):
    monkeypatch.setattr(visible, "DEFAULT_DEV_ROOT", str(dev))
    with pytest.raises(GpuinfoError, match=r"can't open .*/kfd"):
        list_devices(subject, dev_root=dev)
    (dev / "kfd").touch()
    assert list_devices(subject, dev_root=dev) == EVERY_DEVICE


def test_no_device_is_opened(subject, dev, monkeypatch):
    monkeypatch.setattr("gpuinfo.kernel.drm.query_device_info", pytest.fail)
    assert list_devices(subject, dev_root=dev) == EVERY_DEVICE


@pytest.mark.parametrize(
    "description",
    [
        "cpu-only",
        "no-driver",
        "pf-passthrough",
        make_host(make_mi300x(compute="CPX"), kfd=False),
        make_host(make_radeon(nodes=0)),
    ],
)
def test_host_on_which_hip_finds_nothing(machine, description):
    assert list_devices(machine(description)) == []


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (deny_kfd_nodes, "closed for every GPU"),
        (lambda: inject_errno("/nodes$", errno.EACCES, "list_directory"), "closed or not mounted"),
        (lambda: inject_errno("/nodes/3/properties", errno.ENODEV), "being rebuilt"),
        (lambda: inject_errno("/nodes/3/properties", errno.EIO), "can't be read or matched"),
        (lambda: intercept_sysfs(f"{B}/vendor", lambda real: "0x10de\n"), "can't be read or matched"),
        (
            lambda: intercept_sysfs("/3/properties", lambda real: real().replace("drm_r", "r")),
            "can't be read or",
        ),
    ],
)
def test_unknown_device_order_raises(subject, fault, cause):
    with fault(), pytest.raises(GpuinfoError, match=f"can't be known: .*{cause}"):
        list_devices(subject)


def test_unmounted_kfd_raises(subject):
    with pytest.raises(GpuinfoError, match="not mounted"):
        list_devices(restrict_to_nspawn(subject, without=["class/kfd"]))


@pytest.mark.parametrize(
    ("entry", "used"),
    [
        (make_mi300x(), 5 * MIB),
        (make_mi300x(compute="CPX", nodes=1), None),
        (gpu("raphael", A), None),
        (gpu("raphael", A, kfd_mib=512), 5 * MIB),
        (gpu("raphael", A, kfd_mib=0), None),
        (make_radeon(files={"mem_info_vram_used": False}), None),
    ],
    ids=["whole", "split", "APU in system memory", "APU in its carve-out", "APU of unknown size", "no file"],
)
def test_used_memory_is_given_only_where_it_is_the_devices_own(machine, entry, used):
    (device,) = visible_devices(machine(make_host(entry | {"vram_used_mib": 5})).root)
    assert device.vram_used_bytes == used


def test_command_prints_json(subject, monkeypatch):
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "1")
    assert json.loads(run_gpuinfo("devices", "--format", "json", root=subject.root).stdout) == [
        {
            "index": 0,
            "address": B,
            "partition": 1,
            "uuid": f"GPU-{compute_serial(B):016x}",
            "gfx_target": "gfx942",
            "vram_bytes": 98296 * MIB,
            "vram_used_bytes": None,
            "render_node": "/dev/dri/renderD129",
            "card_node": "/dev/dri/card2",
        }
    ]


def test_command_prints_a_table(subject):
    assert run_gpuinfo("devices", root=subject.root).stdout.splitlines()[-1].split() == [
        *("2", A, "0", f"GPU-{compute_serial(A):016x}", "gfx1100", "24", "GiB", "1.5", "GiB"),
        *("/dev/dri/renderD136", "/dev/dri/card9"),
    ]


def test_command_distinguishes_no_device_from_an_error(subject, monkeypatch):
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "")
    assert run_gpuinfo("devices", root=subject.root).stdout == "A HIP process would see no device.\n"
    assert run_gpuinfo("devices", "--format", "json", root=subject.root).stdout == "[]\n"
    with deny_kfd_nodes():
        result = run_gpuinfo("devices", "--format", "json", root=subject.root)
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (1, "", 1)


def test_stale_kfd_node_is_skipped(machine):
    add_stale_kfd_node(subject := machine(make_host(make_radeon(A))))
    assert [device.render_node for device in visible_devices(subject.root)] == ["/dev/dri/renderD128"]
    (subject.root / "class/drm/renderD150").mkdir()
    with pytest.raises(GpuinfoError, match="can't be read or matched"):
        visible_devices(subject.root)


RX580 = {"device": "67df", "revision": "e7", "gc": "", "target": 80003}
W6800 = {"device": "73a3", "revision": "00", "gc": "10.3.0", "target": 100300}


@pytest.mark.parametrize(("mask", "addresses"), [(None, [A, B]), ("1", [B])])
@pytest.mark.parametrize(
    ("device", "target"),
    [("67df", 80003), ("7300", 80003), ("67b0", 70001), ("130f", 70000), ("9874", 80001)],
)
def test_gpu_before_vega_gets_a_warning_even_if_masked(machine, monkeypatch, device, target, mask, addresses):
    legacy_gpu = make_radeon(A, **RX580 | {"device": device, "target": target})
    root = machine(make_host(legacy_gpu, make_radeon(B, **W6800))).root
    if mask:
        monkeypatch.setenv("ROCR_VISIBLE_DEVICES", mask)
    result = run_gpuinfo("devices", "--format", "json", root=root)
    (warning,) = result.stderr.splitlines()
    assert warning.startswith(f"warning: {A} (gfx")
    assert "ROCm 7.2 fails to start" in warning
    assert "later releases skip it" in warning
    assert (result.exit_code, [entry["address"] for entry in json.loads(result.stdout)]) == (0, addresses)
    assert [entry.address for entry in visible_devices(root)] == addresses


@pytest.mark.parametrize(
    "overrides",
    [RX580 | {"nodes": 0}, RX580 | {"driver": "vfio-pci"}, {"device": "687f", "gc": "", "target": 90000}],
    ids=["no KFD node", "passed through", "Vega"],
)
def test_no_warning_unless_rocr_sees_a_gpu_before_vega(machine, overrides):
    root = machine(make_host(make_radeon(A, **overrides), make_radeon(B, **W6800))).root
    result = run_gpuinfo("devices", root=root)
    assert (result.exit_code, result.stderr) == (0, "")


def test_no_warning_for_a_gpu_before_vega_without_its_render_node(machine, dev):
    root = machine(make_host(make_radeon(A, **RX580), make_radeon(B, **W6800))).root
    (dev / "dri/renderD128").unlink()
    result = run_gpuinfo("devices", "--format", "json", "--dev-root", dev, root=root)
    assert ([entry["address"] for entry in json.loads(result.stdout)], result.stderr) == ([B], "")
