"""Counts a pod's requests for GPU resources as the scheduler does: pure functions."""

import re
from collections import Counter
from collections.abc import Mapping

from labeller.kube.node import Json

# The device plugin's resources: whole or virtual GPUs, or the partitions of one mode.
_RESOURCE = re.compile(r"amd\.com/(gpu(_[pv]f)?|[a-z]px_nps[0-9]+)")
# An extended resource is an integer, which the server writes with a suffix from 1000 on.
_QUANTITY = re.compile(r"([0-9]+)(?:e([0-9]{1,2})|([kMGTPE])|([KMGTPE])i)?")


def select_gpu_resources(resources: Mapping[str, str] | None) -> Counter[str]:
    """Return the amounts of the GPU resources in the ResourceList `resources`."""
    items = (resources or {}).items()
    return Counter({name: _parse_quantity(text) for name, text in items if _RESOURCE.fullmatch(name)})


def count_requests(pod_spec: Json) -> Counter[str]:
    """Return the GPU resources that a pod with `pod_spec` holds until it has finished."""
    sidecars, init_peak = Counter[str](), Counter[str]()
    for container in pod_spec.get("initContainers") or ():
        if container.get("restartPolicy") == "Always":
            sidecars += _get_requests(container)
        else:
            init_peak |= sidecars + _get_requests(container)
    running = sum(map(_get_requests, pod_spec["containers"]), sidecars)
    return (running | init_peak) + select_gpu_resources(pod_spec.get("overhead"))


def _get_requests(container: Json) -> Counter[str]:
    """The server has copied a limit without a request into the requests."""
    return select_gpu_resources(container.get("resources", {}).get("requests"))


def _parse_quantity(text: str) -> int:
    if not (match := _QUANTITY.fullmatch(text)):
        return 0
    number, exponent, decimal_suffix, binary_suffix = match.groups(" ")
    power = int(exponent.strip() or 0) + 3 * " kMGTPE".index(decimal_suffix)
    return int(int(number) * 10**power * 1024 ** " KMGTPE".index(binary_suffix))
