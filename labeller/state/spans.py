"""When each subject has failed recently, which shows whether it flaps and adds up its hardware errors."""

from collections import defaultdict
from collections.abc import Sequence, Set
from typing import NamedTuple

from labeller.state.stored import Timestamp

# The window of recent spans is this many fault delays long, which is ten minutes by default.
WINDOW_FACTOR = 20
# The kind of span that all hardware errors of a subject share. Any other kind is a code, whose spans only
# mark when its fault ended.
HARDWARE = "hardware"
_MAX_SPANS_PER_KEY = 30

# A kind and a subject.
SpanKey = tuple[str, str | None]


class Span(NamedTuple):
    """A time without a gap in which `subject` failed. `end` is None while it lasts."""

    kind: str
    subject: str | None
    start: Timestamp
    end: Timestamp | None

    @property
    def changed_at(self) -> float:
        """Its end or, while it lasts, its start."""
        return self.start if self.end is None else self.end


def update_spans(
    previous: Sequence[Span], failing: Set[SpanKey], now: float, delay_seconds: float
) -> tuple[Span, ...]:
    """Return the spans after `previous`, in which exactly the keys in `failing` have an open one.

    A key's closed spans are dropped together, once it has neither failed nor recovered for a window.
    """
    spans_by_key: dict[SpanKey, list[Span]] = defaultdict(list, {key: [] for key in failing})
    for kind, subject, start, end in previous:
        # A time in the future means that the clock was set back.
        is_open = end is None and (kind, subject) in failing
        end = None if is_open else min(now if end is None else end, now)
        spans_by_key[kind, subject].append(Span(kind, subject, min(start, now), end))
    updated = []
    for key, spans in sorted(spans_by_key.items(), key=lambda item: str(item[0])):
        if spans and now >= spans[-1].changed_at + WINDOW_FACTOR * delay_seconds:
            spans[:] = [span for span in spans if span.end is None]
        if key in failing and not (spans and spans[-1].end is None):
            spans.append(Span(*key, now, None))
        updated += spans[-_MAX_SPANS_PER_KEY:]
    return tuple(updated)


def count_spans(spans: Sequence[Span], key: SpanKey) -> int:
    """Return how many of `spans` belong to `key`."""
    return sum(span[:2] == key for span in spans)


def get_remaining_seconds(spans: Sequence[Span], key: SpanKey, now: float, delay_seconds: float) -> float:
    """Return how much longer `key` must fail for its `spans` in the window to add up to `delay_seconds`."""
    ends = ((span.start, now if span.end is None else span.end) for span in spans if span[:2] == key)
    total = sum(end - start for start, end in ends if end > now - WINDOW_FACTOR * delay_seconds)
    return round(delay_seconds - total, 3)


def list_deadlines(spans: Sequence[Span], now: float, delay_seconds: float) -> list[float]:
    """Return when the open ones of `spans` add up to `delay_seconds`, and when the closed ones expire."""
    latest = {(span.kind, span.subject): span for span in spans}
    return [
        *(
            now + get_remaining_seconds(spans, key, now, delay_seconds)
            for key in latest
            if latest[key].end is None
        ),
        *(
            latest[span.kind, span.subject].changed_at + WINDOW_FACTOR * delay_seconds
            for span in spans
            if span.end
        ),
    ]
