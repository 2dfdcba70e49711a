"""`history`: one row for each episode of hardware errors."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from operator import attrgetter
from typing import NamedTuple

from gpuinfo import format_names
from gpuinfo.render.formats import format_output
from labeller.fleet.gpu_node import GpuNode
from labeller.fleet.report import Report, format_rows
from labeller.labels.definitions import HISTORY_ANNOTATION
from labeller.state.annotation import UnreadableAnnotationError
from labeller.state.history import History
from labeller.state.history_annotation import decode_history
from labeller.timestamps import format_time


class _EpisodeRow(NamedTuple):
    node: str
    address: str
    serial_number: str | None
    part_number: str | None
    oam_id: int | None
    code: str
    message: str
    first_seen: str
    last_seen: str | None


_TABLE_FIELDS = (*_EpisodeRow._fields[:6], "first_seen", "last_seen", "message")


def build_report(nodes: Iterable[GpuNode], output_format: str) -> Report:
    """Return a row for each episode in the histories of `nodes` in `output_format`, latest first."""
    rows: list[_EpisodeRow] = []
    names_by_error = defaultdict(list)
    for node in nodes:
        if text := (node.item["metadata"].get("annotations") or {}).get(HISTORY_ANNOTATION):
            try:
                if (history := decode_history(text)).node not in (None, node.name):
                    raise UnreadableAnnotationError("another Node's")
                rows += _build_rows(node.name, history)
            except UnreadableAnnotationError as error:
                names_by_error[str(error)].append(node.name)
    rows.sort(key=attrgetter("node", "address"))
    rows.sort(key=attrgetter("first_seen"), reverse=True)

    notes = [
        f"Warning: {format_names(names)}: the history annotation is {error}, so it isn't shown."
        for error, names in names_by_error.items()
    ]
    notes += [] if rows else ["No episode of hardware errors is recorded."]
    format_table = partial(format_rows, _TABLE_FIELDS, map(attrgetter(*_TABLE_FIELDS), rows))
    text = format_output(output_format, _EpisodeRow._fields, rows, get_table=format_table if rows else str)
    return Report(text, note=" ".join(notes))


def _build_rows(node_name: str, history: History) -> Iterator[_EpisodeRow]:
    for gpu in history.gpus:
        for episode in gpu.episodes:
            yield _EpisodeRow(
                node_name,
                gpu.address,
                gpu.serial_number,
                gpu.part_number,
                gpu.oam_id,
                episode.code,
                episode.message,
                format_time(episode.first_seen),
                None if episode.last_seen is None else format_time(episode.last_seen),
            )
