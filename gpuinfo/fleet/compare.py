"""Compares hosts with the others of their GPU model. It reads nothing itself."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from gpuinfo.catalog import identity
from gpuinfo.health.checks.base import Severity
from gpuinfo.health.findings import validate_ignored_codes
from gpuinfo.health.registry import CHECKS, FindingCode
from gpuinfo.records import Driver, Gpu


class Traits(NamedTuple):
    """What GPUs of one model are expected to share. None is unknown, and is never compared."""

    model: str
    device_id: str | None = None
    driver: str | None = None
    mode: str | None = None
    vbios: str | None = None
    # Each is a block and its version.
    firmware: tuple[tuple[str, int], ...] = ()

    @classmethod
    def of(cls, gpu: Gpu, drivers: Sequence[Driver] = ()) -> "Traits":
        """Return the traits of `gpu`, on a host whose loaded modules are `drivers`."""
        modes = gpu.compute_partition, gpu.memory_partition
        # Older records have only the blocks that labels name, in which SDMA0 is the file sdma.
        versions = {item.block.lower().removesuffix("0"): item.version for item in gpu.firmware}
        versions |= {item.block: item.version for item in gpu.firmware_files}
        return cls(
            _get_model_name(gpu),
            gpu.device_id,
            _describe_driver(gpu, drivers),
            "{}_{}".format(*modes).lower() if all(modes) else None,
            gpu.vbios_version,
            tuple((block, version) for block, version in sorted(versions.items()) if version),
        )


def _get_model_name(gpu: Gpu) -> str:
    if gpu.product:
        return gpu.product
    chip = identity.identify_chip(gpu.device_id, None)
    product = identity.identify_model(gpu.device_id, gpu.revision, chip, board_name=gpu.product_name).product
    return product or gpu.product_name or (f"device {gpu.device_id}" if gpu.device_id else "unknown")


def _describe_driver(gpu: Gpu, drivers: Sequence[Driver]) -> str | None:
    module = next((driver for driver in drivers if driver.name == gpu.driver), None)
    if gpu.driver == "amdgpu":
        return (module.version or "in-tree") if module else None
    return f"{gpu.driver} {module.version}" if module and module.version else gpu.driver


class HostFinding(NamedTuple):
    """Like a Finding, but cheap enough to make for each of thousands of hosts."""

    code: str
    severity: Severity
    gpus: tuple[str, ...]
    message: str
    remedy: str


class Peer(NamedTuple):
    """One host of a fleet."""

    name: str
    # How many physical GPUs have each set of traits; 0 where the number is unknown.
    gpus: Mapping[Traits, int]
    findings: Sequence[HostFinding] = ()


class FleetFinding(NamedTuple):
    finding: HostFinding
    # Empty where a model's hosts are evenly split, so that none is an outlier.
    hosts: Sequence[str]


# For each code, the name of what is compared and the remedy.
_ASPECTS = {
    "fewer-gpus": ("GPU count", "Run `gpuinfo doctor` there, and look for the GPU with `lspci -d 1002:`."),
    "more-gpus": ("GPU count", "If the others were built with as many, they have lost GPUs."),
    "odd-driver": ("driver", "Install the same driver on all of them."),
    "odd-firmware": ("firmware", "Install the same firmware on all of them."),
    "odd-vbios": ("VBIOS", "Flash the same VBIOS on all of them."),
    "odd-mode": ("mode", "Repartition the GPUs, or ignore this code if the modes differ on purpose."),
}
_RANKS = {code: rank for rank, code in enumerate([*CHECKS, *_ASPECTS])}
# What `gpuinfo compare` and `kubectl amdgpu check` report for a host whose findings are unavailable.
_REPORT_CODES = (
    *("no-gpus", "unreadable-dump"),
    *("labels-only", "no-labeller", "labeller-gone", "unreadable-inventory", "no-verdict", "unhealthy"),
    *("node-not-ready", "stale-labels"),
)

# A code, and for firmware a block.
_Topic = tuple[str, str]
# A host's GPUs of one model can differ among themselves.
_Values = frozenset[int] | frozenset[str]
_Profile = frozenset[tuple[_Topic, _Values]]


def compare(peers: Iterable[Peer], ignore: Collection[str] = ()) -> list[FleetFinding]:
    """Return the findings of `peers`, and how each differs from most hosts of its model, errors first.

    Findings whose code is in `ignore` are omitted. Raises GpuinfoError if `ignore` has an unknown code.
    """
    hosts: dict[HostFinding, list[str]] = defaultdict(list)
    equal_hosts: dict[tuple[tuple[tuple[Traits, int], ...], bool], list[str]] = defaultdict(list)
    for peer in peers:
        for finding in dict.fromkeys(peer.findings):
            hosts[finding].append(peer.name)
        # A loss that is already an error needs no warning too.
        has_missing_gpu = any(finding.code == FindingCode.GPU_MISSING for finding in peer.findings)
        equal_hosts[tuple(peer.gpus.items()), has_missing_gpu].append(peer.name)

    by_model: dict[tuple[str, str | None], dict[_Profile, list[str]]] = defaultdict(lambda: defaultdict(list))
    for (gpus, has_missing_gpu), names in equal_hosts.items():
        for model in dict.fromkeys((traits.model, traits.device_id) for traits, _ in gpus):
            counts = {traits: count for traits, count in gpus if (traits.model, traits.device_id) == model}
            by_model[model][_get_profile(counts, has_missing_gpu)] += names
    for (model_name, _), profiles in by_model.items():
        for finding, outliers in _find_outliers(model_name, profiles):
            hosts[finding] += outliers

    # A newer host may report a code that this release lacks.
    known_codes = dict.fromkeys([*_RANKS, *_REPORT_CODES, *(finding.code for finding in hosts)])
    ignore = validate_ignored_codes(ignore, known_codes)
    entries = (FleetFinding(finding, sorted(names)) for finding, names in hosts.items())
    return sorted((entry for entry in entries if entry.finding.code not in ignore), key=_get_sort_key)


def _get_sort_key(entry: FleetFinding) -> tuple[object, ...]:
    finding = entry.finding
    rank = _RANKS.get(finding.code, len(_RANKS))
    return finding.severity != "error", rank, finding.code, -len(entry.hosts), entry.hosts, finding


def _get_profile(gpus: Mapping[Traits, int], has_missing_gpu: bool) -> _Profile:
    values: dict[_Topic, set[int | str | None]] = defaultdict(set)
    if all(gpus.values()) and not has_missing_gpu:
        values["fewer-gpus", ""].add(sum(gpus.values()))
    for traits in gpus:
        values["odd-driver", ""].add(traits.driver)
        values["odd-vbios", ""].add(traits.vbios)
        values["odd-mode", ""].add(traits.mode)
        for block, version in traits.firmware:
            values["odd-firmware", block].add(version)
    known = ((topic, frozenset(found) - {None}) for topic, found in values.items())
    return frozenset((topic, found) for topic, found in known if found)  # type: ignore[misc]


def _find_outliers(model: str, profiles: Mapping[_Profile, list[str]]) -> Iterator[FleetFinding]:
    counts_by_topic: dict[_Topic, Counter[_Values]] = defaultdict(Counter)
    for profile, names in profiles.items():
        for topic, values in profile:
            counts_by_topic[topic][values] += len(names)
    majority = {topic: _find_majority(topic, host_counts) for topic, host_counts in counts_by_topic.items()}

    for (code, block), host_counts in sorted(counts_by_topic.items()):
        if majority[code, block] is None:
            most_common = sorted(host_counts.items(), key=lambda item: (-item[1], sorted(item[0])))[:4]
            shares = ", ".join(
                f"{count:,} with {_format_values(values, block)}" for values, count in most_common
            )
            yield _make_warning(code, f"{model} nodes have no usual {_ASPECTS[code][0]}: {shares}", [])

    for profile, names in profiles.items():
        differences: dict[str, list[tuple[str, _Values, _Values]]] = defaultdict(list)
        for (code, block), values in sorted(profile):
            if (expected := majority[code, block]) not in (None, values):
                differences[code].append((block, values, expected))
        for code, parts in differences.items():
            actual_text = ", ".join(_format_values(values, block) for block, values, _ in parts)
            expected_text = ", ".join(_format_values(expected, block) for block, _, expected in parts)
            block, values, expected = parts[0]
            host_counts = counts_by_topic[code, block]
            share = f"{host_counts[expected]:,} of {host_counts.total():,} {model} nodes"
            reported = "more-gpus" if code == "fewer-gpus" and sorted(values) > sorted(expected) else code
            message = f"{_ASPECTS[code][0]} {actual_text}, but {share} have {expected_text}"
            yield _make_warning(reported, message, names)


def _find_majority(topic: _Topic, host_counts: Counter[_Values]) -> _Values | None:
    max_count = max(host_counts.values())
    leaders = [values for values, count in host_counts.items() if count == max_count]
    if topic[0] == "fewer-gpus":
        return max(leaders, key=sorted)  # GPUs are lost, and not gained
    return leaders[0] if len(leaders) == 1 else None


def _format_values(values: _Values, block: str) -> str:
    return f"{block} {' and '.join(map(str, sorted(values)))}".strip()


def _make_warning(code: str, message: str, hosts: list[str]) -> FleetFinding:
    return FleetFinding(HostFinding(code, "warning", (), message, _ASPECTS[code][1]), hosts)
