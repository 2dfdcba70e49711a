"""`acknowledge`: tells a Node's labeller that an admin has dealt with its history."""

import time
from http import HTTPStatus

from labeller.errors import LabellerError
from labeller.kube.client import ApiClient
from labeller.kube.errors import ApiError
from labeller.labels.definitions import ACKNOWLEDGED_ANNOTATION
from labeller.timestamps import format_time

# Not the labeller's own name, by which the reports tell when that last wrote.
_FIELD_MANAGER = "kubectl-amdgpu"
_REMEDIES = {
    HTTPStatus.FORBIDDEN: "ask for the right to patch nodes",
    HTTPStatus.NOT_FOUND: "use the name that `kubectl get nodes` shows",
}


def acknowledge_node(api: ApiClient, node_name: str) -> None:
    """Set the acknowledgement of the Node `node_name` to the current time. Raises LabellerError."""
    body = {"metadata": {"annotations": {ACKNOWLEDGED_ANNOTATION: format_time(time.time())}}}
    try:
        api.patch(node_name, body, field_manager=_FIELD_MANAGER)
    except ApiError as error:
        if error.status in _REMEDIES:
            raise LabellerError(f"{error.cause}; {_REMEDIES[HTTPStatus(error.status)]}") from error
        raise
