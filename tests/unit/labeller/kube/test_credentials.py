import base64
import json
import os
import ssl
from datetime import datetime, timezone

import pytest
import trustme

from labeller.errors import LabellerError
from labeller.kube.credentials import CredentialProvider
from labeller.kube.kubeconfig import MAX_FILE_BYTES

AUTHORITY = trustme.CA().cert_pem.bytes()
KUBECONFIG = """\
current-context: NAME
contexts:
- name: NAME
  context: {cluster: NAME, user: NAME}
clusters:
- name: NAME
  cluster:
    server: https://NAME
users:
- name: NAME
  user:
    token: s3cret
"""
EXPLICIT = KUBECONFIG.replace("NAME", "given")
VERSION = "client.authentication.k8s.io/v1"


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY", "KUBERNETES_SERVICE_HOST"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.lower(), raising=False)
    (tmp_path / ".kube").mkdir()
    (tmp_path / ".kube/config").write_text(KUBECONFIG.replace("NAME", "home"))
    (tmp_path / "given").write_text(EXPLICIT)
    return tmp_path


def get_server(login):
    return login.create_session().client.configuration.host


def get_authorization(session):
    return session.client.configuration.auth_settings().get("BearerToken", {}).get("value", "").strip()


def get_pool_manager(session):
    return session.client.rest_client.pool_manager


@pytest.fixture
def service_account(directory, monkeypatch):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "::1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "443")
    monkeypatch.setattr("kubernetes.config.incluster_config.SERVICE_TOKEN_FILENAME", str(directory / "token"))
    monkeypatch.setattr("kubernetes.config.incluster_config.SERVICE_CERT_FILENAME", str(directory / "ca.crt"))
    (directory / "ca.crt").write_bytes(AUTHORITY)
    (directory / "token").write_text("first")
    return directory / "token"


@pytest.fixture
def load_session(directory):
    def load_session(text=None, *, cluster=(), **user):
        settings = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": {"server": "https://c", **dict(cluster)}}],
            "users": [{"name": "u", "user": {key.replace("_", "-"): value for key, value in user.items()}}],
        }
        text = json.dumps(settings) if text is None else text
        (directory / ".kube/other").write_bytes(text if isinstance(text, bytes) else text.encode())
        return CredentialProvider(".kube/other").create_session()

    return load_session


def test_source_precedence_is_kubeconfig_then_service_account_then_home(service_account):
    assert get_server(CredentialProvider("given")) == "https://given"
    assert get_server(CredentialProvider(None)) == "https://[::1]:443"
    assert get_server(CredentialProvider(None, "home")) == "https://home"
    service_account.unlink()
    assert get_server(CredentialProvider(None)) == "https://home"


def test_service_account_token_is_reread_with_no_fallback_identity(service_account):
    login = CredentialProvider(None)
    session = login.create_session()
    assert get_authorization(session) == "bearer first"
    assert session.client.configuration.refresh_api_key_hook is not None
    service_account.unlink()
    with pytest.raises(LabellerError, match="token file does not exist"):
        login.create_session()
    service_account.write_text("second")
    assert get_authorization(login.create_session()) == "bearer second"


def test_first_kubeconfig_that_defines_a_name_takes_precedence(directory):
    (directory / "empty").touch()
    (directory / "unset").write_text('current-context: ""\nusers: null')
    (directory / "later").write_text(EXPLICIT.replace("https://", "https://later."))
    paths = "absent:empty:unset:given::~/.kube/config:later:unset"
    assert get_server(CredentialProvider(paths)) == "https://given"
    assert get_server(CredentialProvider(paths, "home")) == "https://home"


def test_reload_keeps_the_context(directory):
    login = CredentialProvider("given:.kube/config")
    assert get_server(login) == "https://given"
    (directory / "given").write_text(
        EXPLICIT.replace("context: given", "context: home").replace("//", "//new.")
    )
    assert get_server(login) == "https://new.given"
    (directory / "given").write_text("half: [")
    assert get_server(login) == "https://new.given"


