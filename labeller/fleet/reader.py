"""Reads what the reports need from the API server: every Node's metadata, and the labellers' pods."""

import contextlib
import itertools
import queue
import sys
import threading
from collections.abc import Callable, Iterator
from functools import partial
from http import HTTPStatus

import click

from labeller.errors import LabellerError
from labeller.kube.client import ApiClient, Page, iterate_pages
from labeller.kube.errors import ApiError
from labeller.kube.node import Json, get_gpu_condition
from labeller.retry import call_with_retries

_RETRIES = 3
_REMEDIES = {
    HTTPStatus.BAD_REQUEST: "check the selector",
    HTTPStatus.FORBIDDEN: "ask for the right to list nodes",
    HTTPStatus.NOT_FOUND: "check the server in the kubeconfig",
    HTTPStatus.GONE: "the list took too long, so run the command again",
}
_CLEAR_LINE = "\r\033[K"
# After this many reads of one Node each, all Nodes are read at once.
_MAX_SINGLE_READS = 50


class FleetReader:
    """Reads the Nodes that match the label `selector` with `api`. Its methods raise LabellerError.

    `with_status` adds each Node's spec and status to its metadata.
    """

    def __init__(self, api: ApiClient, selector: str, *, with_status: bool = False) -> None:
        self._api, self._selector, self._with_status = api, selector, with_status
        # A refused request closes the connections, so only one request may be in progress.
        self._request_lock = threading.Lock()
        self._pod_nodes: dict[str, set[str] | None] = {}
        self._condition_statuses: dict[str, str | None] = {}
        # Why the pods of some labeller couldn't be listed.
        self.pod_error: str | None = None

    def list_nodes(self) -> Iterator[Json]:
        """Yield the metadata and table cells of each Node. Shows progress on a terminal after each page."""
        list_page = partial(self._api.list_node_rows, self._selector, with_status=self._with_status)
        try:
            yield from self._prefetch_items(list_page, "nodes")
        except ApiError as error:
            raise _replace_remedy(error) from None

    def list_active_pods(self) -> Iterator[Json] | None:
        """Return all pods that are bound to a Node and haven't finished, or None if that is forbidden."""
        pods = self._prefetch_items(self._api.list_active_pods, "pods")
        try:
            return itertools.chain(list(itertools.islice(pods, 1)), pods)
        except ApiError as error:
            if error.status != HTTPStatus.FORBIDDEN:
                raise
            self.pod_error = "you may not list pods in all namespaces"
            return None

    def has_ready_pod(self, node_name: str, account: str) -> bool | None:
        """Return whether a pod of the service `account` is ready on `node_name`; None if unknown."""
        if account not in self._pod_nodes:
            try:
                rows = [row["cells"] for row in self._list_items(partial(self._api.list_pod_rows, account))]
                self._pod_nodes[account] = {row["Node"] for row in rows if _is_pod_ready(row)}
            except ApiError as error:
                if error.status != HTTPStatus.FORBIDDEN:
                    raise
                self._pod_nodes[account] = None
                self.pod_error = self.pod_error or f"you may not list pods in {account.partition('/')[0]}"
        names = self._pod_nodes[account]
        return None if names is None else node_name in names

    def get_condition_status(self, node_name: str) -> str | None:
        """Return the status of the GPU condition of `node_name`, or None if it has none."""
        if node_name not in self._condition_statuses:
            query = {"labelSelector": self._selector}
            if len(self._condition_statuses) < _MAX_SINGLE_READS:
                query["fieldSelector"] = f"metadata.name={node_name}"
            for node in self._list_items(partial(self._api.list_full_nodes, query)):
                self._condition_statuses[node["metadata"]["name"]] = get_gpu_condition(node).get("status")
        return self._condition_statuses.get(node_name)

    def _prefetch_items(self, list_page: Callable[[str], Page], noun: str) -> Iterator[Json]:
        """The server prepares the next page while this one is processed."""
        pages: queue.Queue[Page | BaseException] = queue.Queue(maxsize=1)
        is_abandoned = threading.Event()
        threading.Thread(target=self._fetch_pages, args=(list_page, pages, is_abandoned), daemon=True).start()
        count, shows_progress = 0, False
        try:
            while isinstance(page := pages.get(), Page):
                yield from page.items
                if not page.continue_token:
                    return
                count += len(page.items)
                if shows_progress := sys.stderr.isatty():
                    total = f" of {count + page.remaining_count:,}" if page.remaining_count else ""
                    click.echo(f"{_CLEAR_LINE}Read {count:,}{total} {noun}", nl=False, err=True)
            raise page
        finally:
            # Let the thread end, even if it is waiting for room in the queue.
            is_abandoned.set()
            with contextlib.suppress(queue.Empty):
                pages.get_nowait()
            if shows_progress:
                click.echo(_CLEAR_LINE, nl=False, err=True)

    def _fetch_pages(
        self,
        list_page: Callable[[str], Page],
        pages: "queue.Queue[Page | BaseException]",
        is_abandoned: threading.Event,
    ) -> None:
        try:
            for page in self._list_pages(list_page):
                pages.put(page)
                if is_abandoned.is_set():
                    return
        except BaseException as error:  # re-raised by the consuming thread
            pages.put(error)

    def _list_items(self, list_page: Callable[[str], Page]) -> Iterator[Json]:
        return (item for page in self._list_pages(list_page) for item in page.items)

    def _list_pages(self, list_page: Callable[[str], Page]) -> Iterator[Page]:
        def list_with_retries(continue_token: str) -> Page:
            with self._request_lock:
                return call_with_retries(
                    partial(list_page, continue_token), _RETRIES, after_error=_is_overload
                )

        return iterate_pages(list_with_retries)


def _is_pod_ready(cells: Json) -> bool:
    """A labeller whose writes fail is Running, but not ready.

    A pod is plain Pending, and has no IP address, only until its kubelet reports on it. That is no evidence.
    """
    is_unready = cells["Ready"].startswith("0/") and cells["IP"] != "<none>"
    return cells["Status"] in ("Running", "Pending") and not is_unready


def _is_overload(error: LabellerError) -> bool:
    """A server that can't be reached at all is reported at once."""
    status = error.status if isinstance(error, ApiError) else 0
    return status == HTTPStatus.TOO_MANY_REQUESTS or status >= HTTPStatus.INTERNAL_SERVER_ERROR


def _replace_remedy(error: ApiError) -> LabellerError:
    """Replace the remedy of `error`, which is meant for a labeller's pod, with one for a kubectl user."""
    if error.status in _REMEDIES and "system:anonymous" not in error.cause:
        return LabellerError(f"{error.cause}; {_REMEDIES[HTTPStatus(error.status)]}")
    return error
