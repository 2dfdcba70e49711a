"""Keeps a metadata-only watch on one Node open, and emits its events."""

import gc
import math
import random
import time
from collections.abc import Callable
from http import HTTPStatus

from labeller.errors import LabellerError
from labeller.kube import node_cache
from labeller.kube.client import ApiClient, WatchStream
from labeller.kube.errors import ApiError
from labeller.retry import Backoff

_HEALTHY_WATCH_SECONDS = 5


class NodeWatch:
    """Watches the Node `node_name` through `api`. Each request lasts at most `max_timeout` seconds."""

    def __init__(self, api: ApiClient, node_name: str, max_timeout: int) -> None:
        self._api = api
        self._node_name = node_name
        self._max_timeout = max_timeout
        self._stream: WatchStream | None = None

    def run(self, emit: Callable[[node_cache.NodeEvent], None]) -> None:
        """Call `emit` with each event. It never returns, so it needs its own thread."""
        backoff = Backoff()
        while True:
            # Jitter, so that pods that started together don't renew their watches together.
            timeout = math.ceil(self._max_timeout * random.uniform(2 / 3, 1))
            start_time, retry_after = time.monotonic(), 0.0
            try:
                self._watch(emit, timeout)
            except LabellerError as error:
                retry_after = error.retry_after
                emit(node_cache.RequestFailed(error))
                # urllib3's traceback and the loader's refresh hook keep the failed client and its TLS state
                # in cycles, and an idle process allocates too little to start a collection.
                gc.collect()
            duration = time.monotonic() - start_time
            if duration > min(_HEALTHY_WATCH_SECONDS, timeout):
                backoff.reset()
            if duration < timeout or retry_after:
                time.sleep(backoff.get_next_delay(retry_after))

    def restart(self) -> None:
        """End the current request, so that `run` opens another. Any thread may call it."""
        if self._stream:
            self._stream.interrupt()

    def _watch(self, emit: Callable[[node_cache.NodeEvent], None], timeout: int) -> None:
        self._stream = self._api.watch(self._node_name, timeout)
        emit(node_cache.WatchOpened())
        start_time, has_events = time.monotonic(), False
        try:
            for node in self._stream:
                has_events = True
                emit(node_cache.NodeChanged(node) if node else node_cache.NodeDeleted())
        except ApiError as error:
            if self._stream.was_interrupted:
                return
            if error.status != HTTPStatus.GONE or not has_events:
                raise
        if not has_events and time.monotonic() - start_time < node_cache.FIRST_EVENT_TIMEOUT_SECONDS:
            raise LabellerError("the watch ended with no event; check any proxy", transient=True)
