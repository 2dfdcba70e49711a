"""Logging to standard error: one line for each record, as text or JSON."""

import json
import logging
import time

from gpuinfo import printable

log = logging.getLogger("labeller")

_REMINDER_SECONDS = 300


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        timestamp = time.strftime(f"%Y-%m-%dT%H:%M:%S.{int(record.msecs):03}Z", time.gmtime(record.created))
        level, message = record.levelname.lower(), record.getMessage()
        if self._as_json:
            fields = getattr(record, "fields", {})
            return json.dumps({"time": timestamp, "level": level, "message": message, **fields})
        return f"{timestamp} {level} {printable(message)}"


def configure_logging(log_format: str) -> None:
    """Send all logging to standard error in `log_format`, which is `text` or `json`."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(log_format == "json"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    log.setLevel(logging.INFO)


class ErrorLog:
    """Logs an error at `level` when it starts or changes and every 5 minutes, and `recovery` at its end."""

    def __init__(self, recovery: str, level: int = logging.ERROR) -> None:
        self._recovery, self._level, self._logged_at = recovery, level, 0.0
        self._text: str | None = None

    def update(self, error: object, now: float) -> None:
        """Record `error` at the time `now`. None means that there is no error."""
        text = None if error is None else str(error)
        if text is None and self._text is not None:
            log.info("%s", self._recovery)
        elif text is not None and (text != self._text or now - self._logged_at > _REMINDER_SECONDS):
            log.log(self._level, "%s", text)
            self._logged_at = now
        self._text = text
