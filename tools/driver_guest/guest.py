"""A QEMU guest with modelled GPUs. The driver tests and the virtual node each boot their own root disk."""

import contextlib
import secrets
import shlex
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from tools.driver_guest.agent import Agent
from tools.driver_guest.emulator import build_qemu_command, prepare_firmware_directory
from tools.driver_guest.hardware import Hardware, Topology
from tools.driver_guest.job import DEFAULT_TIMEOUT_SECONDS, CommandResult, Job
from tools.driver_guest.kernel import Kernel
from tools.gpu_model import GpuModel
from tools.rdma_model import RdmaNicModel

T = TypeVar("T")

BOOT_TIMEOUT_SECONDS = 600
_DRIVER_TIMEOUT_SECONDS = 900
_RESTART_MESSAGE = "reboot: Restarting system"
_KERNEL_ARGUMENTS = ("console=ttyS0", "quiet", "mitigations=off", "no_timer_check", "log_buf_len=4M")


class Guest:
    rocr_library: str | None = None
    hip_library: str | None = None

    def __init__(
        self,
        qemu: subprocess.Popen[bytes],
        agent_connection: socket.socket,
        console_path: Path,
        *,
        kernel: Kernel,
        model: GpuModel,
        nic: RdmaNicModel | None,
        topology: Topology,
    ) -> None:
        self._qemu, self._console_path = qemu, console_path
        self._agent = Agent(agent_connection, self._check_running)
        self.kernel_release = kernel.release
        self.model, self.gpus = model, model.gpus
        self.nic = nic
        self.addresses, self.nic_address = topology.gpu_addresses, topology.nic_address

    def start(self, script: str, *, user: int = 0) -> Job:
        return Job(self._agent, script, user)

    def run(
        self, script: str, *, timeout: float = DEFAULT_TIMEOUT_SECONDS, check: bool = True, user: int = 0
    ) -> CommandResult:
        """Run `script` with `bash -e`. After `timeout` seconds, kill it and raise TimeoutError."""
        start_time = time.monotonic()
        job = self.start(script, user=user)
        try:
            returncode = job.wait(timeout)
        except TimeoutError:
            job.kill()
            raise
        seconds = time.monotonic() - start_time
        if check and returncode:
            raise AssertionError(f"exit status {returncode}: {job.describe()}")
        return CommandResult(job.read_stdout(), job.read_stderr(), returncode, seconds)

    def read_file(self, path: str | Path) -> bytes:
        # A read of sysfs can block, so the agent only reads a copy.
        copy_path = f"/run/copy-{secrets.token_hex(6)}"
        self.run(f"cat {shlex.quote(str(path))} > {copy_path}")
        return self._agent.read_file(copy_path)

    def write_file(self, path: str | Path, data: bytes | str) -> None:
        copy_path = f"/run/copy-{secrets.token_hex(6)}"
        self._agent.write_file(copy_path, data.encode() if isinstance(data, str) else data)
        self.run(f"cat {copy_path} > {shlex.quote(str(path))}")

    def read_kernel_log(self) -> str:
        return self.run("dmesg").stdout

    def read_console(self) -> str:
        """Return QEMU's messages and the kernel's errors. It works after the guest has crashed."""
        return self._console_path.read_text(errors="replace")

    def load_driver(self, parameters: str = "") -> None:
        """Load amdgpu with the module `parameters`, and raise unless it binds to every GPU."""
        self.run(f"modprobe amdgpu {parameters}", timeout=_DRIVER_TIMEOUT_SECONDS)
        bound_addresses = self.run("ls /sys/bus/pci/drivers/amdgpu").stdout.split()
        if unbound_addresses := sorted(set(self.addresses) - set(bound_addresses)):
            raise AssertionError(
                f"amdgpu didn't bind to {', '.join(unbound_addresses)}\n"
                f"{self.read_kernel_log()[-4000:]}\n{self.model.read_log()[-2000:]}"
            )

    def unload_driver(self) -> None:
        self.run("rmmod amdgpu", timeout=_DRIVER_TIMEOUT_SECONDS)

    def wait_until(
        self,
        condition: Callable[[], T],
        explain: Callable[[], str] = str,
        timeout: float = DEFAULT_TIMEOUT_SECONDS,
    ) -> T:
        """Return the first true value of `condition`. Raise at once if QEMU exits or the kernel panics."""
        deadline = time.monotonic() + timeout
        while True:
            self._check_running()
            if value := condition():
                return value
            if time.monotonic() > deadline:
                raise AssertionError(f"the condition is still false after {timeout} s\n{explain()}")
            time.sleep(0.5)

    def wait_for_agent(self) -> None:
        def ping_agent() -> bool:
            with contextlib.suppress(TimeoutError):
                return self._agent.call("guest-ping", timeout=5) == {}
            return False

        self.wait_until(ping_agent, self.read_console, BOOT_TIMEOUT_SECONDS)

    def reboot(self) -> None:
        """Reboot a guest whose init is systemd."""
        restart_count = self.read_console().count(_RESTART_MESSAGE)
        self._agent.call("guest-exec", path="/usr/bin/systemctl", arg=["reboot"])
        self.wait_until(
            lambda: self.read_console().count(_RESTART_MESSAGE) > restart_count, self.read_console
        )
        self.wait_for_agent()

    def power_off(self) -> None:
        """Shut down a guest whose init is systemd."""
        self._agent.call("guest-exec", path="/usr/bin/systemctl", arg=["poweroff"])
        self._qemu.wait(BOOT_TIMEOUT_SECONDS)

    def _check_running(self) -> None:
        console = self.read_console()
        if (returncode := self._qemu.poll()) is not None:
            raise AssertionError(
                f"QEMU exited with status {returncode}:\n{console[-4000:]}\n{self.model.read_log()[-2000:]}"
            )
        if "Kernel panic" in console:
            raise AssertionError(f"the guest's kernel panicked:\n{console[-8000:]}")


