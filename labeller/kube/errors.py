"""API errors, each as one line with its cause and its remedy."""

import contextlib
import re
from collections.abc import Iterator

from pydantic_core import from_json
from urllib3.exceptions import ProxyError, SSLError

from labeller.errors import LabellerError
from labeller.kube.library import client, config

_MAX_RETRY_AFTER_SECONDS = 300

_REMEDIES = {
    401: "check the token or certificate",
    403: "grant the rights in deploy/rbac.yaml, or for --all-nodes use an admin's kubeconfig",
    404: "check --node-name",
}


class ApiError(LabellerError):
    """`status` is the HTTP status, or 0 if there was no usable response."""

    def __init__(
        self, status: int, cause: str, remedy: str = "", *, transient: bool = False, retry_after: float = 0
    ) -> None:
        message = f"{cause}; {remedy}" if remedy else cause
        super().__init__(message, transient=transient, retry_after=retry_after)
        self.status = status
        self.cause = cause


class ApiTimeoutError(ApiError):
    """The connection stayed open, but the read timed out."""


class MalformedResponseError(ApiError):
    """The response of `server` isn't the Kubernetes object that was requested."""

    def __init__(self, server: str) -> None:
        cause = f"malformed response from {server}"
        super().__init__(0, cause, "check that it is the API server", transient=True)


def decode_json(body: bytes) -> object:
    """Return the value in `body`, or None if it isn't JSON, such as a proxy's error page."""
    try:
        return from_json(body)  # twice as fast as the json module
    except ValueError:
        return None


def make_status_error(action: str, status: int, details: object, retry_after: str | None = None) -> ApiError:
    """Return the error for `action`, given its HTTP `status`, Status object `details` and `retry_after`."""
    message = f"the API server refused {action} ({status})"
    if isinstance(details, dict) and (reason := details.get("message")):
        message += f": {str(reason)[:500]}"
    remedy = _REMEDIES.get(status, "")
    if "system:anonymous" in message:
        remedy = "no credentials were sent, so check the kubeconfig's user"
    delay = min(int(retry_after), _MAX_RETRY_AFTER_SECONDS) if retry_after and retry_after.isdecimal() else 0
    is_transient = status in (409, 410, 429) or status >= 500
    return ApiError(status, message, remedy, transient=is_transient, retry_after=delay)


def make_connection_error(server: str, error: Exception) -> ApiError:
    """Return the ApiError for `error`, which kept a request from reaching `server`."""
    if isinstance(error, LabellerError):
        return ApiError(0, str(error), transient=error.transient)
    if isinstance(error, config.ConfigException):
        return ApiError(0, f"can't renew the credentials: {error}", transient=True)
    if isinstance(error, client.ApiException):  # which the client raises only for TLS errors
        error = SSLError(" ".join(str(error.reason).split()))
    # Object addresses would make each failure look like a new one in the log.
    reason = re.sub(r"<[^>]*>:? ?| \(_ssl.c:\d+\)", "", str(getattr(error, "original_error", error)))
    if isinstance(error, SSLError):
        cause, remedy = f"TLS with {server} failed", "check its CA, and the client's certificate and key"
    elif isinstance(error, ProxyError):
        cause = f"can't reach {server} through the proxy"
        remedy = "check the address and password in proxy-url or HTTPS_PROXY"
    else:
        cause, remedy = f"can't reach the API server at {server}", "check its address and the network"
    is_certificate_error = isinstance(error, SSLError) and "CERTIFICATE" in reason
    return ApiError(0, f"{cause}: {reason}", remedy, transient=not is_certificate_error)


@contextlib.contextmanager
def translate_loader_errors(source: str) -> Iterator[None]:
    """Raise a transient LabellerError for any failure of the client's loader to load `source`."""
    try:
        yield
    except LabellerError:
        raise
    except Exception as error:  # it validates little, so bad input raises any type, and may quote a secret
        is_safe = isinstance(error, config.ConfigException | OSError)
        reason = str(error).rstrip(".") if is_safe else f"loading credentials raised {type(error).__name__}"
        raise LabellerError(f"can't use {source}: {reason}", transient=True) from None
