"""`gpuinfo compare`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from gpuinfo.cli.dump_parser import parse_dump
from gpuinfo.cli.options import PATH, add_format_option
from gpuinfo.errors import GpuinfoError
from gpuinfo.fleet.compare import HostFinding, Peer, Traits, compare as compare_peers
from gpuinfo.health.evaluate import judge
from gpuinfo.health.vitals import Vitals
from gpuinfo.records import Inventory
from gpuinfo.render.fleet_findings import format_fleet_findings
from gpuinfo.render.formats import REPORT_FORMATS

MAX_FILE_BYTES = 16 * 2**20

_REMEDY = "Make one file on each host with `gpuinfo dump --format json`."
_NO_GPUS = HostFinding("no-gpus", "warning", (), "it has no AMD GPU", "Run `gpuinfo doctor` there.")


@click.command()
@click.argument("dumps", metavar="DUMP...", nargs=-1, required=True, type=PATH)
@add_format_option(*REPORT_FORMATS)
@click.option("--ignore", metavar="CODE", multiple=True, help="Leave out findings with this code.")
def compare(dumps: tuple[str, ...], output_format: str, ignore: tuple[str, ...]) -> None:
    """Find the hosts that differ from most of their GPU model.

    Each DUMP is output of `gpuinfo dump --format json`, or a directory of them. Exits 1 if it finds an error
    or can't read a dump, and 0 if it finds only warnings or nothing.
    """
    peers = {file: _load_peer(file) for file in _list_files(dumps)}
    # Hosts can share a name, such as localhost.
    name_counts = Counter(peer.name for peer in peers.values())
    for file, peer in peers.items():
        if name_counts[peer.name] > 1:
            peers[file] = peer._replace(name=str(file))
    findings = compare_peers(list(peers.values()), ignore)
    click.echo(format_fleet_findings(findings, len(peers), output_format))
    if any(finding.severity == "error" for finding, _ in findings):
        raise SystemExit(1)


def _list_files(dumps: Sequence[str]) -> Iterator[Path]:
    for path in map(Path, dumps):
        if not path.is_dir():
            yield path
        elif files := sorted(path.glob("[!.]*.[jJ][sS][oO][nN]")):
            yield from files
        else:
            raise GpuinfoError(f"{path} holds no .json file. {_REMEDY}")


def _load_peer(file: Path) -> Peer:
    try:
        inventory = _read_dump(file)
    except GpuinfoError as error:
        return Peer(str(file), {}, [HostFinding("unreadable-dump", "error", (), str(error), _REMEDY)])
    findings = [
        HostFinding(**finding.model_dump(exclude={"nic"})) for finding in judge(inventory, Vitals()).findings
    ]
    gpus = Counter(Traits.of(gpu, inventory.drivers) for gpu in inventory.gpus)
    return Peer(inventory.host or file.stem, gpus, findings if findings or gpus else [_NO_GPUS])


def _read_dump(file: Path) -> Inventory:
    try:
        with file.open("rb") as opened:
            text = opened.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise GpuinfoError(f"the file can't be read: {error.strerror}") from error
    if len(text) > MAX_FILE_BYTES:
        raise GpuinfoError(f"the file is larger than {MAX_FILE_BYTES >> 20} MiB")
    return parse_dump(text)
