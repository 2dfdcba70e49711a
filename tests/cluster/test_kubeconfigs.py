"""Kubeconfigs on a real API server. Where kubectl's behaviour is the reference, the tests run it too."""

import base64
import contextlib
import json
import os
import pty
import select
import socket
import ssl
import subprocess
import threading
from datetime import datetime, timedelta, timezone
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import trustme

from labeller.kube.client import ApiClient
from labeller.kube.errors import ApiError
from labeller.kube.node import Node
from tests.cluster.proxy import Response
from tools.process import CLEAN_ENVIRONMENT, LABELLER, run_labeller
from tools.programs import find_program

VRAM = "amd.com/gpu.vram"
EXEC = {"apiVersion": "client.authentication.k8s.io/v1", "interactiveMode": "Never"}


@pytest.fixture
def node(worker):
    return worker("radeon")


def edit_kubeconfig(node, cluster=(), indent=1, **user):
    settings = json.loads(node.kubeconfig.read_text())
    settings["clusters"][0]["cluster"].update(cluster)
    settings["users"][0]["user"].update({key.replace("_", "-"): value for key, value in user.items()})
    node.kubeconfig.write_text(json.dumps(settings, indent=indent))


def run_and_compare_with_kubectl(node, **environment):
    """Assert that the exit status equals kubectl's, and return the error output or "labelled" on success."""
    path = (
        f"/api/v1/nodes?watch=true&timeoutSeconds=1&resourceVersion=0&fieldSelector=metadata.name={node.name}"
    )
    command = [find_program("kubectl"), f"--kubeconfig={node.kubeconfig}", "get", "--raw", path]
    kubectl_result = subprocess.run(
        command, env=CLEAN_ENVIRONMENT | environment, capture_output=True, input=b""
    )
    labeller_result = run_labeller(*node.arguments, "--once", **environment)
    assert labeller_result.returncode == kubectl_result.returncode, (
        labeller_result.stderr,
        kubectl_result.stderr,
    )
    assert (VRAM in node.labels) == (labeller_result.returncode == 0)
    assert labeller_result.stderr.count("\n") == 1, labeller_result.stderr
    return labeller_result.stderr if labeller_result.returncode else "labelled"


def encode_base64(data):
    return base64.b64encode(data).decode()


@contextlib.contextmanager
def serve_http(handler, context=None):
    handler.log_message = lambda *_: None
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        if context:
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


def test_impersonated_user_without_permissions_is_forbidden(node, cluster):
    edit_kubeconfig(node, token=cluster.plane.admin_token, **{"as": "nobody"})
    assert 'User "nobody" cannot' in run_and_compare_with_kubectl(node)


def test_impersonated_user_without_permissions_prunes_nothing(node, cluster):
    assert node.run("--once").returncode == 0
    edit_kubeconfig(node, token=cluster.plane.admin_token, **{"as": "nobody"})
    assert node.run("--prune").returncode == 1
    assert VRAM in node.labels


def test_impersonation_headers_match_kubectl(node, cluster):
    extra = {"example.com/why": ["a trial", "é"]}
    identity = {"as": "Zoë", "as_uid": "7", "as_groups": ["system:masters"], "as_user_extra": extra}
    edit_kubeconfig(node, token=cluster.plane.admin_token, **identity)
    assert run_and_compare_with_kubectl(node) == "labelled"
    sent = [
        sorted((name.lower(), value) for name, value in request.headers.items() if "Impersonate" in name)
        for request in node.proxy.requests
    ]
    assert len(sent[0]) == 5
    assert all(headers == sent[0] for headers in sent)


@pytest.mark.parametrize("value", ["false", "true"])
def test_quoted_boolean_is_rejected_before_any_request(node, value):
    edit_kubeconfig(node, {"certificate-authority": None, "insecure-skip-tls-verify": value})
    assert "insecure-skip-tls-verify must be true or false" in run_and_compare_with_kubectl(node)
    assert node.proxy.requests == []


def test_tls_verification_can_be_disabled(node):
    edit_kubeconfig(node, {"certificate-authority": None, "insecure-skip-tls-verify": True})
    assert run_and_compare_with_kubectl(node) == "labelled"


