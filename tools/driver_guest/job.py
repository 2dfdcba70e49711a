"""A shell script that runs in the guest."""

import secrets
import time
from dataclasses import dataclass

from tools.driver_guest.agent import Agent
from tools.driver_guest.disks import PROJECT_MOUNT_POINT

DEFAULT_TIMEOUT_SECONDS = 300
_ENVIRONMENT = [
    f"PATH={PROJECT_MOUNT_POINT}/bin:/usr/local/bin:/usr/sbin:/usr/bin",
    "HOME=/tmp",
    "LANG=C.UTF-8",
]
_MAX_POLL_INTERVAL_SECONDS = 0.25


@dataclass(frozen=True)
class CommandResult:
    stdout: str
    stderr: str
    returncode: int
    seconds: float


class Job:
    """Runs `script` with `bash -e` in a new process group, as uid and gid `user`.

    The output goes to files, so it is readable even while the script is blocked in the kernel.
    """

    def __init__(self, agent: Agent, script: str, user: int = 0) -> None:
        self._agent, self._script = agent, script
        self._returncode: int | None = None
        prefix = f"/run/job-{secrets.token_hex(6)}"
        self._stdout_path, self._stderr_path = f"{prefix}.stdout", f"{prefix}.stderr"
        for path in (self._stdout_path, self._stderr_path):
            agent.write_file(path, b"")
        command = ["bash", "-ec", f"exec >>{self._stdout_path} 2>>{self._stderr_path}\n{script}"]
        if user:
            command = ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups", *command]
        self.pid: int = agent.call("guest-exec", path="/usr/bin/setsid", arg=command, env=_ENVIRONMENT)["pid"]

    def read_stdout(self) -> str:
        return self._agent.read_file(self._stdout_path).decode(errors="replace")

    def read_stderr(self) -> str:
        return self._agent.read_file(self._stderr_path).decode(errors="replace")

    def poll(self) -> int | None:
        """Return the exit status, minus the number of the signal that ended it, or None while it runs."""
        if self._returncode is None:
            status = self._agent.call("guest-exec-status", pid=self.pid)
            if status["exited"]:
                self._returncode = status["exitcode"] if "exitcode" in status else -status["signal"]
        return self._returncode

    def wait(self, timeout: float = DEFAULT_TIMEOUT_SECONDS) -> int:
        start_time = time.monotonic()
        while (returncode := self.poll()) is None:
            elapsed_seconds = time.monotonic() - start_time
            if elapsed_seconds > timeout:
                raise TimeoutError(f"timed out after {timeout} s: {self.describe()}")
            # Each poll takes CPU time from the script.
            time.sleep(min(0.02 + elapsed_seconds / 10, _MAX_POLL_INTERVAL_SECONDS))
        return returncode

    def terminate(self) -> None:
        self.send_signal("TERM")

    def kill(self) -> None:
        self.send_signal("KILL")

    def send_signal(self, name: str) -> None:
        """Signal the process group, or the process if it has yet to create its group."""
        if self.poll() is None:
            Job(self._agent, f"kill -s {name} -- -{self.pid} || kill -s {name} {self.pid}").wait()

    def describe(self) -> str:
        return f"{self._script}\nstdout:\n{self.read_stdout()[-4000:]}\nstderr:\n{self.read_stderr()[-4000:]}"
