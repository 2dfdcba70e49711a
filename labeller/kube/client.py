"""The requests to the API server, and the validation of its responses.

They are raw JSON, sent through the client's transport: its generated models take longer to import than the
whole job does, and drop unknown fields.
"""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple
from urllib.parse import quote

from labeller.kube.credentials import CredentialProvider
from labeller.kube.errors import ApiTimeoutError, MalformedResponseError, decode_json, make_status_error
from labeller.kube.node import FIELD_MANAGER, Json, Node, is_valid_node
from labeller.kube.token import parse_pod_account
from labeller.kube.transport import JSON_TYPE, READ_TIMEOUT_SECONDS, Request, Transport

# A busy server queues lists behind smaller requests, and times any request out after a minute.
LIST_TIMEOUT_SECONDS = 60.0
# Admission webhooks can delay a write until the server times it out, after 34 s.
MAX_WRITE_TIMEOUT_SECONDS = 40.0

_NODES_PATH = "/api/v1/nodes"
_METADATA = {"Accept": f"{JSON_TYPE};as=PartialObjectMetadata;g=meta.k8s.io;v=v1"}
# Only lists are compressed: a proxy that compressed a watch would buffer its events.
_LIST = {"Accept": f"{JSON_TYPE};as=PartialObjectMetadataList;g=meta.k8s.io;v=v1", "Accept-Encoding": "gzip"}
_FULL_LIST = {"Accept-Encoding": "gzip"}
_TABLE = {"Accept": f"{JSON_TYPE};as=Table;g=meta.k8s.io;v=v1", "Accept-Encoding": "gzip"}
# Lets the server answer from its cache instead of etcd. With the version 0, it would ignore the page size.
_FROM_CACHE = {"resourceVersion": "1", "resourceVersionMatch": "NotOlderThan"}
_WRITE_QUERY = {"fieldManager": FIELD_MANAGER}
_PAGE_SIZE = 500
_FULL_PAGE_SIZE = 250
# A row without its object is about 200 bytes.
_POD_PAGE_SIZE = 5000


class Page(NamedTuple):
    """Part of a list. `continue_token` is empty on the last page."""

    items: list[Json]
    remaining_count: int | None
    continue_token: str


class WatchStream:
    """An open watch on one Node."""

    def __init__(self, transport: Transport, request: Request) -> None:
        self._transport, self._request = transport, request
        self._response = transport.send(request)
        self._deadline = time.monotonic() + request.query["timeoutSeconds"]
        self.was_interrupted = False

    def __iter__(self) -> Iterator[Node | None]:
        """Yield the Node at each change, or None when it is deleted. Raises ApiError."""
        try:
            for line in filter(bytes.strip, self._read_lines()):
                match decode_json(line):
                    case {"type": "ERROR", "object": {"code": int(code)} as status}:
                        raise make_status_error(self._request.action, code, status)
                    case {"type": "DELETED"}:
                        yield None
                    case {"type": "ADDED" | "MODIFIED", "object": node} if is_valid_node(node):
                        yield Node.from_json(node)
                    case _:
                        raise MalformedResponseError(self._transport.server)
        finally:
            self._response.close()
            self._response.release_conn()

    def _read_lines(self) -> Iterator[bytes]:
        with self._transport.translate_errors(self._request):
            self._update_socket_timeout()
            for line in self._response:
                yield line
                self._update_socket_timeout()

    def _update_socket_timeout(self) -> None:
        """The server ends the watch at its deadline, unless the connection is dead."""
        if (connection := self._response.connection) and connection.sock:
            connection.sock.settimeout(max(self._deadline - time.monotonic(), 0) + self._request.timeout)

    def interrupt(self) -> None:
        """End the iteration, from another thread."""
        self.was_interrupted = True
        with contextlib.suppress(OSError, RuntimeError, ValueError):  # it has ended already
            self._response.shutdown()


