"""Reads the claims of a service account token."""

import base64
import functools
import json


@functools.lru_cache(maxsize=1)
def parse_pod_account(token: str) -> str | None:
    """Return the NAMESPACE/NAME of the service account of `token`, or None unless it is bound to a pod."""
    try:
        claims = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
    except (IndexError, ValueError):
        return None
    match claims:
        case {"kubernetes.io": {"pod": _, "namespace": namespace, "serviceaccount": {"name": name}}}:
            return f"{namespace}/{name}"
    return None
