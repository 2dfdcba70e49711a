"""Sends a request through the Kubernetes client, and renews credentials when they expire or fail."""

import contextlib
import re
import threading
import time
from collections.abc import Iterator
from http import HTTPStatus
from typing import Any, NamedTuple

import urllib3
from urllib3.exceptions import HTTPError, ReadTimeoutError

from labeller.errors import LabellerError
from labeller.kube.credentials import CredentialProvider, Session
from labeller.kube.errors import ApiTimeoutError, decode_json, make_connection_error, make_status_error
from labeller.kube.library import client, config
from labeller.kube.node import Json

CONNECT_TIMEOUT_SECONDS = 3.0
READ_TIMEOUT_SECONDS = 6.0
# A plugin's credentials are used this long even if they expire sooner, unless the server rejects them.
MIN_SESSION_SECONDS = 60.0
JSON_TYPE = "application/json"


class Request(NamedTuple):
    """An HTTP request. `action` names it in error messages, and `timeout` is the read timeout in seconds."""

    action: str
    method: str
    path: str
    query: Json
    headers: dict[str, str]
    body: Json | None = None
    timeout: float = READ_TIMEOUT_SECONDS


class Transport:
    """Creates a session at the first request, at its expiry, and after an error that it may have caused."""

    def __init__(self, credentials: CredentialProvider) -> None:
        self._credentials = credentials
        self._session: Session | None = None
        self._renewal_time = 0.0
        self._lock = threading.Lock()
        self.server = "the cluster"
        # The Authorization header of the last request.
        self.authorization = ""

    def send(self, request: Request) -> Any:
        """Return the urllib3 response to `request`, unread. Raises ApiError unless it has succeeded."""
        with self.translate_errors(request):
            session, is_new = self._get_session()
            response = self._call_api(session, request)
            if response.status == HTTPStatus.UNAUTHORIZED and not is_new and time.time() >= session.expiry:
                response.drain_conn()
                response = self._call_api(self._get_session(rejected=session)[0], request)
            if response.status in (HTTPStatus.OK, HTTPStatus.CREATED):
                return response
            details = decode_json(response.read())
        if response.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            self.close()
        raise make_status_error(request.action, response.status, details, response.headers.get("Retry-After"))

    def fetch_json(self, request: Request) -> object:
        """Return the decoded response to `request`, or None if it isn't JSON. Raises ApiError."""
        response = self.send(request)
        with self.translate_errors(request):
            return decode_json(response.read())

    def _get_session(self, rejected: Session | None = None) -> tuple[Session, bool]:
        """Return a session other than `rejected`, and whether this call created it."""
        with self._lock:
            if (session := self._session) and session is not rejected and time.time() < self._renewal_time:
                return session, False
            self.close()
            session = self._session = self._credentials.create_session()
            self._renewal_time = max(session.expiry, time.time() + MIN_SESSION_SECONDS)
            return session, True

    def _call_api(self, session: Session, request: Request) -> Any:
        self.server = re.sub("//[^/]*@", "//", session.client.configuration.host)  # messages show it
        headers = {"Accept": JSON_TYPE, "Content-Type": JSON_TYPE} | request.headers
        _, url, headers, _, _ = session.client.param_serialize(
            request.method,
            request.path,
            query_params=list(request.query.items()),
            header_params=headers,
            auth_settings=["BearerToken"],
        )
        if "authorization" in headers:
            # A token file is often saved with a newline.
            token = self.authorization = headers["authorization"] = headers["authorization"].strip()
            if not (token.isascii() and token.isprintable()):
                raise LabellerError("the token is not one line of ASCII text")
        fields = urllib3.HTTPHeaderDict([*headers.items(), *session.impersonation])
        timeout = CONNECT_TIMEOUT_SECONDS, request.timeout
        result = session.client.call_api(request.method, url, fields, request.body, _request_timeout=timeout)
        return result.response

    def close(self) -> None:
        """Close the idle connections. The next request creates a new session."""
        session, self._session = self._session, None
        if session:
            # The client's own close() only drops its pool, and leaves the sockets to the garbage collector.
            manager = session.client.rest_client.pool_manager
            for key in manager.pools.keys():  # noqa: SIM118, since it can't be iterated
                manager.pools[key].close()

    @contextlib.contextmanager
    def translate_errors(self, request: Request) -> Iterator[None]:
        """Raise ApiError for any network or credential error of `request`.

        Except for a timeout, close the session: its certificate, address or token may have been replaced.
        """
        try:
            yield
        except ReadTimeoutError as error:
            cause = (
                f"{request.method} {request.path} to {self.server} timed out after {request.timeout:.3g} s"
            )
            raise ApiTimeoutError(0, cause, transient=True) from error
        except (LabellerError, client.ApiException, config.ConfigException, HTTPError, OSError) as error:
            self.close()
            raise make_connection_error(self.server, error) from error
