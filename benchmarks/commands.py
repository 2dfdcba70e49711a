"""Every feature that needs no cluster, through the commands and the library, at three sizes.

With ROCM_SMI set to that program's path, `gpuinfo dump` is also checked and timed against it, which needs
bwrap. `python -m benchmarks.commands SYSFS_ROOT...` does only that, on the trees given.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

import gpuinfo
from benchmarks.report import format_milliseconds, print_table
from tools.process import CLEAN_ENVIRONMENT, GPUINFO, LABELLER
from tools.samples import Machine, load_description

ROUNDS = 7
_IMPORTS = "import click, pydantic, pyudev, kubernetes"


def _build_hosts():
    cpx_host = load_description("mi300x-cpx") | {"minor_limit": False, "links": True}
    replicated_gpus = [
        gpu | {"address": f"{domain:04x}{gpu['address'][4:]}", "hive": 100 + domain}
        for domain in range(10)
        for gpu in cpx_host["gpu"]
    ]
    return {
        "1 GPU": load_description("radeon") | {"links": True},
        "64 partitions": cpx_host,
        "640": cpx_host | {"gpu": replicated_gpus},
    }


def _run_command(*command):
    subprocess.run(
        command, env=CLEAN_ENVIRONMENT, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )


def _read_first_line(*command):
    with subprocess.Popen(command, env=CLEAN_ENVIRONMENT, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.kill()


def _build_cases(root):
    root_flag, snapshot, features = (
        f"--sysfs-root={root}",
        root.with_name("snapshot.tgz"),
        root.with_name("features"),
    )
    dump = gpuinfo.discover(root).model_dump_json()
    dumps = [root.with_name(f"{host}.json") for host in ("one", "two", "three")]
    for path in dumps:
        path.write_text(json.dumps(json.loads(dump) | {"host": path.stem}))

    def write_features():
        features.unlink(missing_ok=True)
        _run_command(LABELLER, root_flag, "--once", f"--output-file={features}")

    return {
        f"`python -c '{_IMPORTS}'`": lambda: _run_command(sys.executable, "-c", _IMPORTS),
        **{
            f"`gpuinfo {arguments}`": lambda arguments=arguments: _run_command(
                GPUINFO, *arguments.split(), root_flag
            )
            for arguments in (
                "dump",
                "dump --format json",
                "dump --format yaml",
                "dump --format csv",
                "dump --columns address,serial_number",
                "dump --format json --links",
                "devices",
                "devices --format json",
                "topology",
                "doctor",
                "doctor --format json",
            )
        },
        "`gpuinfo schema`": lambda: _run_command(GPUINFO, "schema"),
        "`gpuinfo compare` of three dumps": lambda: _run_command(GPUINFO, "compare", *dumps),
        "`gpuinfo snapshot`": lambda: _run_command(GPUINFO, "snapshot", "--force", snapshot, root_flag),
        "`gpuinfo dump` of that snapshot": lambda: _run_command(GPUINFO, "dump", f"--sysfs-root={snapshot}"),
        "`gpuinfo watch`, first line": lambda: _read_first_line(GPUINFO, "watch", root_flag),
        "`k8s-node-labeller --dry-run`": lambda: _run_command(LABELLER, root_flag, "--dry-run"),
        "`k8s-node-labeller --once --output-file`": write_features,
        "`discover()`": lambda: gpuinfo.discover(root),
        "`discover(links=True)`": lambda: gpuinfo.discover(root, links=True),
        "`discover()` of a snapshot": lambda: gpuinfo.discover(snapshot),
        "`visible_devices()`": lambda: gpuinfo.visible_devices(root, env={}),
        "`diagnose()`": lambda: gpuinfo.diagnose(root),
        "`next(watch())`": lambda: next(gpuinfo.watch(root)),
        "`Inventory.model_validate_json()`": lambda: gpuinfo.Inventory.model_validate_json(dump),
    }


def _time_interleaved(calls):
    """Return the duration in seconds of each of `calls` in every round. Interleaving spreads noise evenly."""
    seconds = {name: [] for name in calls}
    for _ in range(ROUNDS):
        for name, call in calls.items():
            started = time.perf_counter()
            call()
            seconds[name].append(time.perf_counter() - started)
    return seconds


def _run_with_sysfs(root, program, *arguments):
    """Return the stdout of `program`, run with `root` mounted at /sys and no GPU device files."""
    mounts = ["--ro-bind", "/", "/", "--dev", "/dev", "--tmpfs", "/dev/shm", "--ro-bind", root, "/sys"]
    # rocm-smi is a script for the Python that is installed beside it.
    path = f"{Path(program).parent}:{CLEAN_ENVIRONMENT['PATH']}"
    command = ["bwrap", *mounts, program, *arguments]
    return subprocess.run(command, env=CLEAN_ENVIRONMENT | {"PATH": path}, capture_output=True).stdout


def _count_matching_devices(dump, cards):
    """Compare each device's bus, KFD node and target.

    rocm-smi reports a partition's index as the PCI function number.
    """
    gpuinfo_devices = {
        (
            f"{gpu['address'][:-1]}{int(gpu['address'][-1]) | part['index']}",
            part["kfd_node"],
            gpu["gfx_target"],
        )
        for gpu in dump["gpus"]
        for part in gpu["partitions"]
    }
    rocm_devices = {
        (card["PCI Bus"].lower(), int(card["Node ID"]), card["GFX Version"]) for card in cards.values()
    }
    return f"{len(gpuinfo_devices & rocm_devices)} of {len(gpuinfo_devices | rocm_devices)}"


def compare_with_rocm_smi(program, roots):
    rows = []
    for name, root in roots.items():
        _run_command(
            GPUINFO, "dump", f"--sysfs-root={root}"
        )  # writes bytecode, which bwrap's read-only mount prevents
        run_gpuinfo = partial(_run_with_sysfs, root, GPUINFO, "dump", "--format=json")
        run_rocm_smi = partial(_run_with_sysfs, root, program, "--showbus", "--showproductname", "--json")
        if not (output := run_rocm_smi()).startswith(b"{"):
            rows.append([name, "", "refuses this tree", "", ""])
            continue
        seconds = _time_interleaved({"gpuinfo": run_gpuinfo, "rocm-smi": run_rocm_smi})
        ratio = median(seconds["rocm-smi"]) / median(seconds["gpuinfo"])
        agreement = _count_matching_devices(json.loads(run_gpuinfo()), json.loads(output))
        rows.append([name, *map(format_milliseconds, seconds.values()), f"{ratio:.1f}", agreement])
    header = ["", "`gpuinfo dump`", "`rocm-smi`", "times sooner", "devices that agree"]
    print_table("Beside rocm-smi, both as JSON and under bwrap, ms", header, rows)


def run_benchmark():
    with tempfile.TemporaryDirectory() as directory:
        roots = {
            name: Machine(Path(directory, name, "sys"), host).root for name, host in _build_hosts().items()
        }
        by_host = [_time_interleaved(_build_cases(root)) for root in roots.values()]
        rows = [
            [feature, *(format_milliseconds(host[feature]) for host in by_host)] for feature in by_host[0]
        ]
        print_table("Commands and the library, ms", ["", *roots], rows)
        if program := os.environ.get("ROCM_SMI"):
            del roots["640"]  # no real host is that large
            for root in roots.values():
                for node in root.glob("class/kfd/kfd/topology/nodes/*"):
                    (node / "io_links").mkdir(exist_ok=True)  # rocm-smi requires it for CPU nodes too
            compare_with_rocm_smi(program, roots)


if __name__ == "__main__":
    compare_with_rocm_smi(os.environ["ROCM_SMI"], {root: root for root in sys.argv[1:]})
