"""A credential plugin that hangs or prompts, under each command that can run one."""

import contextlib
import json
import os
import pty
import signal
import subprocess
import sys

import psutil
import pytest

from tests.cluster.test_kubeconfigs import EXEC, VRAM, edit_kubeconfig
from tools.process import CLEAN_ENVIRONMENT
from tools.waiting import wait_until

# It ignores both signals, and has one child in its process group and one in another session.
HANGING_SCRIPT = """
trap '' TERM INT
echo waiting for a login >&2
sleep 300 & child=$!
setsid sleep 300 &
echo $$ $child $! >> "$0"
wait
"""
LAUNCHER = """
import labeller.kube.plugin_process
labeller.kube.plugin_process.TIMEOUT_SECONDS = {timeout}
from labeller.{package}.main import main
main()
"""


@pytest.fixture
def node(worker):
    return worker("radeon")


@pytest.fixture
def start_command(node, tmp_path):
    """A function that starts a command whose plugin is `script`, with standard error in the file `log`."""
    with contextlib.ExitStack() as stack:

        def start(mode, script, timeout, prefix=(), **streams):
            plugin = {"command": "sh", "args": ["-c", script, str(tmp_path / "pids")], **EXEC}
            edit_kubeconfig(node, token=None, exec=plugin)
            if mode.startswith("--"):
                package, arguments = "cli", [*node.arguments, mode]
            else:
                package, arguments = "fleet", [f"--kubeconfig={node.kubeconfig}", *mode.split()]
            launcher = LAUNCHER.format(timeout=timeout, package=package)
            streams = {
                "stdin": subprocess.DEVNULL,
                "stderr": stack.enter_context(open(tmp_path / "log", "w")),
            } | streams
            command = [*prefix, sys.executable, "-c", launcher, *arguments]
            process = stack.enter_context(subprocess.Popen(command, env=CLEAN_ENVIRONMENT, **streams))
            stack.callback(process.kill)
            return process

        (tmp_path / "pids").touch()
        yield start


@pytest.fixture
def terminal():
    primary, secondary = pty.openpty()
    yield primary, secondary
    os.close(primary)
    os.close(secondary)


def list_running_pids(directory):
    running_pids = []
    for pid in map(int, (directory / "pids").read_text().split()):
        with contextlib.suppress(psutil.NoSuchProcess):
            if psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                running_pids.append(pid)
    return running_pids


@pytest.mark.parametrize("mode", ["--once", "--prune", "nodes"])
def test_timeout_is_an_error_and_kills_the_plugin_with_its_children(start_command, tmp_path, mode):
    assert start_command(mode, HANGING_SCRIPT, timeout=2).wait(60) == 1
    [line] = (tmp_path / "log").read_text().splitlines()
    assert "sh timed out after 2 s and was killed" in line
    assert line.endswith("waiting for a login")
    wait_until(lambda: not list_running_pids(tmp_path))


def test_daemon_logs_the_timeout_kills_orphans_and_recovers(node, start_command, tmp_path):
    credential = json.dumps({**EXEC, "status": {"token": node.token}})
    script = f"""if [ -s "$0" ]; then echo '{credential}'; else sleep 300 & echo $! > "$0"; fi"""
    start_command("--log-format=text", script, timeout=2)
    wait_until(lambda: VRAM in node.labels)
    assert "error the credential plugin" in (tmp_path / "log").read_text()
    assert list_running_pids(tmp_path) == []


@pytest.mark.parametrize(
    ("mode", "signal_number", "has_terminal", "expected_status"),
    [
        ("--log-format=text", signal.SIGTERM, False, 0),
        ("--once", signal.SIGINT, True, 130),
        ("--prune", signal.SIGTERM, False, 143),
        ("nodes", signal.SIGTERM, True, 143),
        ("nodes", signal.SIGINT, False, 1),
        ("acknowledge absent", signal.SIGTERM, False, 143),
    ],
)
def test_signal_kills_the_plugin_with_its_children(
    start_command, tmp_path, terminal, mode, signal_number, has_terminal, expected_status
):
    process = start_command(
        mode, HANGING_SCRIPT, timeout=300, **({"stderr": terminal[1]} if has_terminal else {})
    )
    wait_until(lambda: len(list_running_pids(tmp_path)) == 3)
    process.send_signal(signal_number)
    assert process.wait(60) == expected_status
    wait_until(lambda: not list_running_pids(tmp_path))


def test_plugin_that_prompts_on_the_terminal_has_no_timeout(node, start_command, tmp_path, terminal):
    script = 'read -r answer < /dev/tty; echo "$answer"'
    process = start_command("nodes", script, timeout=0.1, prefix=["setsid", "--ctty"], stdin=terminal[1])
    wait_until(lambda: "still waiting for the credential plugin sh" in (tmp_path / "log").read_text())
    credential = json.dumps({**EXEC, "status": {"token": node.cluster.plane.admin_token}})
    os.write(terminal[0], f"{credential}\n".encode())
    assert process.wait(60) == 0
