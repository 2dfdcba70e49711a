"""Installs Kubernetes, Helm and the linters from conda-forge into the cache, without conda."""

import asyncio
import functools
import multiprocessing
import os
import shutil
import subprocess
from concurrent.futures import ProcessPoolExecutor

from tools.cache import CACHE, compute_digest, get_or_build, log_progress

KUBERNETES = os.environ.get("KUBERNETES_VERSION") or "1.34"
SPECS = (
    "etcd",
    f"kubernetes-server {KUBERNETES}.*",
    f"kubernetes-client {KUBERNETES}.*",
    "kubernetes-helm 4.*",
    "actionlint",
)


@functools.cache
def prepare_bin_directory(specs=SPECS):
    """Install the conda-forge packages `specs` if necessary, and return their bin directory."""
    return (
        get_or_build(
            f"conda-{compute_digest(text=repr(specs))}", "", functools.partial(_install_in_child, specs)
        )
        / "bin"
    )


def find_program(name):
    return str(prepare_bin_directory() / name)


def find_promtool():
    """Return the path of the installed promtool, else of Debian's, or None without apt.

    conda-forge's prometheus package lacks promtool.
    """
    if (installed := shutil.which("promtool")) or not shutil.which("apt-get"):
        return installed
    return str(get_or_build("promtool", "", _unpack_promtool) / "promtool")


def require_host_tools(packages_by_program):
    """Raise RuntimeError if a program in `packages_by_program` is missing, or the user isn't root."""
    if missing := sorted(
        {package for name, package in packages_by_program.items() if not shutil.which(name)}
    ):
        raise RuntimeError(f"required programs are missing; run: apt-get install {' '.join(missing)}")
    if os.geteuid() != 0:
        raise RuntimeError("root privileges are required")


def _install_in_child(specs, prefix):
    # rattler's threads can abort Python as it shuts down, which a forked child never does.
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
        child.submit(_install, specs, prefix, CACHE / "downloads").result()


def _install(specs, prefix, downloads):
    import rattler

    solve_coroutine = rattler.solve(
        ["conda-forge"],
        specs,
        gateway=rattler.Gateway(cache_dir=downloads, show_progress=True),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    records = asyncio.run(solve_coroutine)
    megabytes = sum(record.size or 0 for record in records) / 1e6
    log_progress(f"Downloading {', '.join(specs)}: {megabytes:.0f} MB ...")
    asyncio.run(rattler.install(records, prefix, cache_dir=downloads, show_progress=True))


def _unpack_promtool(target):
    """Extract promtool to `target`. Private package lists avoid root and installing a service."""
    work_directory = target / "apt"
    (work_directory / "partial").mkdir(parents=True)
    options = [f"-oDir::State::Lists={work_directory}", f"-oDir::Cache={work_directory}", "-qq"]
    subprocess.run(["apt-get", *options, "update"], check=True)
    # Before Debian 13, promtool is in the prometheus package.
    for package in ("promtool", "prometheus"):
        if (
            subprocess.run(
                ["apt-get", *options, "download", package], cwd=work_directory, capture_output=True
            ).returncode
            == 0
        ):
            break
    subprocess.run(["dpkg-deb", "--extract", next(work_directory.glob("*.deb")), work_directory], check=True)
    (work_directory / "usr/bin/promtool").rename(target / "promtool")
    shutil.rmtree(work_directory)


if __name__ == "__main__":
    prepare_bin_directory()