@pytest.mark.parametrize(
    "text",
    [
        EXPLICIT.replace("\n", "\r\n"),
        EXPLICIT.encode("utf-8-sig"),
        EXPLICIT.encode("utf-16"),
        EXPLICIT.replace("token: s3cret", "token: |\n      s3cret"),
        EXPLICIT.replace(": given", ": 2026-01-31"),
        EXPLICIT + "    exec: null\n    as: ''\n    unknown: 1\n",
        f"---\n{EXPLICIT}---\n{KUBECONFIG}",
    ],
)
def test_encodings_and_yaml_variants_are_accepted(load_session, text):
    session = load_session(text)
    assert (session.client.configuration.host, get_authorization(session)) == (
        "https://given",
        "Bearer s3cret",
    )
    assert session.impersonation == []


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "it has no current-context"),
        ("- s3cret", "it must be a valid dictionary"),
        ("clusters: 5", "clusters must be a valid list"),
        ("a: b\ntoken: s3cret: [", "line 2 is not valid YAML"),
        ("a: !!int s3cret", "it is not YAML in UTF-8"),
        ("a:\n\tb: c", "line 2 has a tab"),
        (b"a: s3cret\xe9\n", "it is not YAML in UTF-8"),
        pytest.param("[" * 100_000, "it is nested too deeply", id="deep JSON"),
        pytest.param("- " * 100_000, "it is nested too deeply", id="deep YAML"),
        pytest.param(b" " * (MAX_FILE_BYTES + 1), "it is larger than 16 MiB", id="huge"),
        (EXPLICIT.replace("s3cret", "1234"), "users.0.user.token must be a valid string"),
        (EXPLICIT.replace("context: given", "context: gvien"), "it has no context named 'gvien'"),
        (EXPLICIT.replace("cluster: given", "cluster: gvien"), "it has no cluster named 'gvien'"),
        (EXPLICIT.replace("user: given", "user: gvien"), "it has no user named 'gvien'"),
        pytest.param(
            "a: '*'\nb: " + "[" * 100_000, "it is nested too deeply", id="deep YAML with an asterisk"
        ),
        ("current-context: *absent", "line 1 is not valid YAML"),
        ("current-context: [s3cret]", "the name of its context must be a string"),
        (EXPLICIT + "- name: given\n", "it has two users named 'given'"),
    ],
)
def test_invalid_file_is_rejected_with_its_cause(load_session, text, cause):
    with pytest.raises(LabellerError) as caught:
        load_session(text)
    assert str(caught.value) == f"can't use the kubeconfig .kube/other: {cause}"


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (
            {"cluster": {"insecure-skip-tls-verify": "false"}},
            "tls-verify must be true or false, with no quotes",
        ),
        ({"cluster": {"insecure-skip-tls-verify": 1}}, "must be true or false"),
        ({"cluster": {"insecure-skip-tls-verify": True, "certificate-authority": "f"}}, "has both"),
        ({"cluster": {"insecure-skip-tls-verify": True, "certificate-authority-data": "YQ=="}}, "has both"),
        ({"cluster": {"certificate-authority": "f", "certificate-authority-data": "YQ=="}}, "has both"),
        ({"cluster": {"certificate-authority-data": "YQ=="}}, "must be readable PEM"),
        ({"cluster": {"certificate-authority": "absent"}}, "does not exist: .*/.kube/absent"),
        ({"cluster": {"server": "c:6443"}}, "its server must start with https://"),
        ({"client_certificate": "f", "client_certificate_data": "YQ==", "client_key": "k"}, "has both"),
        ({"client_key": "f", "client_key_data": "YQ=="}, "has both client-key and client-key-data"),
        ({"as_groups": ["viewers"]}, "need `as`"),
        ({"as_uid": "1"}, "need `as`"),
        ({"as_user_extra": {"a": ["b"]}}, "need `as`"),
        ({"as": "me", "as_groups": "viewers"}, "as-groups must be a valid list"),
        ({"as": "me\nX: y"}, "as must be one line"),
        ({"exec": {"command": "c"}}, "apiVersion"),
        ({"auth_provider": {"name": "gcp"}}, "use an exec plugin"),
    ],
)
def test_settings_that_kubectl_rejects_are_rejected(load_session, settings, cause):
    with pytest.raises(LabellerError, match=cause) as caught:
        load_session(**settings)
    assert "s3cret" not in str(caught.value)


def test_impersonation_has_a_header_for_each_value(load_session):
    session = load_session(
        **{"as": "me"}, as_uid="7", as_groups=["a", "b"], as_user_extra={"x.io/why": ["c", "d"]}
    )
    assert session.impersonation == [
        ("Impersonate-User", "me"),
        ("Impersonate-Uid", "7"),
        ("Impersonate-Group", "a"),
        ("Impersonate-Group", "b"),
        ("Impersonate-Extra-x.io%2Fwhy", "c"),
        ("Impersonate-Extra-x.io%2Fwhy", "d"),
    ]


def test_readable_token_file_takes_precedence_over_token(load_session, directory):
    assert get_authorization(load_session(token="stale", tokenFile="token")) == "Bearer stale"
    (directory / ".kube/token").write_text("fresh\r\n")
    assert get_authorization(load_session(token="stale", tokenFile="token")) == "Bearer fresh"
    assert get_authorization(load_session(token="", tokenFile="token")) == "Bearer fresh"


