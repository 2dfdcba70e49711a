"""Writes labels to a feature file, from which Node Feature Discovery (NFD) copies them to the Node."""

import contextlib
import os
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from gpuinfo.files import write_atomically
from labeller.errors import LabellerError
from labeller.labels.definitions import get_kind
from labeller.labels.plan import CurrentMetadata, Patch, Planner, WriteResult, apply_merge_patch
from labeller.outputs.base import MetadataSource
from labeller.outputs.feature_format import parse_contents, render_contents
from labeller.outputs.metadata import MetadataOutput
from labeller.retry import find_earliest

# NFD ignores a larger file.
MAX_BYTES = 65536
# Labels that aren't renewed expire after this long. Half of it must outlast a reboot.
LIFETIME_SECONDS = 3600
POLL_SECONDS = 5
# NFD rescans at the directory's first event, which is the temporary file's, and drops the others for 1 s.
TOUCH_DELAY_SECONDS = 1.1
# By field of CurrentMetadata and Patch.
_SUFFIXES = {"annotation": "inventory", "history": "history", "acknowledged": "acknowledged"}


class FeatureFile(MetadataSource):
    """Polls the file at `path`. Each annotation is in a sibling whose leading dot makes NFD skip it.

    With `expires`, labels have an expiry time by `wall_clock`. All I/O raises LabellerError.
    """

    current: CurrentMetadata

    def __init__(self, path: str, *, expires: bool, wall_clock: Callable[[], float] = time.time) -> None:
        self.name, self._path = path, Path(os.path.realpath(path))
        self._annotation_paths = {
            field: self._path.with_name(f".{self._path.name}.{suffix}") for field, suffix in _SUFFIXES.items()
        }
        self._expires, self._wall_clock = expires, wall_clock
        self._poll_at, self._was_written = 0.0, False
        self._touch_at: float | None = None
        self._text, self._contents = "", parse_contents("")
        self.load()
        if not self._path.parent.is_dir():
            raise LabellerError(f"can't write {path}: its directory doesn't exist; create it, or mount it")

    def refresh(self, now: float) -> None:
        if self._was_written:
            self._was_written, self._touch_at = False, now + TOUCH_DELAY_SECONDS
        elif self._touch_at is not None and now >= self._touch_at:
            self._touch()
        if now >= self._poll_at:
            self._poll_at, self.last_error = now + POLL_SECONDS, None
            try:
                self.load()
            except LabellerError as error:
                self.last_error = error
        self.deadline = find_earliest(self._poll_at, self._touch_at)

    def load(self) -> None:
        """Read the files into `current`. An unreadable annotation counts as absent."""
        if (text := self._read(self._path)) != self._text:
            self._text, self._contents = text, parse_contents(text)
        labels, texts = self._contents.labels, {}
        for field, path in self._annotation_paths.items():
            with contextlib.suppress(LabellerError):
                texts[field] = self._read(path)
        owned = frozenset(key for key in labels if (kind := get_kind(key)) and kind.tracked)
        self.current = CurrentMetadata(labels, owned, written=frozenset(), **texts)

    def needs_rewrite(self) -> bool:
        """Return whether the labels are due for renewal, or are below another program's directives."""
        return self._render(self.current.labels) != self._text

    def save(self, labels: Mapping[str, str], patch: Patch | None = None) -> None:
        """Store `labels` with the other lines of the last `load`, and the annotations of `patch`."""
        if (text := self._render(labels)) != self._text:
            self._replace(self._path, text)
            self._was_written, self.deadline = bool(text), 0
        try:
            # After the labels, so that a failure doesn't block those.
            for field, path in self._annotation_paths.items():
                if patch and (annotation := getattr(patch, field)) is not None:
                    self._replace(path, annotation)
        finally:
            self.load()

    def flush(self) -> None:
        """Before an exit, wait until NFD accepts events again, and notify it of the last write."""
        if self._was_written or self._touch_at is not None:
            time.sleep(TOUCH_DELAY_SECONDS)
            self._touch()

    def _render(self, labels: Mapping[str, str]) -> str:
        now, expiry = int(self._wall_clock()), self._contents.expiry
        if not LIFETIME_SECONDS / 2 < (expiry or 0) - now <= LIFETIME_SECONDS:
            expiry = now + LIFETIME_SECONDS
        return render_contents(
            self._contents._replace(labels=labels, expiry=expiry if self._expires else None)
        )

    def _read(self, path: Path) -> str:
        try:
            if not path.exists():
                return ""
            if not path.is_file() or path.stat().st_size > MAX_BYTES:
                raise LabellerError(f"{self.name} is not a plain file of at most 64 KiB; choose another name")
            return path.read_text(encoding="utf-8-sig", errors="surrogateescape")
        except OSError as error:
            raise self._make_error("read", error) from error

    def _replace(self, path: Path, text: str) -> None:
        """An empty `text` removes the file."""
        content = text.encode(errors="surrogateescape")
        if len(content) > MAX_BYTES:
            raise LabellerError(f"{self.name} would exceed NFD's 64 KiB; give the labeller a file of its own")
        try:
            if content:
                write_atomically(path, content, mode=0o644, suffix=self._path.name)
            else:
                path.unlink(missing_ok=True)
        except OSError as error:
            raise self._make_error("write", error) from error

    def _touch(self) -> None:
        self._touch_at = None
        with contextlib.suppress(OSError):  # the next poll repairs a deleted file
            os.utime(self._path)

    def _make_error(self, action: str, error: OSError) -> LabellerError:
        remedy = "check its directory's owner and mount"
        return LabellerError(f"can't {action} {self.name}: {error.strerror}; {remedy}")


class FeatureFileOutput(MetadataOutput[FeatureFile]):
    """Reloads the file before each write, to keep lines that other programs added since the last poll."""

    def write(self, planner: Planner) -> WriteResult:
        self._source.load()
        before = self._source.current
        patch = planner(before)
        self._source.save(apply_merge_patch(before.labels, patch.labels), patch)
        return WriteResult(before, patch)

    def renew_labels(self) -> None:
        if self._source.needs_rewrite():
            labels = self._source.current.labels
            self._source.load()
            self._source.save(labels)