def test_tls_server_name_is_verified(node):
    edit_kubeconfig(node, {"tls-server-name": "elsewhere.test"})
    assert "TLS" in run_and_compare_with_kubectl(node)
    edit_kubeconfig(node, {"tls-server-name": "localhost"})
    assert run_and_compare_with_kubectl(node) == "labelled"


def test_token_file_takes_precedence_over_stale_token(node):
    (file := node.kubeconfig.with_suffix(".token")).write_text(f"{node.token}\r\n")
    edit_kubeconfig(node, token="stale", tokenFile=file.name)
    assert run_and_compare_with_kubectl(node) == "labelled"


def test_json_indented_with_tabs(node):
    edit_kubeconfig(node, indent="\t")
    assert run_and_compare_with_kubectl(node) == "labelled"


@pytest.fixture
def tunnel(node):
    """A proxy that requires a password, and connects every request to the node's server."""

    class Tunnel(BaseHTTPRequestHandler):
        def do_CONNECT(self):
            if self.headers["Proxy-Authorization"] != f"Basic {encode_base64('me:s3cret@/é'.encode())}":
                self.send_error(407)
                return
            self.send_response(200)
            self.end_headers()
            with socket.create_connection(node.proxy.server_address) as upstream:
                peers = {self.connection: upstream, upstream: self.connection}
                with contextlib.suppress(OSError):
                    while data := (source := select.select(peers, [], [])[0][0]).recv(65536):
                        peers[source].sendall(data)

    with serve_http(Tunnel) as port:
        yield f"http://me:s3cret%40%2F%C3%A9@127.0.0.1:{port}"


def test_proxy_url_with_password(node, tunnel):
    edit_kubeconfig(node, {"proxy-url": tunnel.replace("%40", "")})
    message = run_and_compare_with_kubectl(node, NO_PROXY="*")
    assert ("407" in message, "password" in message, "s3cret" in message) == (True, True, False)
    edit_kubeconfig(node, {"proxy-url": tunnel})
    assert run_and_compare_with_kubectl(node) == "labelled"


def test_https_proxy_variable_with_password(node, tunnel):
    edit_kubeconfig(node, {"server": "https://cluster.test", "tls-server-name": "localhost"})
    assert run_and_compare_with_kubectl(node, HTTPS_PROXY=tunnel) == "labelled"


def test_https_proxy_variable_is_ignored_for_loopback(node, tunnel):
    assert run_and_compare_with_kubectl(node, HTTPS_PROXY=tunnel.replace("%40", "")) == "labelled"


@pytest.fixture
def plugin(node, tmp_path):
    """Configure a plugin, which fails until the returned function sets its output."""
    edit_kubeconfig(node, token=None, exec={"command": "cat", "args": [str(tmp_path / "answer")], **EXEC})

    def set_output(**status):
        (tmp_path / "answer").write_text(json.dumps({**EXEC, "kind": "ExecCredential", "status": status}))

    return set_output


def test_plugin_failure_sends_no_anonymous_request(node, plugin):
    assert "failed: exec: process returned 1. cat: " in run_and_compare_with_kubectl(node)
    assert node.proxy.requests == []
    plugin(token=node.token)
    assert run_and_compare_with_kubectl(node) == "labelled"


def test_daemon_recovers_from_plugin_failure_and_invalid_token(node, plugin):
    labeller = node.start()
    labeller.wait_for_log("the credential plugin of the kubeconfig")
    plugin(token="withdrawn")
    labeller.wait_for_log("(401)")
    plugin(token=node.token)
    labeller.wait_for_ready()
    assert VRAM in node.labels


def list_sent_tokens(node):
    return [request.headers["Authorization"].split()[1] for request in node.proxy.requests]


def test_plugin_is_rerun_only_after_token_expiry(node, cluster, plugin, monkeypatch):
    monkeypatch.setattr("labeller.kube.transport.MIN_SESSION_SECONDS", 0)
    api = ApiClient(str(node.kubeconfig))
    tokens = [cluster.create_pod_token(node.name) for _ in range(3)]
    for token, year in zip(tokens, (2001, 2999, 2999), strict=True):
        plugin(token=token, expirationTimestamp=f"{year}-01-01T00:00:00Z")
        api.patch(node.name, {}, dry_run=True)
    assert list_sent_tokens(node) == [tokens[0], tokens[1], tokens[1]]