class ApiClient:
    """Reads and writes Nodes with the credentials of `context` in `kubeconfig`. Requests raise ApiError.

    A write with no response may be slow, or its connection dead. So its timeout is twice the duration of the
    previous write, and at least `min_write_timeout` seconds.
    """

    def __init__(
        self, kubeconfig: str | None, context: str | None = None, *, min_write_timeout: float = 0
    ) -> None:
        self._transport = Transport(CredentialProvider(kubeconfig, context))
        self._min_write_timeout = max(min_write_timeout, READ_TIMEOUT_SECONDS)
        # Of the last write that succeeded or timed out, by action, since the status has other webhooks.
        self._write_durations: dict[str, float] = {}

    def get_pod_account(self) -> str | None:
        """Return the NAMESPACE/NAME of the last request's service account, if its token is a pod's."""
        return parse_pod_account(self._transport.authorization)

    def close(self) -> None:
        """Close the idle connections."""
        self._transport.close()

    def watch(self, name: str, timeout_seconds: int) -> WatchStream:
        """Return a watch on the Node `name`, which the server ends after `timeout_seconds`.

        The first event is the Node from the server's cache, so there is no version to resume from. Over an
        older etcd, 1.34 rejects a watch that asks for bookmarks, and stalls one with no version.
        """
        query: Json = {"watch": "true", "fieldSelector": f"metadata.name={name}", "resourceVersion": "0"}
        query["timeoutSeconds"] = timeout_seconds
        return WatchStream(self._transport, Request("the watch", "GET", _NODES_PATH, query, _METADATA))

    def patch(
        self, name: str, body: Json, *, dry_run: bool = False, field_manager: str = FIELD_MANAGER
    ) -> Node:
        """Apply the merge patch `body` to the Node `name`, and return it. `dry_run` stores nothing."""
        query = {"fieldManager": field_manager} | ({"dryRun": "All"} if dry_run else {})
        headers = _METADATA | {"Content-Type": "application/merge-patch+json"}
        request = Request("the patch", "PATCH", _get_path(name), query, headers, body)
        return Node.from_json(self._write(request))

    def patch_status(self, name: str, body: Json) -> Json:
        """Apply `body` to the status of the Node `name`, merging conditions by type. Returns the Node."""
        path = f"{_get_path(name)}/status"
        headers = {"Content-Type": "application/strategic-merge-patch+json"}
        return self._write(Request("the status patch", "PATCH", path, _WRITE_QUERY, headers, body))

    def read_full_node(self, name: str) -> Json:
        """Return the full Node `name`. An empty dry-run patch returns it without the verb get."""
        headers = {"Content-Type": "application/merge-patch+json"}
        return self._write(
            Request("the patch", "PATCH", _get_path(name), _WRITE_QUERY | {"dryRun": "All"}, headers, {})
        )

    def get(self, name: str) -> Json:
        """Return the full Node `name`."""
        return self._request_node(Request("the read", "GET", _get_path(name), {}, {}))

    def update(self, name: str, full_node: Json) -> Node:
        """Replace the Node `name` with `full_node`, and return the result."""
        request = Request("the update", "PUT", _get_path(name), _WRITE_QUERY, _METADATA, full_node)
        return Node.from_json(self._write(request))

    def list_nodes(self, selector: str | None = None) -> Iterator[Node]:
        """Yield each Node that matches the label `selector`."""
        query = {"labelSelector": selector or ""}
        for page in iterate_pages(lambda token: self._list_nodes(query, _LIST, token)):
            yield from map(Node.from_json, page.items)

    def list_full_nodes(self, query: Json, continue_token: str) -> Page:
        """Return the page at `continue_token` of the full Nodes that match the selectors in `query`."""
        return self._list_nodes(query, _FULL_LIST, continue_token)

    def list_node_rows(self, selector: str, continue_token: str, *, with_status: bool = False) -> Page:
        """Return the page at `continue_token` of the Nodes that match the label `selector`.

        Each has its "metadata", and the "cells" of `kubectl get nodes` by column name. `with_status` adds
        its "spec" and "status", which are most of a Node's size.
        """
        query = {"labelSelector": selector, "includeObject": "Object" if with_status else "Metadata"}
        query["limit"] = str(_FULL_PAGE_SIZE if with_status else _PAGE_SIZE)
        query |= {} if with_status or continue_token else _FROM_CACHE
        page = self._list_rows(_NODES_PATH, query, continue_token)
        if all(map(is_valid_node, page.items)):
            return page
        raise MalformedResponseError(self._transport.server)

    def list_pod_rows(self, account: str, continue_token: str) -> Page:
        """Like `list_node_rows`, without metadata, for the pods of the service `account` NAMESPACE/NAME."""
        namespace, name = account.split("/")
        query = {
            "fieldSelector": f"spec.serviceAccountName={name}",
            "includeObject": "None",
            "limit": _POD_PAGE_SIZE,
        }
        query |= {} if continue_token else _FROM_CACHE
        return self._list_rows(f"/api/v1/namespaces/{namespace}/pods", query, continue_token)

    def list_active_pods(self, continue_token: str) -> Page:
        """Return the page at `continue_token` of all pods that are bound to a Node and haven't finished."""
        selector = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"
        query = {"fieldSelector": selector, "limit": _PAGE_SIZE}
        match self._fetch_list("/api/v1/pods", query, _FULL_LIST, continue_token):
            case {"kind": "PodList", "items": list() | None as items, "metadata": dict(metadata)}:
                return _make_page(items or [], metadata)
        raise MalformedResponseError(self._transport.server)

    def create_event(self, event: Json) -> None:
        """Create `event` in the default namespace, which holds the Events of Nodes."""
        path = "/api/v1/namespaces/default/events"
        self._transport.fetch_json(Request("the event", "POST", path, {}, {}, event, self._min_write_timeout))

    def _list_nodes(self, query: Json, headers: dict[str, str], continue_token: str) -> Page:
        match self._fetch_list(_NODES_PATH, query | {"limit": _PAGE_SIZE}, headers, continue_token):
            case {"items": list() | None as items, "metadata": dict(metadata)}:
                if all(map(is_valid_node, items or ())):
                    return _make_page(items or [], metadata)
        raise MalformedResponseError(self._transport.server)

    def _list_rows(self, path: str, query: Json, continue_token: str) -> Page:
        match self._fetch_list(path, query, _TABLE, continue_token):
            case {"rows": rows, "columnDefinitions": columns, "metadata": dict(metadata)}:
                with contextlib.suppress(AttributeError, KeyError, TypeError, ValueError):
                    names = [column["name"] for column in columns]
                    items = [
                        (row.get("object") or {}) | {"cells": dict(zip(names, row["cells"], strict=True))}
                        for row in rows or ()
                    ]
                    return _make_page(items, metadata)
        raise MalformedResponseError(self._transport.server)

    def _fetch_list(self, path: str, query: Json, headers: dict[str, str], continue_token: str) -> object:
        query = query | {"continue": continue_token}
        return self._transport.fetch_json(
            Request("the list", "GET", path, query, headers, timeout=LIST_TIMEOUT_SECONDS)
        )

    def _request_node(self, request: Request) -> Json:
        if is_valid_node(node := self._transport.fetch_json(request)):
            return node
        raise MalformedResponseError(self._transport.server)

    def _write(self, request: Request) -> Json:
        timeout = 2 * self._write_durations.get(request.action, 0)
        timeout = min(max(timeout, self._min_write_timeout), MAX_WRITE_TIMEOUT_SECONDS)
        start_time = time.monotonic()
        try:
            node = self._request_node(request._replace(timeout=timeout))
        except ApiTimeoutError:
            self._write_durations[request.action] = timeout
            raise
        self._write_durations[request.action] = time.monotonic() - start_time
        return node


def iterate_pages(list_page: Callable[[str], Page]) -> Iterator[Page]:
    """Yield every page of a list. `list_page` returns the one at a continue token."""
    yield (page := list_page(""))
    while page.continue_token:
        yield (page := list_page(page.continue_token))


def _make_page(items: list[Json], metadata: Json) -> Page:
    return Page(items, metadata.get("remainingItemCount"), metadata.get("continue", ""))


def _get_path(name: str) -> str:
    return f"{_NODES_PATH}/{quote(name, safe='', errors='replace')}"
