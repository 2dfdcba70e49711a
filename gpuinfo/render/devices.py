"""The output of `gpuinfo devices`."""

from collections.abc import Sequence

from gpuinfo.discovery.visible import VisibleDevice
from gpuinfo.render.formats import format_output
from gpuinfo.render.table import format_columns, format_gibibytes

_HEADER = ("INDEX", "ADDRESS", "PART", "UUID", "TARGET", "VRAM", "USED", "RENDER NODE", "CARD NODE")


def format_devices(devices: Sequence[VisibleDevice], output_format: str) -> str:
    """Return `devices` in `output_format`, which is table or json."""
    rows = map(_build_row, devices)
    table = format_columns(_HEADER, rows) if devices else "A HIP process would see no device."
    return format_output(output_format, get_table=lambda: table, get_document=lambda: devices)


def _build_row(device: VisibleDevice) -> tuple[object, ...]:
    identity = device.index, device.address, device.partition, device.uuid, device.gfx_target
    sizes = map(format_gibibytes, (device.vram_bytes, device.vram_used_bytes))
    return *identity, *sizes, device.render_node, device.card_node
