"""The text of a Node Feature Discovery file: this program's block, and then all other lines."""

import calendar
import time
from collections.abc import Mapping
from typing import NamedTuple

from labeller.labels.definitions import get_kind
from labeller.timestamps import TIME_FORMAT, format_time

_BEGIN, _END = "# amdgpu-labeller: begin", "# amdgpu-labeller: end"
# NFD applies this to every line below it, up to the next one.
_EXPIRY = "# +expiry-time="
_NEVER = "9999-12-31T23:59:59Z"


class Contents(NamedTuple):
    labels: Mapping[str, str]
    # When NFD stops using the labels; None for never.
    expiry: int | None
    other_lines: tuple[str, ...]


def parse_contents(text: str) -> Contents:
    """Parse `text`. Every key of the labeller's kinds counts as its label, also outside its block."""
    labels, expiries, other_lines = {}, [], []
    in_block = False
    for line in text.removesuffix("\n").split("\n") if text else ():
        key, _, value = line.strip().partition("=")
        if key in (_BEGIN, _END):
            in_block = key == _BEGIN
        elif get_kind(key):
            labels[key] = value
        elif in_block and f"{key}=" == _EXPIRY:
            expiries.append(value)
        else:
            other_lines.append(line)
    return Contents(labels, _parse_timestamp(expiries[0]) if expiries else None, tuple(other_lines))


def render_contents(contents: Contents) -> str:
    """Return the file's text for `contents`. The block's markers are written only with an expiry."""
    lines = [f"{key}={value}" for key, value in sorted(contents.labels.items())]
    if lines and contents.expiry is not None:
        lines = [_BEGIN, _EXPIRY + format_time(contents.expiry), *lines, _EXPIRY + _NEVER, _END]
    return "".join(f"{line}\n" for line in (*lines, *contents.other_lines))


def _parse_timestamp(timestamp: str) -> int | None:
    try:
        return calendar.timegm(time.strptime(timestamp, TIME_FORMAT))
    except ValueError:
        return None
