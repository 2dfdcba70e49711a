"""The commands that run on laptops, without the modules and names that macOS or Windows lacks."""

import base64
import json
import subprocess
import sys

import pytest

from tests.cluster.test_kubeconfigs import EXEC, VRAM, edit_kubeconfig
from tools.process import CLEAN_ENVIRONMENT

LAUNCHER = """
# These select their implementation by platform when they are imported.
import asyncio, pathlib, shutil, subprocess, uuid
import errno, os, select, signal, socket, sys, time

for name in "fcntl grp pwd pty pyudev readline resource syslog termios tty".split():
    sys.modules[name] = None
for module, names in {
    errno: "EBADFD ECHRNG EHWPOISON EMEDIUMTYPE ENODATA ENOKEY ENOMEDIUM ENOTBLK EREMOTEIO ETIME EUCLEAN",
    os: "O_CLOEXEC O_DIRECTORY O_NOFOLLOW O_NONBLOCK O_PATH chown eventfd fchmod fchown fdatasync fork "
    "get_blocking getegid geteuid getgid getpgid getpgrp getuid killpg mkfifo pidfd_open pipe2 pread "
    "register_at_fork sched_getaffinity set_blocking setsid statvfs sysconf tcgetpgrp uname",
    select: "POLLIN epoll poll",
    signal: "SIGALRM SIGCHLD SIGHUP SIGKILL SIGPIPE SIGQUIT SIGUSR1 SIG_BLOCK SIG_UNBLOCK alarm pause "
    "pthread_kill pthread_sigmask setitimer sigwait",
    socket: "AF_NETLINK TCP_KEEPIDLE TCP_USER_TIMEOUT",
    time: "CLOCK_BOOTTIME CLOCK_MONOTONIC clock_gettime clock_gettime_ns tzset",
}.items():
    for name in names.split():
        vars(module).pop(name, None)
os.supports_fd = set()


def reject_linux_paths(event, arguments):
    if event == "open" and str(arguments[0]).startswith(("/proc/", "/sys/")):
        raise FileNotFoundError(arguments[0])


def set_wakeup_socket(descriptor, set_wakeup_fd=signal.set_wakeup_fd):
    socket.socket(fileno=descriptor).detach()  # raises OSError unless it is a socket
    return set_wakeup_fd(descriptor)


sys.addaudithook(reject_linux_paths)
signal.set_wakeup_fd = set_wakeup_socket
from labeller.%s.main import main
main()
"""


def run_portably(package, *arguments):
    command = [sys.executable, "-c", LAUNCHER % package, *arguments]
    result = subprocess.run(command, env=CLEAN_ENVIRONMENT, input="", capture_output=True, text=True)
    assert (result.returncode, "Traceback" in result.stderr) == (0, False), result.stderr
    return result.stdout


@pytest.fixture
def node(worker, cluster):
    """A labelled Node, with an administrator's kubeconfig that has a plugin and an inline CA."""
    node = worker("radeon")
    assert node.run("--once").returncode == 0
    node.set_labels({"pool": node.name})
    credential = json.dumps({**EXEC, "status": {"token": cluster.plane.admin_token}})
    authority = base64.b64encode(cluster.plane.ca_file.read_bytes()).decode()
    settings = {"certificate-authority": None, "certificate-authority-data": authority}
    edit_kubeconfig(node, settings, token=None, exec={"command": "echo", "args": [credential], **EXEC})
    return node


def test_prune_needs_no_linux_only_name(node):
    arguments = ["--prune", "--all-nodes", f"--selector=pool={node.name}", f"--kubeconfig={node.kubeconfig}"]
    assert VRAM in run_portably("cli", *arguments, "--dry-run")
    run_portably("cli", *arguments)
    assert node.labels == {"pool": node.name}


def test_pruning_a_feature_file_needs_no_linux_only_name(tmp_path):
    (file := tmp_path / "features").write_text(f"{VRAM}=24G\nexample.com/rack=7\n")
    run_portably("cli", "--prune", f"--output-file={file}")
    assert (VRAM in file.read_text(), "example.com/rack=7" in file.read_text()) == (False, True)


def test_kubectl_plugin_needs_no_linux_only_name(node):
    kubeconfig = f"--kubeconfig={node.kubeconfig}"
    for report in ("summary", "nodes", "gpus", "history", "diff"):
        assert (
            json.loads(run_portably("fleet", report, kubeconfig, f"-lpool={node.name}", "-ojson")) is not None
        )
    assert node.name in run_portably("fleet", "nodes", kubeconfig, f"-lpool={node.name}")
    assert "Checked 1 node" in run_portably("fleet", "check", kubeconfig, f"-lpool={node.name}")
    assert run_portably("fleet", "acknowledge", node.name, kubeconfig) == f"node/{node.name} acknowledged\n"
