"""Runs a kubeconfig's credential plugin.

The client's loader can too, but it only logs a failure and continues as an anonymous user, and it hides the
plugin's prompts unless standard output is a terminal.
"""

import json
import math
import os
import subprocess
import time
from base64 import b64encode
from datetime import datetime

from pydantic import TypeAdapter

from labeller.kube.node import Json
from labeller.kube.plugin_process import run_process

# Credentials are renewed this long before they expire, in case the server's clock is ahead. Short-lived ones
# are used for half of their lifetime.
_CLOCK_SKEW_SECONDS = 300
_CERTIFICATE_KEYS = {"client-certificate-data": "clientCertificateData", "client-key-data": "clientKeyData"}


class PluginError(Exception):
    """Its message never quotes the plugin's standard output, which holds secrets."""


class PluginTimeoutError(PluginError):
    """The plugin was killed at its timeout."""


def run_plugin(plugin: Json, cluster: Json) -> tuple[Json, float]:
    """Run the `exec` section `plugin` for `cluster`. Raises PluginError.

    Returns the credentials as keys of a kubeconfig's user, and the Unix time at which to renew them.
    """
    if not {"command", "apiVersion"} <= plugin.keys():
        raise PluginError("exec needs both command and apiVersion")
    output = _run_process(plugin, cluster)
    try:
        response = json.loads(output)
        version, status = response["apiVersion"], dict(response["status"])
        timestamp = status.get("expirationTimestamp")
        expiry = TypeAdapter(datetime).validate_python(timestamp).timestamp() if timestamp else math.inf
    except (ValueError, LookupError, TypeError):
        raise PluginError("failed to decode its output as an ExecCredential") from None
    if version != plugin["apiVersion"]:
        raise PluginError(f"its apiVersion {version} does not match {plugin['apiVersion']}")
    if status.get("token"):
        user = {"token": status["token"]}
    elif all(map(status.get, _CERTIFICATE_KEYS.values())):
        user = {key: b64encode(status[field].encode()).decode() for key, field in _CERTIFICATE_KEYS.items()}
    else:
        raise PluginError("missing token, or clientCertificateData and clientKeyData, in its output")
    return user, expiry - min(_CLOCK_SKEW_SECONDS, max(expiry - time.time(), 0) / 2)


def _run_process(plugin: Json, cluster: Json) -> bytes:
    is_interactive = os.isatty(2)  # prompts go to standard error
    spec: Json = {"interactive": is_interactive}
    if plugin.get("provideClusterInfo"):
        extensions = {entry["name"]: entry.get("extension") for entry in cluster.get("extensions", ())}
        config = extensions.get("client.authentication.k8s.io/exec")
        spec["cluster"] = cluster if config is None else cluster | {"config": config}
    request = {"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": spec}
    environment = os.environ | {entry["name"]: entry["value"] for entry in plugin.get("env") or ()}
    environment["KUBERNETES_EXEC_INFO"] = json.dumps(request)
    command = [plugin["command"], *(plugin.get("args") or ())]
    try:
        process = run_process(command, environment)
    except subprocess.TimeoutExpired as error:
        cause = f"{command[0]} timed out after {error.timeout:g} s and was killed"
        remedy = "if it needs a login, run the command on a terminal"
        raise PluginTimeoutError(f"{cause}; {remedy}. {_format_stderr(error.stderr)}".rstrip(". ")) from None
    except OSError as error:
        raise PluginError(error) from None
    if process.returncode:
        if is_interactive:
            raise PluginError("see its own message")
        message = _format_stderr(process.stderr)
        raise PluginError(f"exec: process returned {process.returncode}. {message}".rstrip(". "))
    return process.stdout


def _format_stderr(stderr: bytes | None) -> str:
    return " ".join((stderr or b"")[:4096].decode(errors="replace").split())[:500]
