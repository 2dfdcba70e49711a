"""Selects the source of credentials, and creates a Kubernetes client that is configured as kubectl is."""

import contextlib
import math
import os
import ssl
import warnings
from typing import Any, NamedTuple
from urllib.parse import unquote

from urllib3.exceptions import InsecureRequestWarning, LocationValueError
from urllib3.util import create_urllib3_context, make_headers, parse_url

from labeller.errors import LabellerError
from labeller.kube.errors import translate_loader_errors
from labeller.kube.library import client, config
from labeller.kube.node import FIELD_MANAGER

HOME_KUBECONFIG = "~/.kube/config"
# As in Go, the environment's proxy is never used for these.
_LOOPBACK_HOSTS = "localhost,127.0.0.0/8,::1"


class Session(NamedTuple):
    """A configured client, whose credentials are due for renewal at the Unix time `expiry`."""

    client: Any
    # A header name may repeat, which the client's own default headers don't allow.
    impersonation: list[tuple[str, str]]
    expiry: float = math.inf


class CredentialProvider:
    """Credentials from `context` in `kubeconfig`; else the pod's service account; else ~/.kube/config.

    The source and the context are fixed, so `kubectl config use-context` doesn't switch it to another
    cluster. Raises LabellerError if there is no usable source.
    """

    def __init__(self, kubeconfig: str | None, context: str | None = None) -> None:
        self._context = None
        self._is_stale = False
        if not kubeconfig and not context:
            try:
                config.load_incluster_config(client.Configuration())
                return
            except (config.ConfigException, OSError) as error:
                if not os.path.exists(os.path.expanduser(HOME_KUBECONFIG)):
                    cause = f"no service account ({str(error).rstrip('.')}) and no {HOME_KUBECONFIG}"
                    raise LabellerError(f"no credentials: {cause}; pass --kubeconfig") from error
        from labeller.kube.kubeconfig import read_context  # a pod doesn't need this import

        self._context = read_context(kubeconfig or HOME_KUBECONFIG, context)

    def create_session(self) -> Session:
        """Return a new session, after rereading every file and running any plugin. Raises LabellerError."""
        settings = client.Configuration()
        settings.no_proxy = f"{(settings.no_proxy or '').replace('*.', '.')},{_LOOPBACK_HOSTS}"
        if self._context is None:
            with translate_loader_errors("the service account"):
                config.load_incluster_config(settings)
            return Session(_create_client(settings), [])
        if self._is_stale:
            # If the kubeconfig is partly written, or was a pipe, keep the last valid context.
            with contextlib.suppress(LabellerError):
                self._context = self._context.reload()
        self._is_stale = True
        with self._context.configure(settings) as expiry:
            return Session(_create_client(settings), self._context.get_impersonation_headers(), expiry)


def _create_client(settings: Any) -> Any:
    settings.retries = False  # the client would resend at once, whereas callers back off
    settings.keep_alive = True
    warnings.simplefilter("ignore", InsecureRequestWarning)  # the user asked for it; kubectl doesn't warn
    try:
        if str(settings.proxy).startswith("http") and (userinfo := parse_url(settings.proxy).auth):
            settings.proxy_headers = make_headers(proxy_basic_auth=unquote(userinfo, "latin-1"))
        api_client = client.ApiClient(settings)
    except (LocationValueError, ImportError):  # its text could hold the proxy's password
        remedy = "proxy-url or HTTPS_PROXY must be an http:// or https:// URL, not SOCKS"
        raise LabellerError(f"can't use the proxy: {remedy}") from None
    api_client.user_agent = FIELD_MANAGER
    # The SSLContext has loaded these files, so a new connection doesn't depend on them.
    options = api_client.rest_client.pool_manager.connection_pool_kw
    options.update(ssl_context=_create_tls_context(settings), ca_certs=None, cert_file=None, key_file=None)
    return api_client


def _create_tls_context(settings: Any) -> ssl.SSLContext:
    context = create_urllib3_context(cert_reqs=ssl.CERT_REQUIRED if settings.verify_ssl else ssl.CERT_NONE)
    # From Python 3.13 this flag refuses older clusters' certificates, which have no Authority Key Identifier.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # as in Go, an intermediate can be the trusted one
    try:
        if settings.ssl_ca_cert:
            context.load_verify_locations(settings.ssl_ca_cert)
        else:
            context.load_default_certs()
        if settings.cert_file:
            context.load_cert_chain(settings.cert_file, settings.key_file, password="")
    except OSError as error:
        remedy = "the CA, the client's certificate and its key must be readable PEM, with no passphrase"
        reason = getattr(error, "reason", error.strerror)
        raise LabellerError(f"can't set up TLS ({reason}): {remedy}") from None
    return context
