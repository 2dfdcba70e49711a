import subprocess

import pytest

from labeller.cli.command import command, get_dev_root
from labeller.cli.flags import normalize_dashes
from labeller.labels.definitions import KINDS, get_kind
from tools.process import CLEAN_ENVIRONMENT, LABELLER, get_hardware_flags, omit_health_labels, run_labeller
from tools.samples import load_expected_labels, parse_labels

ALL = set(KINDS) - {"fault"}


@pytest.fixture
def hardware(machine):
    return get_hardware_flags(machine("mi300x"))


def test_dry_run_prints_sorted_lines_with_no_cluster_and_no_node_name(hardware):
    result = run_labeller("--dry-run", *hardware)
    labels = load_expected_labels("mi300x") | {
        "amd.com/gpu.healthy": "true",
        "amd.com/gpu.expected-count": "8",
    }
    lines = [f"{key}={value}" for key, value in sorted(labels.items())]
    assert (result.returncode, result.stdout.splitlines(), result.stderr) == (0, lines, "")


@pytest.mark.parametrize(
    ("flags", "kinds"),
    [
        ("-vram", {"vram"}),
        ("--vram -family=true -arch=1 -count=T", {"vram", "family", "arch", "count"}),
        ("-vram=false --firmware=0", ALL - {"vram", "firmware"}),
        ("-vram -family=false", {"vram"}),
        ("-vram -vram=false", ALL - {"vram"}),
        ("--exclude vram -exclude=arch", ALL - {"vram", "arch"}),
        ("-logtostderr -vram -v 5 -stderrthreshold=INFO -log_dir /x -alsologtostderr=false", {"vram"}),
        (
            "-v=2 -vmodule=a=1 -log_link=l -logbuflevel -1 -log_backtrace_at=a.go:1 -kubeconfig /x -mode",
            {"mode"},
        ),
        ("-driver_type=container -device-id", {"device-id"}),
        ("-driver_type auto -device-id", {"device-id"}),
    ],
)
def test_flags_work_as_the_go_labellers_do(hardware, flags, kinds):
    labels = parse_labels(run_labeller(*flags.split(), "--dry-run", *hardware).stdout)
    assert {get_kind(key).name for key in labels} == kinds


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("-vrem", "vrem"),
        ("-vra", "vra"),
        ("-vram=maybe", "vram"),
        ("--exclude=rack", "rack"),
        ("--grace=-1", "grace"),
        ("--grace=nan", "grace"),
        ("--listen=8080", "listen"),
        ("--listen=:99999", "listen"),
        ("--all-nodes", "all-nodes"),
        ("--keep-classic", "--prune"),
        ("--prune -l a=b", "--all-nodes"),
        ("--prune --all-nodes --selector=", "every Node"),
        ("--prune --all-nodes --output-file=f", "--output-file"),
        ("--observe --output-file=f", "--observe"),
        ("--observe --condition", "--condition"),
        ("--ignore=gpu-mising", "gpu-mising"),
        ("--expect-gpus=-1", "expect-gpus"),
        ("--fault-delay=nan", "fault-delay"),
        ("--node-name=a,b=c", "a,b=c"),
        ("stray", "stray"),
    ],
)
def test_usage_error_names_the_option(flags, named):
    result = run_labeller(*flags.split())
    [line] = result.stderr.splitlines()
    assert result.returncode == 2
    assert named in line


@pytest.mark.parametrize("flag", ["-h", "-help", "--help"])
def test_help_lists_every_kind(flag):
    result = run_labeller(flag)
    assert result.returncode == 0
    assert all(f"--{name} " in result.stdout for name in KINDS)


def test_closed_pipe_prints_no_error(hardware):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([LABELLER, "--dry-run", *hardware], env=CLEAN_ENVIRONMENT, **pipes) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


def test_full_disk_is_a_one_line_error(hardware):
    with open("/dev/full", "w") as full:
        result = subprocess.run([LABELLER, "--dry-run", *hardware], stdout=full, stderr=subprocess.PIPE)
    assert (result.returncode, result.stderr.count(b"\n")) == (1, 1)


@pytest.mark.parametrize(
    ("flags", "fault"),
    [
        ("", "gpu-unreachable"),
        ("--ignore=gpu-unreachable --expect-gpus=9", "gpu-missing"),
        ("--ignore=gpu-unreachable", "uncorrectable-errors"),
        ("--ignore=gpu-unreachable --ignore=uncorrectable-errors", None),
    ],
)
def test_dry_run_reports_faults(machine, flags, fault):
    unhealthy = machine("mi300x")
    unhealthy.add_errors(1, uncorrectable=5)
    unhealthy.make_unreachable(2)
    labels = parse_labels(run_labeller("--dry-run", *flags.split(), *get_hardware_flags(unhealthy)).stdout)
    assert (labels.get("amd.com/gpu.fault"), labels["amd.com/gpu.count"]) == (fault, "8" if flags else "7")


def test_a_card_beside_the_processors_gpu_can_be_selected_with_no_name_table(machine):
    root = f"--sysfs-root={machine('desktop').root}"
    both, card = (
        parse_labels(run_labeller("--dry-run", root, *flag).stdout) for flag in ([], ["--skip-integrated"])
    )
    assert (both["amd.com/gpu.product.RX7900XTX"], both["amd.com/gpu.arch.gfx1100"]) == ("1", "1")
    assert (both.get("amd.com/gpu.arch"), omit_health_labels(card)) == (None, load_expected_labels("radeon"))


def test_reference_machines_with_a_driver_are_healthy(reference_directory, reference_machine):
    names = [path.stem for path in reference_directory.glob("*.labels")]
    health_labels = {
        name: parse_labels(
            run_labeller("--dry-run", "-healthy", f"--sysfs-root={reference_machine(name)}").stdout
        ).get("amd.com/gpu.healthy")
        for name in names
    }
    assert health_labels == dict.fromkeys(names, "true") | {"driver-blacklisted": "false", "no-gpu": None}


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("", None),
        ("-vram", None),
        ("-firmware=false", None),
        ("-firmware", "/dev"),
        ("-firmware --exclude firmware", None),
        ("-firmware --sysfs-root /tmp", None),
        ("--dev-root /host/dev", "/host/dev"),
    ],
)
def test_devices_are_opened_only_on_request(arguments, expected):
    context = command.make_context("k8s-node-labeller", normalize_dashes(arguments.split()))
    assert get_dev_root(context.params) == expected
