"""Reports discovery's problems, and a partial view of /sys, with a remedy. None has subjects to skip."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from gpuinfo.discovery.host import Environment
from gpuinfo.health.checks.base import CheckResult, Failure, HealthCheck, HostFacts, Severity
from gpuinfo.health.vitals import NSPAWN_MOUNTS
from gpuinfo.records import Problem, ProblemCode

_WAIT_REMEDY = "Wait for the reset, reload or partition switch to end. If it stays so, see `dmesg`."
_STALE_KFD_REMEDY = "If it stays so, end the processes that still hold a GPU from before it was bound again."
_REPORT_REMEDY = "If it stays so, report it with the output of `gpuinfo snapshot`."
_ADVICE: dict[ProblemCode, tuple[Severity, str]] = {
    ProblemCode.UNIDENTIFIED_DEVICE: ("warning", "Check the device with `lspci -nn`."),
    ProblemCode.BAD_FILE: ("warning", _REPORT_REMEDY),
    ProblemCode.UNKNOWN_CHIP: ("warning", "Upgrade gpuinfo, or pass --dev-root /dev to ask the driver."),
    ProblemCode.DRIVER_NOT_READY: ("error", _WAIT_REMEDY),
    ProblemCode.GPU_BUSY: ("error", _WAIT_REMEDY),
    ProblemCode.TOPOLOGY_CHANGING: ("error", _WAIT_REMEDY),
    ProblemCode.PARTITIONS_INCOMPLETE: ("error", _WAIT_REMEDY),
    ProblemCode.MINOR_LIMIT: (
        "warning",
        "Use kernel 6.12 or later, or free a minor by blacklisting the other card's driver (often ast).",
    ),
    ProblemCode.NO_KFD: ("warning", "Compute needs a kernel or DKMS driver built with CONFIG_HSA_AMD."),
    ProblemCode.NO_KFD_NODE: (
        "warning",
        "See `dmesg | grep kfd`: the chip may be unsupported, or its slot may lack PCIe atomics.",
    ),
    ProblemCode.KFD_CLOSED: (
        "warning",
        "The device cgroup must allow read and write on /dev/dri/renderD*: run privileged, "
        "pass --device /dev/dri, or give an nspawn machine DeviceAllow=char-drm rw.",
    ),
    ProblemCode.RENDER_NODE_CLOSED: (
        "warning",
        "Join the group that owns /dev/dri/renderD*, usually render. In a container, pass "
        "--device /dev/dri, or for nspawn bind it and add DeviceAllow=char-drm rw. "
        "If it is busy, the GPU may be hung: see `dmesg`.",
    ),
}
_SANDBOXES = {
    "wsl": (
        "this is WSL2, where Windows drives the GPUs and Linux sees only /dev/dxg",
        "Neither amdgpu nor KFD is there to read. Use rocminfo from ROCm for WSL, or run on Linux itself.",
    ),
    "gvisor": (
        "this looks like a gVisor sandbox, whose /sys doesn't show the host's PCI bus",
        "Run outside the sandbox: with runc, or in a pod without gVisor's runtimeClassName.",
    ),
}


def make_check(code: ProblemCode) -> HealthCheck:
    """Return the check that fails for each of the inventory's problems with `code`."""
    return HealthCheck(code.value, lambda host: CheckResult(_explain_problems(code, host), {}))


def _explain_problems(code: ProblemCode, host: HostFacts) -> Iterator[Failure]:
    environment = host.vitals.environment
    if code == ProblemCode.NO_KFD and "class/kfd" in environment.missing_mounts:
        return
    gpus_by_message = defaultdict(list)
    for problem in host.inventory.problems:
        if problem.code == code:
            gpus_by_message[problem.message, _get_severity(problem, host)].append(problem.gpu)
    for (message, severity), gpus in gpus_by_message.items():
        if code == ProblemCode.BUS_UNREADABLE and environment.sandbox:
            message, remedy = _SANDBOXES[environment.sandbox]
        elif code == ProblemCode.BUS_UNREADABLE:
            remedy = _get_mount_remedy(environment.missing_mounts or NSPAWN_MOUNTS)
        elif code == ProblemCode.NO_DRIVER:
            remedy = _get_driver_remedy(environment)
        elif code == ProblemCode.PARTITIONS_INCOMPLETE and gpus == [None]:
            remedy = _STALE_KFD_REMEDY
        else:
            remedy = _ADVICE[code][1]
        yield Failure(severity, tuple(dict.fromkeys(filter(None, gpus))), message, remedy)


def _get_severity(problem: Problem, host: HostFacts) -> Severity:
    """Lacking a driver or KFD is an error on an Instinct, and on any GPU that has had it."""
    gpus = [gpu for gpu in host.inventory.functions if problem.gpu in (None, gpu.address)]
    match problem.code:
        case ProblemCode.NO_DRIVER:
            # A server's processor may have a GPU that nobody uses.
            is_error = not gpus or any(
                not gpu.integrated or gpu.series == "Instinct" or host.has_had(gpu, "driver") for gpu in gpus
            )
        case ProblemCode.NO_KFD | ProblemCode.NO_KFD_NODE:
            # Where this process only lacks KFD's mount, the partitions are usable.
            is_error = any(
                gpu.series == "Instinct" or host.has_had(gpu, "kfd")
                for gpu in gpus
                if gpu.driver == "amdgpu" and (problem.gpu or not any(part.usable for part in gpu.partitions))
            )
        case ProblemCode.PARTITIONS_INCOMPLETE:
            is_error = problem.gpu is not None  # else they are inaccessible KFD nodes that match no GPU
        case code:
            return _ADVICE[code][0] if code in _ADVICE else "error"
    return "error" if is_error else "warning"


def _evaluate_mounts(host: HostFacts) -> CheckResult:
    paths = host.vitals.environment.missing_mounts
    failure = Failure("error", (), "this view of /sys lacks mounts", _get_mount_remedy(paths))
    return CheckResult([failure] if paths and host.inventory.gpus else [], {})


def _evaluate_sandbox(host: HostFacts) -> CheckResult:
    sandbox = None if host.count_problems(ProblemCode.BUS_UNREADABLE) else host.vitals.environment.sandbox
    return CheckResult([Failure("warning", (), *_SANDBOXES[sandbox])] if sandbox else [], {})


def _get_mount_remedy(paths: Sequence[str]) -> str:
    return "In a systemd-nspawn machine, add " + " ".join(f"--bind-ro=/sys/{path}" for path in paths)


def _get_driver_remedy(environment: Environment) -> str:
    if environment.driver_loaded:
        return "amdgpu is loaded but didn't take it. See `dmesg | grep amdgpu`: it may need a newer driver."
    if sources := " and ".join(environment.blacklisted_in):
        return f"amdgpu is blacklisted in {sources}. Remove that, then run `modprobe amdgpu`."
    if environment.driver_loaded is None:
        return "On the host, run `modprobe amdgpu`. If the module is loaded, see `dmesg | grep amdgpu`."
    return (
        "amdgpu isn't loaded. Run `modprobe amdgpu`; if that fails, install the driver, "
        "and look for a blacklist in /etc/modprobe.d and on the kernel command line."
    )


MISSING_MOUNTS = HealthCheck("missing-mounts", _evaluate_mounts)
GPUS_HIDDEN = HealthCheck("gpus-hidden", _evaluate_sandbox)
