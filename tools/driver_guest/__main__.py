"""Prepares the caches that `boot_guest` needs."""

import argparse
from concurrent.futures import ThreadPoolExecutor

from tools.cache import log_progress
from tools.driver_guest.debian import HOST_PACKAGES
from tools.driver_guest.disks import prepare_rocm_disk, prepare_root_disk
from tools.driver_guest.kernel import KERNEL_SUITES, prepare_kernel
from tools.programs import require_host_tools


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.driver_guest", description=__doc__)
    parser.add_argument("kernels", nargs="+", choices=list(KERNEL_SUITES))
    parser.add_argument("--with-rocm", action="store_true", help="also prepare the ROCr and HIP libraries")
    arguments = parser.parse_args()
    try:
        require_host_tools(HOST_PACKAGES)
    except RuntimeError as error:
        parser.exit(1, f"{error}\n")
    with ThreadPoolExecutor() as executor:
        root_disk = executor.submit(prepare_root_disk)
        for kernel in executor.map(prepare_kernel, arguments.kernels):
            log_progress(f"Linux {kernel.release} is ready.")
        root_disk.result()
    if arguments.with_rocm:
        prepare_rocm_disk()


if __name__ == "__main__":
    main()
