"""Reads and writes a Node with whichever RBAC verbs the token has."""

from collections.abc import Callable
from http import HTTPStatus
from typing import TypeVar

from labeller.errors import LabellerError
from labeller.kube.client import ApiClient
from labeller.kube.errors import ApiError
from labeller.kube.node import Node, apply_patch, build_merge_patch
from labeller.labels.plan import Planner, WriteResult
from labeller.retry import Backoff, call_with_retries

T = TypeVar("T")

_CONFLICT_RETRIES = 8


class NodeWriter:
    """Uses `api` with the verb patch, or else with get and update. Its methods raise ApiError."""

    def __init__(self, api: ApiClient) -> None:
        self._api = api
        # The GPU Operator's role has get and update, but no patch.
        self._uses_update = False

    def get_pod_account(self) -> str | None:
        """See ApiClient.get_pod_account."""
        return self._api.get_pod_account()

    def read(self, name: str) -> Node:
        """Return the Node `name`. An empty dry-run patch returns it without the verb get."""
        return self._call_permitted(
            lambda: self._api.patch(name, {}, dry_run=True), lambda: Node.from_json(self._api.get(name))
        )

    def write(self, node: Node, planner: Planner) -> tuple[Node, WriteResult]:
        """Apply `planner`'s patch to `node`, replanning on a conflict. Returns the Node and the result."""
        cached_nodes = [node]

        def try_write() -> tuple[Node, WriteResult]:
            return self._call_permitted(
                lambda: self._patch(cached_nodes.pop() if cached_nodes else self.read(node.name), planner),
                lambda: self._update(node.name, planner),
            )

        return call_with_retries(try_write, _CONFLICT_RETRIES, Backoff(0.01, 0.08), after_error=_is_conflict)

    def _patch(self, node: Node, planner: Planner) -> tuple[Node, WriteResult]:
        patch = planner(node.current)
        result = node if patch.is_empty else self._api.patch(node.name, build_merge_patch(node, patch))
        return result, WriteResult(node.current, patch)

    def _update(self, name: str, planner: Planner) -> tuple[Node, WriteResult]:
        node = Node.from_json(full_node := self._api.get(name))
        patch = planner(node.current)
        result = node if patch.is_empty else self._api.update(name, apply_patch(full_node, patch))
        return result, WriteResult(node.current, patch)

    def _call_permitted(self, by_patch: Callable[[], T], by_update: Callable[[], T]) -> T:
        """Call the function that succeeded last, and the other one if that is forbidden."""
        errors = {}
        for uses_update in (self._uses_update, not self._uses_update):
            self._uses_update = uses_update
            try:
                return by_update() if uses_update else by_patch()
            except ApiError as error:
                if error.status != HTTPStatus.FORBIDDEN:
                    raise
                errors[uses_update] = error
        self._uses_update = False
        # Report both: the role may allow only one verb, and an admission policy may deny that one.
        raise ApiError(HTTPStatus.FORBIDDEN, f"{errors[False]}. Also {errors[True].cause}")


def _is_conflict(error: LabellerError) -> bool:
    return isinstance(error, ApiError) and error.status == HTTPStatus.CONFLICT
