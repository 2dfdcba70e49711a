"""`gpuinfo doctor`: each finding, with its remedy."""

import errno
import json
import shutil

import pytest

from gpuinfo.api.health import diagnose
from tests.unit.support import (
    A,
    B,
    C,
    deny_kfd_nodes,
    inject_errno,
    make_host,
    make_mi300x,
    make_radeon,
    restrict_to_nspawn,
    run_gpuinfo,
)


def run_doctor(subject, *options):
    """The exit status, and what comes before the list of checks."""
    result = run_gpuinfo("doctor", *options, root=subject.root)
    return result.exit_code, result.stdout.partition("\nChecked: ")[0]


def write_host_file(subject, path, text):
    """Beside sys/, as the file is on a host."""
    (subject.root.parent / path).parent.mkdir(parents=True, exist_ok=True)
    (subject.root.parent / path).write_text(text)
    return subject


@pytest.mark.parametrize(
    ("name", "summary"),
    [
        ("mi300x", "8 AMD GPUs, nothing wrong.\n"),
        ("desktop", "2 AMD GPUs, nothing wrong.\n"),
        ("vf-passthrough", "1 AMD GPU, nothing wrong.\n"),
        ("cpu-only", "No AMD GPU found.\n"),
    ],
)
def test_healthy_host(machine, name, summary):
    assert run_doctor(machine(name)) == (0, summary)


def test_missing_driver_is_one_finding_for_all_gpus(machine):
    status, text = run_doctor(
        write_host_file(machine("no-driver"), "etc/modprobe.d/a.conf", "# blacklist amdgpu\n")
    )
    assert status == 1
    assert text.startswith(f"error: {A}, {B}: no driver is bound to it [no-driver]\n  amdgpu isn't loaded.")


@pytest.mark.parametrize(
    ("path", "content", "source"),
    [
        ("etc/modprobe.d/gpu.conf", "blacklist nouveau\nblacklist amdgpu\n", "/etc/modprobe.d/gpu.conf"),
        ("usr/lib/modprobe.d/x.conf", "install amdgpu /bin/false", "/usr/lib/modprobe.d/x.conf"),
        ("proc/cmdline", "ro modprobe.blacklist=radeon,amdgpu quiet\n", "the kernel command line"),
        ("proc/cmdline", "ro nomodeset\n", "the kernel command line (nomodeset)"),
    ],
)
def test_blacklisted_driver(machine, path, content, source):
    assert (
        f"amdgpu is blacklisted in {source}"
        in run_doctor(write_host_file(machine("no-driver"), path, content))[1]
    )


def test_driver_that_did_not_take_the_gpu_also_in_a_snapshot(machine, tmp_path):
    built_in = machine(make_host(make_radeon(driver="")))
    (built_in.root / "module/amdgpu/initstate").unlink()
    assert "amdgpu is loaded but didn't take it" in run_doctor(built_in)[1]
    run_gpuinfo("snapshot", tmp_path / "snapshot", root=built_in.root)
    assert run_gpuinfo("doctor", root=tmp_path / "snapshot").stdout.startswith(run_doctor(built_in)[1])


def test_kfd_permission_denied(machine):
    subject = machine("radeon")
    with deny_kfd_nodes():
        status, text = run_doctor(subject)
    assert (status, text.startswith("warning: 1 of KFD's"), "device cgroup" in text) == (0, True, True)


@pytest.mark.parametrize("mount", ["module/amdgpu", "class/kfd", "class/drm"])
def test_missing_nspawn_mount_is_named(machine, mount):
    assert run_doctor(restrict_to_nspawn(machine("radeon"), without=[mount])) == (
        1,
        "error: this view of /sys lacks mounts [missing-mounts]\n"
        f"  In a systemd-nspawn machine, add --bind-ro=/sys/{mount}\n",
    )


def test_nspawn_machine_is_unhealthy_only_without_the_devices_mount(machine):
    status, text = run_doctor(restrict_to_nspawn(machine("radeon"), without=["devices", "class/drm"]))
    assert (status, "--bind-ro=/sys/devices" in text) == (1, True)
    assert run_doctor(restrict_to_nspawn(machine("radeon"))) == (0, "1 AMD GPU, nothing wrong.\n")


def test_partition_lost_to_the_minor_limit(machine):
    status, text = run_doctor(machine("mi300x-cpx"))
    assert status == 0
    assert text.startswith("warning: 0000:e5:00.0: it has 7 KFD nodes where its mode has 8")
    assert "6.12 or later" in text


def test_reset_is_an_error_whose_remedy_is_to_wait(machine):
    subject = machine("radeon")
    with inject_errno("unique_id", errno.EPERM):
        status, text = run_doctor(subject)
    assert (status, "Wait for the reset" in text) == (1, True)


def test_ras_shows_each_blocks_state_and_counts(machine):
    errors = {"umc": {"ue": 2, "ce": 30, "de": 1}, "gfx": {"ce": 4}}
    files = {"ras/features": "feature mask: 0x3\n", "ras/sdma_err_count": False, "ras/mmhub_err_count": False}
    files["ras/xgmi_wafl_err_count"] = False
    subject = machine(make_host(make_mi300x(A, errors=errors, files=files), make_radeon(B)))
    status, text = run_doctor(subject, "--ras")
    assert [line.split() for line in text.splitlines()[1:]][:4] == [
        [A, "umc", "enabled", "2", "30", "1"],
        [A, "sdma", "enabled", "-", "-", "-"],
        [A, "gfx", "disabled", "0", "4", "-"],
        [B, "-", "no", "RAS", "-", "-", "-"],
    ]
    finding = f"error: {A}: it has had uncorrectable or deferred errors in umc [uncorrectable-errors]\n"
    assert (status, finding in text) == (1, True)
    assert run_doctor(subject)[1].startswith(finding)