@contextlib.contextmanager
def start_guest(
    kernel: Kernel,
    hardware: Hardware,
    root_disk: Path,
    *,
    data_disks: Sequence[Path] = (),
    is_root_persistent: bool = False,
    qemu_arguments: Sequence[str] = (),
    kernel_arguments: Sequence[str] = (),
    has_host_network: bool = False,
) -> Iterator[Guest]:
    """Boot `root_disk`, whose init must start the QEMU guest agent. `data_disks` are /dev/vdc and later."""
    with contextlib.ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="amdgpu-labeller-")))
        model = GpuModel(
            directory,
            prepare_firmware_directory(),
            chip=hardware.chip,
            gpu_count=hardware.gpu_count,
            memory_partition=hardware.memory_partition,
        )
        stack.enter_context(model)
        nic = stack.enter_context(RdmaNicModel(directory)) if hardware.has_rdma_nic else None
        topology = Topology(hardware, model.socket_paths, nic.socket_path if nic else None)
        host_socket, qemu_socket = map(stack.enter_context, socket.socketpair())
        disks = [root_disk, kernel.modules_disk, *data_disks]
        command = [
            *build_qemu_command(
                [directory, kernel.image, kernel.initramfs, *disks], has_host_network=has_host_network
            ),
            *("-nodefaults", "-display", "none", "-serial", "stdio"),
            *("-kernel", kernel.image, "-initrd", kernel.initramfs),
            *("-append", " ".join([*_KERNEL_ARGUMENTS, *topology.kernel_arguments, *kernel_arguments])),
            *topology.qemu_arguments,
            *("-chardev", f"socket,id=agent,fd={qemu_socket.fileno()}"),
            *("-device", "virtio-serial-pci,bus=pcie.0", "-device", "virtio-rng-pci,bus=pcie.0"),
            *("-device", "virtserialport,chardev=agent,name=org.qemu.guest_agent.0"),
            *_build_disk_arguments(disks, is_root_persistent),
            *qemu_arguments,
        ]
        console_path = directory / "console"
        with open(console_path, "wb") as console:
            qemu = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=console,
                pass_fds=[qemu_socket.fileno()],
            )
        stack.callback(qemu.wait, 60)
        stack.callback(qemu.kill)
        guest = Guest(qemu, host_socket, console_path, kernel=kernel, model=model, nic=nic, topology=topology)
        guest.wait_for_agent()
        yield guest


def _build_disk_arguments(disks: Sequence[Path], is_root_persistent: bool) -> list[str]:
    root_option = "snapshot=off" if is_root_persistent else "snapshot=on"
    arguments = []
    for index, disk in enumerate(disks):
        option = "readonly=on" if index else root_option
        arguments += ["-drive", f"file={disk},id=disk{index},format=raw,if=none,{option}"]
        arguments += ["-device", f"virtio-blk-pci,bus=pcie.0,drive=disk{index}"]
    return arguments
