"""A temporary etcd and kube-apiserver on loopback, with an optional scheduler and controllers."""

import contextlib
import json
import random
import secrets
import socket
import subprocess
import tempfile
from pathlib import Path

import trustme
import urllib3

from tools.programs import find_program
from tools.waiting import wait_until

# Shuffled, so that parallel test workers don't race for the same ports.
_untried_ports = random.SystemRandom().sample(range(15000, 32000), 17000)


def find_free_port():
    """Return an unused port below the ephemeral range, so that no client socket can take it first."""
    while True:
        port = _untried_ports.pop()
        with socket.socket() as test_socket, contextlib.suppress(OSError):
            test_socket.bind(("127.0.0.1", port))
            return port


class ControlPlane:
    """A context manager that runs etcd and kube-apiserver.

    `audit` logs service accounts' requests to `audit_log`. `addresses` are additional names for the server's
    certificate, and `flags` additional kube-apiserver flags.
    """

    def __init__(self, *, audit=False, addresses=(), flags=None):
        self._flags = flags or {}
        self._temporary = tempfile.TemporaryDirectory(prefix="amdgpu-labeller-")
        self.directory = Path(self._temporary.name)
        self.port = find_free_port()
        self.url = f"https://127.0.0.1:{self.port}"
        self.admin_token = secrets.token_hex(16)
        self.ca_file = self.directory / "ca.crt"
        self.audit_log = self.directory / "audit.log" if audit else None
        self._etcd_url = f"http://127.0.0.1:{find_free_port()}"
        self._processes = {}

        authority = trustme.CA()
        authority.cert_pem.write_to_path(self.ca_file)
        self.certificate = authority.issue_cert(
            "127.0.0.1", "::1", "localhost", *addresses, common_name="apiserver"
        )
        self.certificate.cert_chain_pems[0].write_to_path(self.directory / "tls.crt")
        self.certificate.private_key_pem.write_to_path(self.directory / "tls.key")
        self.add_user(self.admin_token, "admin", "system:masters")
        self.admin_kubeconfig = self.write_kubeconfig(self.admin_token)
        self.http = urllib3.PoolManager(ca_certs=str(self.ca_file), retries=False, timeout=60, maxsize=16)

    def __enter__(self):
        try:
            self._start_etcd()
            self.start_api_server()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for name in list(self._processes):
            self._kill(name)
        self._temporary.cleanup()

    def add_user(self, token, name, group):
        """Add a static `token` for user `name` in `group`. Call it before the server starts."""
        with open(self.directory / "tokens.csv", "a") as file:
            file.write(f"{token},{name},{name},{group}\n")

    def write_kubeconfig(self, token, url=None):
        path = self.directory / f"kubeconfig-{secrets.token_hex(6)}"
        cluster = {"server": url or self.url, "certificate-authority": str(self.ca_file)}
        settings = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        }
        path.write_text(json.dumps(settings, indent=1))
        return path

    def start_api_server(self):
        flags = {
            "etcd-servers": self._etcd_url,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "endpoint-reconciler-type": "none",
            "secure-port": self.port,
            "tls-cert-file": "tls.crt",
            "tls-private-key-file": "tls.key",
            "token-auth-file": "tokens.csv",
            "authorization-mode": "RBAC",
            "service-account-issuer": "https://kubernetes.default.svc",
            "service-account-key-file": "tls.key",
            "service-account-signing-key-file": "tls.key",
            "service-cluster-ip-range": "10.0.0.0/24",
            "allow-privileged": "true",
            # No controller runs that would remove the not-ready taint.
            "disable-admission-plugins": "TaintNodesByCondition",
        }
        if self.audit_log:
            rule = {"level": "Metadata", "userGroups": ["system:serviceaccounts"]}
            policy = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [rule]}
            (self.directory / "audit.json").write_text(json.dumps(policy))
            flags |= {
                "audit-policy-file": "audit.json",
                "audit-log-path": self.audit_log,
                "audit-log-maxsize": 4096,
            }
        self._start("kube-apiserver", flags | self._flags)
        wait_until(self._is_ready, timeout=120)

    def kill_api_server(self):
        self._kill("kube-apiserver")

    def start_scheduler(self):
        flags = {"kubeconfig": self.admin_kubeconfig, "leader-elect": "false", "secure-port": 0}
        self._start("kube-scheduler", flags)

    def start_controllers(self):
        """Start the controllers that create and garbage-collect a DaemonSet's pods."""
        flags = {"kubeconfig": self.admin_kubeconfig, "leader-elect": "false", "secure-port": 0}
        controllers = "daemonset,garbagecollector,namespace,serviceaccount,root-ca-cert-publisher"
        self._start("kube-controller-manager", flags | {"controllers": controllers, "root-ca-file": "ca.crt"})

    def _start_etcd(self):
        peer = f"http://127.0.0.1:{find_free_port()}"
        flags = {
            "data-dir": "etcd",
            "listen-client-urls": self._etcd_url,
            "advertise-client-urls": self._etcd_url,
            "listen-peer-urls": peer,
            "initial-advertise-peer-urls": peer,
            "initial-cluster": f"default={peer}",
            "unsafe-no-fsync": "true",
        }
        self._start("etcd", flags)

    def _start(self, name, flags):
        command = [find_program(name), *(f"--{flag}={value}" for flag, value in flags.items())]
        with open(self.directory / f"{name}.log", "ab") as log:
            self._processes[name] = subprocess.Popen(command, cwd=self.directory, stdout=log, stderr=log)

    def _kill(self, name):
        process = self._processes.pop(name)
        process.kill()
        process.wait()

    def _is_ready(self):
        for name, process in self._processes.items():
            if process.poll() is not None:
                raise RuntimeError(f"{name} exited:\n{(self.directory / f'{name}.log').read_text()[-2000:]}")
        headers = {"Authorization": f"Bearer {self.admin_token}"}
        try:
            return all(
                self.http.request("GET", self.url + path, headers=headers).status == 200
                for path in ("/readyz", "/api/v1/namespaces/kube-system", "/api/v1/namespaces/default")
            )
        except urllib3.exceptions.HTTPError:
            return False
