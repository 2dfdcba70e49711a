import contextlib
import json
import re
import time

import pytest

from gpuinfo import Inventory
from tools.samples import parse_labels

MARKS = [pytest.mark.driver, pytest.mark.timeout(1800)]
POD_USER = 65532
DEFAULT_COMMANDS = {
    "dump": "gpuinfo dump --format json",
    "devices": "gpuinfo devices",
    "topology": "gpuinfo topology",
    "doctor": "gpuinfo doctor --format json",
    "snapshot": "gpuinfo snapshot - | wc -c",
    "watch": "head -n 1 < <(exec gpuinfo watch --format json); kill $!",
    "dry-run": "k8s-node-labeller --dry-run",
    "once": "k8s-node-labeller --once --output-file /tmp/once; grep -v '^#' /tmp/once; rm /tmp/{,.}once*",
}


def get_pci_directory(guest, index):
    return f"/sys/bus/pci/devices/{guest.addresses[index]}"


def wait_for_ring_tests(guest):
    """The driver queues jobs of its own two seconds after a probe. Opening a render node waits for them."""
    guest.run("for node in /sys/bus/pci/drivers/amdgpu/*/drm/renderD*; do : < /dev/dri/${node##*/}; done")


def read_inventory(guest, options="", user=POD_USER):
    return Inventory.model_validate_json(guest.run(f"gpuinfo dump --format json {options}", user=user).stdout)


def parse_findings(text):
    return [(finding["code"], *finding["gpus"]) for finding in json.loads(text)["findings"]]


def read_findings(guest, options="", user=POD_USER):
    return parse_findings(guest.run(f"gpuinfo doctor --format json {options}", user=user, check=False).stdout)


def wait_for_findings(guest, *expected):
    guest.wait_until(
        lambda: read_findings(guest) == list(expected), lambda: str(read_findings(guest)), timeout=60
    )


def narrow_link(guest, index):
    """gpuinfo ignores the link of a port that has QEMU's vendor id, so this also replaces that."""
    port_vendor = guest.run(f"realpath {get_pci_directory(guest, index)}/../vendor").stdout.strip()
    guest.run(f"echo 0x1022 > /run/vendor; mount --bind /run/vendor {port_vendor}")
    guest.gpus[index].set_link_width(4)


def replace_boot_id(guest):
    """The guest's init can't reboot it."""
    directory = "/proc/sys/kernel/random"
    guest.run(f"file=/run/boot-$$; cat {directory}/uuid > $file; mount --bind $file {directory}/boot_id")


def select_labels(text, *kinds):
    labels = parse_labels("\n".join(line for line in text.splitlines() if not line.startswith("#")))
    return tuple(labels.get(f"amd.com/gpu.{kind}") for kind in kinds)


def run_default_commands(guest, record_property):
    """Run each command as root, who can open render nodes. Returns the outputs and records the durations."""
    outputs = {}
    for name, script in DEFAULT_COMMANDS.items():
        result = guest.run(script, check=False)
        assert result.stdout, result.stderr
        assert "Traceback" not in result.stderr
        outputs[name] = result.stdout
        record_property(f"seconds.{name}", round(result.seconds, 1))
    return outputs


@contextlib.contextmanager
def assert_undisturbed(guest):
    """Assert that the block queues no job, and causes no reset or kernel warning."""
    for gpu in guest.gpus:
        gpu.take_access_counts()
    log_length = len(guest.read_kernel_log())
    yield
    counts = [gpu.take_access_counts() for gpu in guest.gpus]
    assert [(count.copy_jobs, count.compute_jobs, count.resets) for count in counts] == [(0, 0, 0)] * len(
        counts
    )
    log = guest.read_kernel_log()[log_length:]
    assert not re.search(r"WARNING|Call Trace|GPU reset|Mismatch in compute", log), log


def assert_render_node_is_skipped(guest, index):
    guest.gpus[index].take_access_counts()
    inventory = read_inventory(guest, "--dev-root /dev", user=0)
    assert guest.gpus[index].take_access_counts().copy_jobs == 0
    assert guest.addresses[index] in [problem.gpu for problem in inventory.problems]


def start_reset(guest, index):
    return guest.start(f"cat /sys/kernel/debug/dri/{guest.addresses[index]}/amdgpu_gpu_recover")


class Labeller:
    """A context manager for a labeller that runs as the pod's user, and keeps a feature file."""

    def __init__(self, guest, options="", directory=None):
        self._guest = guest
        self.directory = directory or guest.run("mktemp -d", user=POD_USER).stdout.strip()
        self._path = f"{self.directory}/amdgpu"
        self._job = guest.start(f"exec k8s-node-labeller --output-file {self._path} {options}", user=POD_USER)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._job.kill()

    def read_log(self):
        return self._job.read_stderr()

    def read_state(self, suffix="inventory"):
        return json.loads(
            self._guest.run(f"cat {self.directory}/.amdgpu.{suffix}", check=False).stdout or "{}"
        )

    def wait_for_findings(self, *expected):
        def read_findings():
            findings = self.read_state().get("findings", ())
            return [(finding["code"], *finding.get("gpus", ())) for finding in findings]

        self._guest.wait_until(
            lambda: read_findings() == list(expected), lambda: str(read_findings()), timeout=180
        )

    def wait_for_labels(self, expected):
        """Return the seconds until the feature file has the `expected` labels."""
        start_time = time.monotonic()

        def has_labels():
            assert self._job.poll() is None, self.read_log()
            text = self._guest.run(f"cat {self._path}", check=False).stdout
            return select_labels(text, *expected) == tuple(expected.values())

        self._guest.wait_until(has_labels, lambda: f"expected {expected}\n{self.read_log()}", timeout=180)
        return round(time.monotonic() - start_time)
