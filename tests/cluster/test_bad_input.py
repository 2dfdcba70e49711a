"""Invalid input causes a one-line error, a non-zero exit status and no change to the Node."""

import pytest
import trustme

from tools.control_plane import find_free_port
from tools.process import get_hardware_flags, run_labeller


@pytest.fixture
def node(worker):
    node = worker("radeon", {"beta.amd.com/gpu.vram.64G": "1"})
    version = node.cluster.get_resource_version(node.name)
    yield node
    assert node.cluster.get_resource_version(node.name) == version


def assert_fails(result, status, *substrings):
    [line] = result.stderr.splitlines()
    assert (result.returncode, result.stdout) == (status, "")
    assert all(substring in line for substring in substrings), line


def test_missing_node_name_fails(node):
    result = run_labeller(f"--kubeconfig={node.kubeconfig}", *get_hardware_flags(node.machine))
    assert_fails(result, 2, "no node name", "DS_NODE_NAME")


def test_nonexistent_node_fails(node):
    assert_fails(node.run("--once", "--node-name=absent"), 1, "absent", "--node-name")


def test_other_node_name_is_denied(node):
    assert_fails(
        node.run("--once", f"--node-name={node.cluster.add_node()}"), 1, "only the Node that its pod"
    )


@pytest.mark.parametrize("mode", [["--once"], []])
def test_missing_sysfs_root_fails(node, mode, tmp_path):
    assert_fails(node.run(*mode, f"--sysfs-root={tmp_path}/absent"), 1, f"{tmp_path}/absent")


def test_sysfs_root_without_pci_bus_removes_no_label(node, tmp_path):
    assert_fails(node.run("--once", f"--sysfs-root={tmp_path}"), 1, "PCI bus")


def test_missing_credentials_fail(node):
    assert_fails(
        run_labeller(f"--node-name={node.name}", *get_hardware_flags(node.machine)), 1, "--kubeconfig"
    )


def test_missing_kubeconfig_fails(node, tmp_path):
    assert_fails(node.run(f"--kubeconfig={tmp_path}/absent"), 1, f"{tmp_path}/absent", "doesn't exist")


@pytest.mark.parametrize(
    "content", [b"", b"token: s3cret: [", b"- s3cret", b"s3cret", b"clusters: 5", b"\xff\xfes3cret\x00\xd8"]
)
def test_malformed_kubeconfig_content_is_not_logged(node, content):
    node.kubeconfig.write_bytes(content)
    result = node.run()
    assert_fails(result, 1, str(node.kubeconfig))
    assert "s3cret" not in result.stderr


@pytest.mark.parametrize("token", ["s3cret", "s3cret\nX: y", "s3cret\u2603"])
def test_rejected_token_is_not_logged(node, token):
    result = node.run("--once", f"--kubeconfig={node.cluster.plane.write_kubeconfig(token)}")
    assert_fails(result, 1, "token")
    assert "s3cret" not in result.stderr


def test_token_without_permissions_fails(node):
    token = node.cluster.create_unbound_token(node.cluster.add_account([]))
    assert_fails(node.run("--once", f"--kubeconfig={node.cluster.plane.write_kubeconfig(token)}"), 1, "403")


def test_unreachable_server_fails(node):
    url = f"https://127.0.0.1:{find_free_port()}"
    assert_fails(node.run("--once", f"--kubeconfig={node.cluster.plane.write_kubeconfig('t', url)}"), 1, url)


def test_token_is_not_sent_to_server_with_untrusted_certificate(node, tmp_path):
    trustme.CA().cert_pem.write_to_path(tmp_path / "ca.crt")
    settings = node.kubeconfig.read_text().replace(str(node.cluster.plane.ca_file), str(tmp_path / "ca.crt"))
    node.kubeconfig.write_text(settings)
    assert_fails(node.run("--once"), 1, "TLS", "CA")
    assert node.proxy.requests == []


def test_listen_port_in_use_fails(node):
    assert_fails(node.run(f"--listen=127.0.0.1:{node.proxy.server_port}"), 1, "--listen")


def test_proxy_url_without_scheme_fails(node):
    node.kubeconfig.write_text(
        node.kubeconfig.read_text().replace('"server"', '"proxy-url": "p:1", "server"')
    )
    assert_fails(node.run("--once"), 1, "proxy-url", "http://")


def test_server_url_without_scheme_fails(node):
    node.kubeconfig.write_text(node.kubeconfig.read_text().replace("https://", ""))
    assert_fails(node.run(), 1, "https://")


def test_context_with_undefined_user_fails(node):
    node.kubeconfig.write_text(node.kubeconfig.read_text().replace('"user": "test"', '"user": "tset"'))
    assert_fails(node.run("--once"), 1, "no user named 'tset'")


def test_user_without_credentials_fails(node):
    node.kubeconfig.write_text(node.kubeconfig.read_text().replace('"token"', '"tokne"'))
    assert_fails(node.run("--once"), 1, "no credentials were sent")
