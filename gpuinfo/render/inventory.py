"""The output formats of `gpuinfo dump`."""

from collections import Counter
from collections.abc import Iterable, Sequence

from gpuinfo.records import Gpu, Inventory, Partition, ProblemCode
from gpuinfo.render import gpu_columns
from gpuinfo.render.formats import format_output
from gpuinfo.render.table import format_columns, format_gibibytes
from gpuinfo.text import printable

FORMATS = ("table", "json", "yaml", "csv")


def format_inventory(inventory: Inventory, output_format: str, column_names: Sequence[str] = ()) -> str:
    """Return `inventory` in `output_format`, one of FORMATS. `column_names` limits a table or CSV."""
    if output_format == "yaml":
        return _format_yaml(inventory)
    fields = column_names or gpu_columns.COLUMNS
    rows = gpu_columns.build_rows(inventory, fields)

    def get_table() -> str:
        header = [name.upper() for name in column_names]
        return format_columns(header, rows) if column_names else _format_default_table(inventory)

    return format_output(output_format, fields, rows, get_table=get_table, get_document=lambda: inventory)


def _format_default_table(inventory: Inventory) -> str:
    if any(problem.code == ProblemCode.BUS_UNREADABLE for problem in inventory.problems):
        return "The GPUs can't be read."
    if not inventory.gpus:
        return printable(f"No AMD GPU found{f' on {inventory.host}' if inventory.host else ''}.")
    versions = {driver.name: driver.version for driver in inventory.drivers}
    header = "HOST ADDRESS NAME ID TARGET DRIVER MODE VRAM CUS NUMA"
    rows = [
        [
            inventory.host,
            gpu.address,
            gpu.product_name,
            gpu.device_id,
            gpu.gfx_target,
            _join_known(" ", [gpu.driver, versions.get(gpu.driver or "")]),
            format_partition_mode(gpu),
            _format_per_partition(map(_format_vram, gpu.partitions)),
            _format_per_partition(partition.cu_count for partition in gpu.partitions),
            gpu.numa_node,
        ]
        for gpu in inventory.functions
    ]
    return format_columns(header.split(), rows)


def format_partition_mode(gpu: Gpu) -> str | None:
    """Return the compute and memory partition modes of `gpu`, as "CPX/NPS4", or None if it has neither."""
    return _join_known("/", [gpu.compute_partition, gpu.memory_partition])


def _join_known(separator: str, parts: Iterable[str | None]) -> str | None:
    return separator.join(filter(None, parts)) or None


def _format_vram(partition: Partition) -> str | None:
    size = format_gibibytes(partition.vram_bytes)
    return f"~{size}" if partition.vram_estimated else size


def _format_per_partition(values: Iterable[object]) -> str | None:
    """As "304" for a whole GPU, and "8 x 38" for a partitioned one."""
    counts = Counter(values)
    template = "{count} x {value}" if counts.total() > 1 else "{value}"
    del counts[None]
    return _join_known(", ", (template.format(count=count, value=value) for value, count in counts.items()))


def _format_yaml(inventory: Inventory) -> str:
    import yaml

    class Dumper(yaml.CSafeDumper):
        def represent_text(self, text: str) -> yaml.ScalarNode:
            # Other YAML readers take ids such as 1e50 or 09 for numbers.
            style = '"' if text[:1] in "0123456789+-." else None
            return self.represent_scalar("tag:yaml.org,2002:str", text, style)

    Dumper.add_representer(str, Dumper.represent_text)
    return yaml.dump(inventory.model_dump(mode="json"), Dumper=Dumper, sort_keys=False).rstrip("\n")
