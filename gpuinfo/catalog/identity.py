"""Identifies a GPU from its ids, its names and the catalog."""

from collections.abc import Mapping
from typing import NamedTuple, TypeVar

from gpuinfo.catalog import chips, products
from gpuinfo.catalog.chips import Chip
from gpuinfo.catalog.names import get_built_in_name, get_sole_model_name
from gpuinfo.catalog.short_names import parse_model, parse_series
from gpuinfo.records import BoardType

T = TypeVar("T")

# What libdrm calls a GPU that its table lacks.
GENERIC_NAME = "AMD Radeon Graphics"


class Model(NamedTuple):
    product_name: str | None
    product: str | None
    series: str | None


def has_id(ids: str, device_id: str | None) -> bool:
    """Return whether the table key `ids`, such as "6600-6631 6fdf", covers `device_id`."""
    return device_id is not None and any(span[:4] <= device_id <= span[-4:] for span in ids.split())


def is_virtual(device_id: str | None, *, has_parent: bool = False) -> bool:
    """Return whether a function is virtual: by `has_parent` on a host, or by `device_id` in a guest."""
    return has_parent or has_id(products.VIRTUAL_FUNCTION_IDS, device_id)


def _find_by_id(table: Mapping[str, T], device_id: str | None) -> T | None:
    return next((row for ids, row in table.items() if has_id(ids, device_id)), None)


def identify_chip(device_id: str | None, gc_version: str | None) -> Chip:
    """Return the chip as the driver identifies it: by `device_id` if it lists that, else by `gc_version`."""
    if listed := _find_by_id(chips.BY_DRIVER_ID, device_id):
        return listed
    version = gc_version or _find_by_id(chips.GC_VERSION_BY_ID, device_id)
    return chips.BY_GC_VERSION.get(version or "", Chip())


def select_gfx_target(kfd_target: str | None, catalog_target: str | None) -> str | None:
    """Return `kfd_target`, or `catalog_target` where a kernel reports a target that no compiler has."""
    return kfd_target if kfd_target in chips.COMPILER_TARGETS else catalog_target or kfd_target


def identify_model(
    device_id: str | None,
    revision: str | None,
    chip: Chip,
    *,
    board_name: str | None = None,
    table_name: str | None = None,
    cu_count: int | None = None,
) -> Model:
    """Return the names of the GPU with `device_id`, `revision` and `chip`.

    `board_name` is from the board's EEPROM, and `table_name` from libdrm's table. `cu_count` distinguishes
    models that share a name.
    """
    fallback_name = None if table_name else get_sole_model_name(device_id)
    catalog_name = get_built_in_name(device_id, revision) or fallback_name
    product_name = board_name or table_name or catalog_name
    if product_name is None and device_id and revision:
        product_name = GENERIC_NAME

    # A table's spelling is the same on every vendor's board, so it takes precedence.
    names = [catalog_name] if catalog_name else [name for name in (table_name, board_name) if name]
    if candidates := products.MODELS_BY_CU_COUNT.get(names[0] if names else ""):
        board_model = parse_model(board_name or "")
        product = board_model if board_model in candidates.values() else candidates.get(cu_count or 0)
    else:
        product = next(filter(None, map(parse_model, names)), None)
    series = next(filter(None, map(parse_series, names)), None) or _infer_series(device_id, chip)
    return Model(product_name, product, series)


def _infer_series(device_id: str | None, chip: Chip) -> str | None:
    revision_series = {parse_series(name) for name in products.BY_REVISION.get(device_id or "", ())}
    if len(revision_series) == 1 and None not in revision_series:
        return revision_series.pop()
    if chip.gfx_target in chips.INSTINCT_TARGETS:
        return "Instinct"
    is_radeon = chip.integrated or (chip.gfx_target or "").startswith(chips.RADEON_TARGET_PREFIXES)
    return "Radeon" if is_radeon else None


def get_board_type(device_id: str | None, chip: Chip, board_name: str | None) -> BoardType | None:
    """Return the board type that `board_name`, `device_id` or `chip` implies.

    Returns None for an Instinct that is newer than the catalog, whose board_info must be read.
    """
    if "OAM" in (board_name or "").split():
        return "oam"
    if board := products.INSTINCT.get(device_id or ""):
        return board.board_type
    is_card = chip.family and chip.integrated is False and chip.gfx_target not in chips.INSTINCT_TARGETS
    return "cem" if is_card and not is_virtual(device_id) else None