def test_token_is_not_sent_without_tls(load_session):
    assert get_authorization(load_session(cluster={"server": "http://c"}, token="t")) == ""


@pytest.fixture
def load_plugin_session(load_session, directory):
    def make(script, cluster=(), user=(), **settings):
        (file := directory / ".kube/plugin").write_text(f"#!/bin/sh\n{script}\n")
        file.chmod(0o755)
        settings = {"command": "./plugin", "apiVersion": VERSION, "interactiveMode": "Never"} | settings
        return load_session(cluster=cluster, exec=settings, **dict(user))

    return make


def build_plugin_script(version=VERSION, **status):
    return f"printf %s '{json.dumps({'apiVersion': version, 'kind': 'ExecCredential', 'status': status})}'"


def test_plugin_path_is_relative_to_kubeconfig_and_working_directory_is_kept(load_plugin_session, directory):
    variables = [{"name": "WHO", "value": "me"}]
    session = load_plugin_session(
        f'echo "$1 $WHO" > seen; {build_plugin_script(token="t")}', args=["login"], env=variables
    )
    assert get_authorization(session) == "Bearer t"
    assert (directory / "seen").read_text() == "login me\n"


def test_plugin_may_return_a_certificate_with_an_expiry(load_plugin_session):
    certificate = trustme.CA().issue_cert("me")
    script = build_plugin_script(
        clientCertificateData=certificate.cert_chain_pems[0].bytes().decode(),
        clientKeyData=certificate.private_key_pem.bytes().decode(),
        expirationTimestamp="2100-01-01T00:00:00Z",
    )
    session = load_plugin_session(script)
    assert (get_authorization(session), session.expiry) == ("", 4102444800 - 300)
    assert not os.path.exists(session.client.configuration.key_file)


def test_short_lived_credential_is_used_for_half_of_its_lifetime(load_plugin_session, monkeypatch):
    expiry = datetime(2030, 1, 1, tzinfo=timezone.utc)
    monkeypatch.setattr("time.time", lambda: expiry.timestamp() - 60)
    session = load_plugin_session(build_plugin_script(token="t", expirationTimestamp=expiry.isoformat()))
    assert session.expiry == expiry.timestamp() - 30


@pytest.mark.parametrize("settings", [{"args": [1]}, {"env": [{"name": "WHO"}]}])
def test_malformed_plugin_settings_are_not_blamed_on_its_output(load_plugin_session, settings):
    with pytest.raises(LabellerError) as raised:
        load_plugin_session(build_plugin_script(token="t"), **settings)
    assert "its output" not in str(raised.value)


def test_cluster_info_has_no_config_without_the_extension(load_plugin_session, directory):
    script = f'printf %s "$KUBERNETES_EXEC_INFO" > seen; {build_plugin_script(token="t")}'
    load_plugin_session(script, provideClusterInfo=True)
    assert "config" not in json.loads((directory / "seen").read_text())["spec"]["cluster"]


def test_plugin_receives_cluster_info_on_request(load_plugin_session, directory):
    extensions = [{"name": "client.authentication.k8s.io/exec", "extension": {"audience": "a"}}]
    script = f'printf %s "$KUBERNETES_EXEC_INFO" > seen; {build_plugin_script(token="t")}'
    load_plugin_session(script, cluster={"extensions": extensions}, provideClusterInfo=True)
    cluster = json.loads((directory / "seen").read_text())["spec"]["cluster"]
    assert (cluster["server"], cluster["config"]) == ("https://c", {"audience": "a"})


def test_plugin_is_skipped_if_user_has_other_credentials(load_plugin_session):
    assert get_authorization(load_plugin_session("exit 1", user={"token": "t"})) == "Bearer t"
    assert (
        get_authorization(load_plugin_session("exit 1", user={"username": "me", "password": "pw"}))
        == "Basic bWU6cHc="
    )


@pytest.mark.parametrize(
    ("script", "settings", "cause"),
    [
        ("echo first >&2; echo log in again >&2; exit 3", {}, "returned 3. first log in again$"),
        ("echo s3cret", {}, "failed to decode"),
        (build_plugin_script(), {}, "missing token"),
        (build_plugin_script("v0", token="s3cret"), {}, "v0 does not match"),
        ("", {"command": "absent"}, "No such file.*absent"),
    ],
)
def test_plugin_failure_raises_and_logs_nothing(load_plugin_session, caplog, script, settings, cause):
    with pytest.raises(LabellerError, match=f"credential plugin.*{cause}") as caught:
        load_plugin_session(script, **settings)
    assert ("s3cret" in str(caught.value), caught.value.transient, caplog.text) == (False, True, "")