def test_rejected_expired_token_is_renewed_and_the_request_is_resent_once(node, cluster, plugin):
    api, renewed = ApiClient(str(node.kubeconfig)), cluster.create_pod_token(node.name)
    plugin(token=node.token, expirationTimestamp="2001-01-01T00:00:00Z")
    api.patch(node.name, {}, dry_run=True)
    plugin(token=renewed, expirationTimestamp="2001-01-01T00:00:00Z")
    node.proxy.inject_fault("PATCH", Response(401, b"{}"))
    assert api.patch(node.name, {}, dry_run=True).name == node.name
    plugin(token="withdrawn", expirationTimestamp="2001-01-01T00:00:00Z")
    node.proxy.inject_fault("PATCH", Response(401, b"{}"))
    with pytest.raises(ApiError, match="401"):
        api.patch(node.name, {}, dry_run=True)
    assert list_sent_tokens(node) == [node.token, node.token, renewed, renewed, "withdrawn"]


@pytest.mark.parametrize("lifetime_seconds", [300, 1, -3600])
def test_plugin_with_short_lived_token_runs_once_to_prune_21_nodes(node, cluster, tmp_path, lifetime_seconds):
    assert node.run("--once").returncode == 0
    labels, metadata = node.labels | {"pool": node.name}, {"annotations": node.annotations}
    names = [cluster.add_node(labels=labels, metadata=metadata) for _ in range(21)]
    expiry = datetime.now(timezone.utc) + timedelta(seconds=lifetime_seconds)
    status = {"token": cluster.plane.admin_token, "expirationTimestamp": expiry.isoformat()}
    arguments = [
        "-c",
        'echo run >> "$0"; echo "$1"',
        str(tmp_path / "runs"),
        json.dumps({**EXEC, "status": status}),
    ]
    edit_kubeconfig(node, token=None, exec={"command": "sh", "args": arguments, **EXEC})
    assert node.run("--prune", "--all-nodes", f"--selector=pool={node.name}").returncode == 0
    assert [name for name in names if VRAM in cluster.get_labels(name)] == []
    assert (tmp_path / "runs").read_text() == "run\n"


@pytest.mark.parametrize("setting", ["tokenFile", "certificate-authority"])
def test_daemon_recovers_from_missing_and_invalid_file(node, cluster, tmp_path, setting):
    file = tmp_path / "late"
    if setting == "tokenFile":
        edit_kubeconfig(node, token=None, tokenFile=str(file))
        wrong, logged, right = b"withdrawn", "(401)", node.token.encode()
    else:
        edit_kubeconfig(node, {setting: str(file)})
        wrong, logged, right = trustme.CA().cert_pem.bytes(), "TLS", cluster.plane.ca_file.read_bytes()
    labeller = node.start()
    labeller.wait_for_log(str(file))
    file.write_bytes(wrong)
    labeller.wait_for_log(logged)
    file.write_bytes(right)
    labeller.wait_for_ready()


def test_reconnection_needs_no_temporary_file(node, cluster, tmp_path):
    client = trustme.CA().issue_cert("client")
    authority = encode_base64(cluster.plane.ca_file.read_bytes())
    edit_kubeconfig(
        node,
        {"certificate-authority": None, "certificate-authority-data": authority},
        client_certificate_data=encode_base64(client.cert_chain_pems[0].bytes()),
        client_key_data=encode_base64(client.private_key_pem.bytes()),
    )
    (temporary := tmp_path / "temporary").mkdir()
    labeller = node.start(TMPDIR=temporary).wait_for_ready()
    assert list(temporary.iterdir()) == []
    node.proxy.close_connections()
    node.set_labels({VRAM: None})
    labeller.wait_until(lambda: VRAM in node.labels)


def create_server_context(plane):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    plane.certificate.configure_cert(context)
    return context


def test_client_certificate_is_presented(node, cluster, tmp_path):
    names = []

    class Server(BaseHTTPRequestHandler):
        def do_GET(self):
            names.append(self.connection.getpeercert()["subjectAltName"])
            self.send_error(404)

    authority, context = trustme.CA(), create_server_context(cluster.plane)
    authority.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    authority.issue_cert("client").private_key_and_cert_chain_pem.write_to_path(file := tmp_path / "pem")
    with serve_http(Server, context) as port:
        edit_kubeconfig(
            node, {"server": f"https://127.0.0.1:{port}"}, client_certificate=str(file), client_key=str(file)
        )
        with pytest.raises(ApiError, match="404"):
            ApiClient(str(node.kubeconfig)).get(node.name)
    assert names == [(("DNS", "client"),)]


