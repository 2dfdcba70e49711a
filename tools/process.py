"""Runs the installed labeller command as a subprocess."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import urllib3
from prometheus_client.parser import text_string_to_metric_families

from tools.control_plane import find_free_port
from tools.samples import NAME_TABLE
from tools.waiting import wait_until

LABELLER = Path(sys.executable).with_name("k8s-node-labeller")
GPUINFO = Path(sys.executable).with_name("gpuinfo")
# Excludes the user's environment, so that no test can reach a real cluster.
CLEAN_ENVIRONMENT = {"PATH": os.environ["PATH"], "HOME": "/nonexistent"}


HEALTH_KEYS = ("amd.com/gpu.healthy", "amd.com/gpu.fault", "amd.com/gpu.expected-count")


def omit_health_labels(labels):
    """Return `labels` without HEALTH_KEYS, as in the samples' .labels files."""
    return {key: value for key, value in labels.items() if key not in HEALTH_KEYS}


def run_labeller(*arguments, **environment):
    command = [LABELLER, *map(str, arguments)]
    return subprocess.run(command, env=CLEAN_ENVIRONMENT | environment, capture_output=True, text=True)


def get_hardware_flags(machine):
    return [f"--sysfs-root={machine.root}", f"--amdgpu-ids={NAME_TABLE}"]


class Labeller:
    """A context manager that runs the labeller as a daemon, with its endpoints on loopback."""

    def __init__(self, *arguments, prefix=(), **environment):
        self.port = find_free_port()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        command = [*prefix, LABELLER, f"--listen=127.0.0.1:{self.port}", *arguments]
        self.process = subprocess.Popen(
            list(map(str, command)), env=CLEAN_ENVIRONMENT | environment, stderr=self._log
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self._log.close()

    @property
    def log(self):
        return os.pread(self._log.fileno(), 1 << 26, 0).decode()

    def stop(self):
        self.process.terminate()
        return self.process.wait(30)

    def get(self, path):
        """Return the HTTP status and body of `path`, or (0, "") if the request fails."""
        try:
            response = urllib3.request(
                "GET", f"http://127.0.0.1:{self.port}{path}", retries=False, timeout=30
            )
        except urllib3.exceptions.HTTPError:
            return 0, ""
        return response.status, response.data.decode()

    def get_samples(self):
        families = text_string_to_metric_families(self.get("/metrics")[1])
        return [sample for family in families for sample in family.samples]

    def get_metric(self, name):
        return sum(sample.value for sample in self.get_samples() if sample.name == f"amdgpu_labeller_{name}")

    def wait_until(self, condition):
        def check_condition():
            assert self.process.poll() is None, f"the labeller exited:\n{self.log}"
            return condition()

        return wait_until(check_condition, lambda: self.log)

    def wait_for_ready(self):
        self.wait_until(lambda: self.get("/readyz")[0] == 200)
        return self

    def wait_for_log(self, text):
        self.wait_until(lambda: text in self.log)