def test_only_the_configured_ca_is_trusted_without_strict_x509(load_session):
    session = load_session(cluster={"certificate-authority-data": base64.encodebytes(AUTHORITY).decode()})
    context = get_pool_manager(session).connection_pool_kw["ssl_context"]
    assert (context.verify_mode, context.check_hostname) == (ssl.CERT_REQUIRED, True)
    assert len(context.get_ca_certs()) == 1
    assert not context.verify_flags & ssl.VERIFY_X509_STRICT


def test_certificate_files_in_the_temporary_directory_are_not_deleted(load_session, directory, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(directory))
    trustme.CA().issue_cert("me").private_key_and_cert_chain_pem.write_to_path(directory / "me.pem")
    (directory / "ca.crt").write_bytes(AUTHORITY)
    load_session(
        cluster={"certificate-authority": "../ca.crt"},
        client_certificate="..//me.pem",
        client_key="../me.pem",
    )
    assert {"ca.crt", "me.pem"} <= {path.name for path in directory.iterdir()}


@pytest.mark.parametrize(
    ("server", "proxy_url", "environment", "expected"),
    [
        ("https://c", "", {"HTTP_PROXY": "http://p"}, None),
        ("http://c", "", {"HTTP_PROXY": "http://p"}, "p"),
        ("https://c", "", {"https_proxy": "p:3128"}, "p"),
        ("https://192.0.2.1", "", {"HTTPS_PROXY": "http://p", "NO_PROXY": "a, 192.0.2.0/24"}, None),
        ("https://api.c.test", "", {"HTTPS_PROXY": "http://p", "no_proxy": "*.c.test"}, None),
        ("https://api.d.test", "", {"HTTPS_PROXY": "http://p", "no_proxy": "*.c.test"}, "p"),
        ("https://127.0.0.1:6443", "", {"HTTPS_PROXY": "http://p"}, None),
        ("https://[::1]", "", {"HTTPS_PROXY": "http://p"}, None),
        ("https://localhost", "", {"HTTPS_PROXY": "http://p"}, None),
        ("https://localhost", "http://own", {"HTTPS_PROXY": "http://p", "NO_PROXY": "*"}, "own"),
    ],
)
def test_proxy_selection(load_session, monkeypatch, server, proxy_url, environment, expected):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    proxy = get_pool_manager(load_session(cluster={"server": server, "proxy-url": proxy_url})).proxy
    assert (proxy and proxy.host) == expected


@pytest.mark.parametrize("address", ["ftp://me:s3cret@p", "p:3128", "http://me:s3cret@p:port"])
def test_invalid_proxy_url_is_not_quoted(load_session, address):
    with pytest.raises(LabellerError, match="proxy-url or HTTPS_PROXY must be") as caught:
        load_session(cluster={"proxy-url": address})
    assert "s3cret" not in str(caught.value)


def test_kubeconfig_path_may_contain_colons(directory):
    (directory / "arn:aws:eks:prod").write_text(EXPLICIT)
    assert get_server(CredentialProvider("arn:aws:eks:prod")) == "https://given"


def build_nested_aliases(template):
    levels = (
        f"a{level + 1}: &a{level + 1} {template % ', '.join([f'*a{level}'] * 9)}\n" for level in range(9)
    )
    return "a0: &a0 {key: value}\n" + "".join(levels)


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(build_nested_aliases("[%s]") + "current-context: *a9\n", id="current-context"),
        pytest.param(build_nested_aliases("[%s]") + EXPLICIT + "    as-groups: *a9\n", id="user"),
        pytest.param(EXPLICIT + build_nested_aliases("[%s]"), id="unused"),
        pytest.param(EXPLICIT + build_nested_aliases("{<<: [%s]}"), id="merge keys"),
        pytest.param(build_nested_aliases("[%s]").encode("utf-16"), id="UTF-16"),
        pytest.param(f"a: &a {'x' * 20_000}\nb: [{'*a, ' * 1000}]", id="long scalar"),
        pytest.param("current-context: &a [*a]", id="recursive"),
    ],
)
def test_aliases_that_expand_beyond_the_limit_are_rejected(load_session, text):
    with pytest.raises(LabellerError, match=r"other: its YAML aliases expand to more than 16 MiB$"):
        load_session(text)


def test_anchors_and_merge_keys_are_accepted(load_session):
    shared = f"name: &name given\nbase: &base {{token: s3cret, unused: {'x' * 2000}}}\n"
    users = "".join(f"- {{name: user{index}, user: *base}}\n" for index in range(1000))
    text = EXPLICIT.replace(": given", ": *name").replace("token: s3cret", "<<: *base")
    assert get_authorization(load_session(shared + text + users)) == "Bearer s3cret"
