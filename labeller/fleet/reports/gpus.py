"""`gpus`: one row for each GPU."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

from gpuinfo.render.formats import format_output
from labeller.fleet.gpu_node import HEALTH_ORDER, GpuNode
from labeller.fleet.report import Report, format_rows
from labeller.state.node_state import NodeState


class _GpuRow(NamedTuple):
    node: str
    address: str | None = None
    product: str | None = None
    serial_number: str | None = None
    health: str = "unknown"
    findings: Sequence[str] = ()
    state: str | None = None
    device_id: str | None = None
    part_number: str | None = None
    unique_id: str | None = None
    oam_id: int | None = None
    gfx_target: str | None = None
    vram_bytes: int | None = None
    mode: str | None = None
    partitions: int | None = None
    driver: str | None = None
    vbios_version: str | None = None
    firmware: object = None


_TABLE_FIELDS = (*_GpuRow._fields[:4], "oam_id", "mode", "vbios_version", "health", "findings")


def build_report(nodes: Iterable[GpuNode], output_format: str) -> Report:
    """Return a row for each GPU of `nodes` in `output_format`, unhealthy GPUs first."""
    rows: list[_GpuRow] = []
    for node in nodes:
        if node.inventory and node.inventory.gpus:
            rows += _build_stored_rows(node, node.inventory, output_format)
            continue
        for traits, count in node.gpus.items():
            firmware = _format_firmware(traits.firmware, output_format)
            row = _GpuRow(node.name, product=traits.model, findings=[], firmware=firmware)
            row = row._replace(device_id=traits.device_id, mode=traits.mode, driver=traits.driver)
            rows += [row] * (count or 1)
    rows.sort(key=lambda row: (HEALTH_ORDER[row.health], row.node))
    get_table = functools.partial(format_rows, _TABLE_FIELDS, map(attrgetter(*_TABLE_FIELDS), rows))
    return Report(format_output(output_format, _GpuRow._fields, rows, get_table=get_table))


@functools.cache
def _format_firmware(versions: tuple[tuple[str, int], ...], output_format: str) -> object:
    if output_format == "json":
        return dict(versions)
    return " ".join(f"{block}={version}" for block, version in versions)


def _build_stored_rows(node: GpuNode, inventory: NodeState, output_format: str) -> Iterator[_GpuRow]:
    errors = [finding for finding in node.findings if finding.severity == "error"]
    unhealthy_addresses = {address for error in errors for address in error.gpus}
    # An error that names no GPU could be about any of them.
    has_host_error = not all(error.gpus for error in errors)
    is_unknown = has_host_error or node.health == "unknown" or not node.is_monitored
    for gpu in inventory.gpus:
        model, traits = inventory.models[gpu.model], node.traits_by_index[gpu.model, gpu.layout]
        if gpu.state == "missing" or gpu.address in unhealthy_addresses:
            health = "unhealthy"
        else:
            health = "unknown" if is_unknown or gpu.state != "settled" else "healthy"
        yield _GpuRow(
            node.name,
            gpu.address,
            traits.model,
            gpu.serial_number,
            health,
            list({finding.code: None for finding in node.findings if gpu.address in finding.gpus}),
            gpu.state,
            traits.device_id,
            model.part_number,
            gpu.unique_id,
            gpu.oam_id,
            model.gfx_target,
            model.vram_bytes,
            traits.mode,
            sum(group.count for group in inventory.layouts[gpu.layout].partitions) or None,
            traits.driver,
            traits.vbios,
            _format_firmware(traits.firmware, output_format),
        )
