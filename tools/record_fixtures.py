"""Records the real driver's sysfs, for tests that need no guest. It needs root."""

from pathlib import Path

from tools import sysfs_trace
from tools.cache import log_progress
from tools.driver_guest import Hardware, boot_guest
from tools.gpu_model import MI300X, MI355X, Chip
from tools.samples import RECORDINGS


def record_modes(kernel: str, chip_name: str, chip: Chip, gpu_count: int, modes: list[str]) -> None:
    """Write CHIP-MODE-KERNEL.tar.gz for each compute partition mode in `modes`."""
    with boot_guest(kernel, Hardware(chip, gpu_count, numa_node_count=2)) as guest:
        log_progress(f"Loading amdgpu on Linux {guest.kernel_release} ...")
        guest.load_driver()
        guest.write_file("/tmp/sysfs_trace.py", Path(sysfs_trace.__file__).read_text())
        for mode in modes:
            for address in guest.addresses:
                guest.run(f"echo {mode.upper()} > /sys/bus/pci/devices/{address}/current_compute_partition")
            guest.run("python3 /tmp/sysfs_trace.py /tmp/sys.tar.gz")
            path = RECORDINGS / f"{chip_name}-{mode}-{kernel}.tar.gz"
            path.write_bytes(guest.read_file("/tmp/sys.tar.gz"))
            log_progress(f"Wrote {path}.")


if __name__ == "__main__":
    RECORDINGS.mkdir(exist_ok=True)
    for kernel_name in ("stable", "backports"):
        record_modes(kernel_name, "mi300x", MI300X, 8, ["spx", "cpx"])
    record_modes("backports", "mi355x", MI355X, 2, ["spx"])