def test_says_which_checks_ran_and_why_not(machine):
    refusal = {"ras/umc_err_count": "Query currently inaccessible\n"}
    subject = machine(
        make_host(make_mi300x(A, bridges=True, hive=7), make_mi300x(B, bridges=True, hive=7, files=refusal))
    )
    assert run_gpuinfo("doctor", "--ignore=modes-differ", root=subject.root).stdout.splitlines() == [
        "2 AMD GPUs, nothing wrong.",
        "",
        "Checked: gpu-unreachable, gpu-hung, uncorrectable-errors, link-narrow, outside-hive, "
        "hive-incomplete, xgmi-link-down, capacity-differs, firmware-differs, ecc-disabled, bad-page-limit, "
        "deferred-errors, correctable-errors, pcie-errors, other-driver, unnamed-gpu",
        "Not checked: gpu-missing (no number of GPUs was given to expect)",
        f"Not checked on {B}: uncorrectable-errors, bad-page-limit, deferred-errors, correctable-errors "
        "(umc: the driver says 'Query currently inaccessible')",
        "Not checked: recurring-fault, rdma-port-down (one reading has no history)",
        "Not checked: modes-differ (it is ignored)",
    ]


@pytest.mark.parametrize(
    ("options", "status"),
    [
        ([], 0),
        (["--strict"], 1),
        (["--strict", "--ignore", "hive-incomplete"], 0),
        (["--expect-gpus", 7], 0),
        (["--expect-gpus", 8], 1),
        (["--expect-gpus", 8, "--ignore", "gpu-missing"], 0),
        (["--expect-gpus", -1], 2),
        (["--ignore", "gpu_missing"], 2),
    ],
)
def test_exit_status_with_seven_of_eight(machine, options, status):
    subject = machine(make_host(*(make_mi300x(f"0000:0{bus}:00.0", hive=7) for bus in range(1, 8))))
    assert run_doctor(subject, *options)[0] == status


def test_none_of_eight(machine):
    status, text = run_doctor(machine("cpu-only"), "--expect-gpus", 8)
    assert (status, text.splitlines()[0]) == (1, "error: the bus has 0 of 8 expected GPUs [gpu-missing]")


def test_json_is_the_librarys_diagnosis_with_counts_only_when_asked(machine):
    subject = machine(make_host(make_mi300x(ras="aca", errors={"umc": {"ue": 5}})))
    plain, with_ras = (json.loads(run_doctor(subject, "--format=json", *more)[1]) for more in ([], ["--ras"]))
    assert list(plain) == ["healthy", "findings", "gpu_count", "checks"]
    assert list(plain["findings"][0]) == ["code", "severity", "gpus", "message", "remedy", "nic"]
    assert (plain["healthy"], plain["findings"][0]["gpus"]) == (False, [A])
    assert with_ras["ras"][A][0]["uncorrectable"] == 5
    assert with_ras == diagnose(subject.root).model_dump(mode="json")


def test_control_characters_from_a_device_are_escaped(machine):
    subject = machine(make_host(make_mi300x(A), make_mi300x(B, vbios="x\x1b[2J\x9b"), make_mi300x(C)))
    for options in ([], ["--format=json"]):
        text = run_gpuinfo("doctor", *options, root=subject.root).stdout
        assert ("[2J" in text, text.replace("\n", "").isprintable()) == (True, True)


def test_nspawn_machine_with_its_own_network_lacks_only_the_modules(machine):
    for name, codes in (("radeon", []), ("no-driver", ["no-driver"])):
        subject = machine(name)
        shutil.rmtree(subject.root / "module")
        findings = diagnose(subject.root).findings
        assert [finding.code for finding in findings] == [*codes, "missing-mounts"]
        assert findings[-1].remedy == "In a systemd-nspawn machine, add --bind-ro=/sys/module/amdgpu"
        assert "isn't loaded" not in run_doctor(subject)[1]


def test_wsl_is_named(machine):
    subject = machine("cpu-only")
    (subject.root / "class/misc/dxg").mkdir(parents=True)
    status, text = run_doctor(subject)
    assert (status, text.startswith("warning: this is WSL2"), "[gpus-hidden]" in text) == (0, True, True)


@pytest.mark.parametrize(("passes_a_nic", "code"), [(False, "bus-unreadable"), (True, "gpus-hidden")])
def test_gvisor_is_named(machine, tmp_path, passes_a_nic, code):
    root = machine("cpu-only").root if passes_a_nic else tmp_path
    for directory in ("bus", "class/power_supply", "devices/system/cpu", "firmware", "module", "power"):
        (root / directory).mkdir(parents=True, exist_ok=True)
    (finding,) = diagnose(root).findings
    assert (finding.code, "gVisor" in finding.message, "nspawn" in finding.remedy) == (code, True, False)


def test_reference_machines_with_a_driver_are_healthy(reference_directory, reference_machine):
    names = [path.name.removesuffix(".tar.gz") for path in reference_directory.glob("*.tar.gz")]
    found = {name: [f.code for f in diagnose(reference_machine(name)).findings] for name in names}
    assert {name: codes for name, codes in found.items() if codes} == {
        "driver-blacklisted": ["no-driver"],
        "mi300x-cpx": ["minor-limit"],
        "mi300x-mixed-modes": ["modes-differ"],
        "vega56-no-kfd": ["no-kfd"],
    }