def test_oidc_token_is_renewed_only_from_trusted_issuer_and_saved(node, cluster):
    request_bodies = []

    class Issuer(BaseHTTPRequestHandler):
        def do_GET(self):
            request_bodies.append(self.rfile.read(int(self.headers.get("Content-Length", 0))))
            tokens = {"access_token": "a", "id_token": node.token, "refresh_token": "second-refresh"}
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"token_endpoint": settings["idp-issuer-url"], **tokens}).encode())

        do_POST = do_GET

    expired = f"e30.{encode_base64(json.dumps({'exp': 100}).encode())}.c2ln"
    with serve_http(Issuer, create_server_context(cluster.plane)) as port:
        settings = {"idp-issuer-url": f"https://127.0.0.1:{port}", "client-id": "c", "id-token": expired}
        settings["refresh-token"] = "first-refresh"
        edit_kubeconfig(node, token=None, auth_provider={"name": "oidc", "config": settings})
        assert "loading credentials raised" in node.run("--once").stderr
        assert request_bodies == []
        settings["idp-certificate-authority"] = str(cluster.plane.ca_file)
        edit_kubeconfig(node, auth_provider={"name": "oidc", "config": settings})
        assert node.run("--once").returncode == 0
    [user] = json.loads(node.kubeconfig.read_text())["users"]
    renewed = {"id-token": node.token, "refresh-token": "second-refresh"}
    assert user["user"]["auth-provider"]["config"] == settings | renewed


METADATA = {"name": "n", "uid": "u", "resourceVersion": "1"}
MALFORMED = [
    b"<html>",
    b"\xff",
    b"[]",
    b"null",
    pytest.param(b"[" * 100_000, id="deep"),
    {"metadata": {"name": "n"}},
    {"metadata": METADATA | {"labels": ["a"]}},
    {"metadata": METADATA | {"annotations": {"a": 1}}},
    {"metadata": METADATA | {"managedFields": [1]}},
]


@pytest.mark.parametrize("answer", MALFORMED)
def test_malformed_response_raises_api_error(node, answer):
    body = answer if isinstance(answer, bytes) else json.dumps(answer).encode()
    node.proxy.inject_fault("PATCH", Response(200, body))
    node.proxy.inject_fault("WATCH", Response(200, b'{"type": "ADDED", "object": %s}\n' % body))
    node.proxy.inject_fault("GET", Response(200, b'{"metadata": {}, "items": [%s]}' % body))
    api = ApiClient(str(node.kubeconfig))
    for call in (lambda: api.patch("n", {}), lambda: list(api.watch("n", 1)), lambda: list(api.list_nodes())):
        with pytest.raises(ApiError, match="malformed response from"):
            call()


def test_programming_error_is_not_translated_to_api_error(node, monkeypatch):
    api = ApiClient(str(node.kubeconfig))
    with pytest.raises(TypeError, match="not JSON serializable"):
        api.patch(node.name, {"metadata": {"a set"}})
    monkeypatch.setattr(Node, "from_json", lambda node: node + 1)
    for call in (lambda: api.patch(node.name, {}, dry_run=True), lambda: list(api.watch(node.name, 1))):
        with pytest.raises(TypeError, match="unsupported operand"):
            call()


def test_plugin_expiry_may_be_null(node, plugin):
    plugin(token=node.token, expirationTimestamp=None)
    assert node.run("--once").returncode == 0


def test_plugin_prompt_reaches_terminal_when_stdout_is_redirected(node):
    script = "echo enter the code ABCD >&2; exit 1"
    edit_kubeconfig(node, token=None, exec={"command": "sh", "args": ["-c", script], **EXEC})
    primary, terminal = pty.openpty()
    command = [LABELLER.with_name("kubectl-amdgpu"), "nodes", f"--kubeconfig={node.kubeconfig}"]
    subprocess.run(command, stdin=terminal, stderr=terminal, stdout=subprocess.DEVNULL, timeout=60)
    prompt, error = os.read(primary, 9999).decode().splitlines()
    os.close(primary), os.close(terminal)
    assert (prompt, error.endswith("failed: see its own message")) == ("enter the code ABCD", True)
