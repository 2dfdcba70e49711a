"""Builds the Dockerfile with buildah, and runs a pod's container from it with bubblewrap. Both need root.

Neither touches the host's cgroups. tests/node covers what needs a kubelet, such as memory limits.
"""

import contextlib
import json
import os
import shutil
import ssl
import subprocess
import tarfile
import tempfile
from pathlib import Path

import psutil

from gpuinfo import __version__
from tools.cache import compute_digest, get_or_build
from tools.manifests import REPOSITORY
from tools.programs import require_host_tools

PACKAGES = {"buildah": "buildah", "debootstrap": "debootstrap"}
_SLIM_EXCLUDED_PATHS = (
    "usr/share/doc",
    "usr/share/info",
    "usr/share/man",
    "usr/share/locale",
    "var/cache/apt",
)


def prepare_debian_tree():
    """Return a debootstrap tree that replaces debian:trixie-slim, so that no registry is needed."""

    def bootstrap(root):
        command = ["debootstrap", "--variant=minbase", "trixie", root]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, timeout=1800)
        for directory in (*_SLIM_EXCLUDED_PATHS, "var/lib/apt/lists"):
            shutil.rmtree(root / directory, ignore_errors=True)
        # pip must trust the host's CA certificates, which may include a proxy's.
        ca_file = ssl.get_default_verify_paths().cafile or "/etc/ssl/certs/ca-certificates.crt"
        shutil.copy(ca_file, root / "etc/pip-ca.crt")
        (root / "etc/pip.conf").write_text("[global]\ncert = /etc/pip-ca.crt\n")

    return get_or_build("debian", "trixie", bootstrap)


@contextlib.contextmanager
def _open_buildah():
    """Yield a function that runs buildah with temporary storage."""
    with tempfile.TemporaryDirectory(prefix="amdgpu-labeller-") as storage:

        def buildah(*arguments):
            options = ["--storage-driver=vfs", f"--root={storage}/root", f"--runroot={storage}/run"]
            result = subprocess.run(
                ["buildah", *options, *arguments], capture_output=True, text=True, timeout=1800
            )
            assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-2000:]
            return result.stdout.strip()

        yield buildah


def _commit_tree(buildah, tree, name, *settings):
    container = buildah("from", "scratch")
    subprocess.run(["cp", "--archive", f"{tree}/.", buildah("mount", container)], check=True)
    buildah("config", *settings, container)
    buildah("commit", container, name)
    return name


def archive_tree(tree, archive, tag, command):
    with _open_buildah() as buildah:
        _commit_tree(buildah, tree, f"docker-archive:{archive}:{tag}", f"--entrypoint={json.dumps(command)}")


def build_image_archive(name, source, tag, base=None, build_args=()):
    """Build the Dockerfile in `source`, and return the path of its `docker save` archive.

    The archive is cached as `name`, and rebuilt when its inputs change.
    """
    require_host_tools(PACKAGES)
    lines = (source / ".dockerignore").read_text().splitlines()
    inputs = [source / "Dockerfile", *(source / line[1:] for line in lines if line.startswith("!"))]

    def build(directory):
        with _open_buildah() as buildah:
            base_image = base or _commit_tree(
                buildah, prepare_debian_tree(), "localhost/debian", "--cmd=bash"
            )
            arguments = (f"--build-arg={argument}" for argument in (f"BASE={base_image}", *build_args))
            buildah("build", "--isolation=chroot", *arguments, "--tag=built", source)
            buildah("push", "built", f"docker-archive:{directory}/image.tar:{tag}")

    return get_or_build(name, compute_digest(*inputs, text=f"{tag} {base} {build_args}"), build) / "image.tar"


def build_current_archive(base=None):
    return build_image_archive("image", REPOSITORY, f"docker.io/library/amdgpu-labeller:{__version__}", base)


@contextlib.contextmanager
def mount_image(base=None, archive=None):
    require_host_tools(PACKAGES | {"bwrap": "bubblewrap"})
    archive = archive or build_current_archive(base)
    with _open_buildah() as buildah:
        container = buildah("from", f"docker-archive:{archive}")
        settings = json.loads(buildah("inspect", container))["OCIv1"]["config"]
        yield Image(archive, Path(buildah("mount", container)), settings)


class _Sandbox(subprocess.Popen):
    def terminate(self):
        """Send SIGTERM to the container's PID 1, as the kubelet does."""
        psutil.Process(self.pid).children()[0].terminate()


class Image:
    def __init__(self, archive, root, settings):
        self.archive = archive
        self.root = root
        self.settings = settings

    def measure_sizes(self):
        """Return the unpacked and gzipped size in bytes of all layers, including files deleted later."""
        with tarfile.open(self.archive) as archive:
            [manifest] = json.load(archive.extractfile("manifest.json"))
            unpacked = sum(archive.getmember(layer).size for layer in manifest["Layers"])
        return unpacked, len(subprocess.check_output(["gzip", "--stdout", self.archive]))

    @contextlib.contextmanager
    def run(self, pod, *, node, sysfs, plane=None, token=None, host_paths=None, container=None, **streams):
        """Start a container of `pod` like the kubelet, but on the host network, and yield its process."""
        container = container or pod["containers"][0]
        environment = dict(item.split("=", 1) for item in self.settings["Env"])
        environment |= {item["name"]: item.get("value", node) for item in container.get("env", ())}
        mounts = {"/sys": (sysfs, True)} | _resolve_volume_mounts(
            pod, container, {"/sys": sysfs, **(host_paths or {})}
        )
        with tempfile.TemporaryDirectory() as token_directory:
            if pod.get("automountServiceAccountToken", True) and token:
                environment |= {
                    "KUBERNETES_SERVICE_HOST": "127.0.0.1",
                    "KUBERNETES_SERVICE_PORT": str(plane.port),
                }
                os.chmod(token_directory, 0o755)
                Path(token_directory, "token").write_text(token)
                shutil.copy(plane.ca_file, Path(token_directory, "ca.crt"))
                mounts["/run/secrets/kubernetes.io/serviceaccount"] = token_directory, True
            command = self._build_command(pod, container, mounts)
            with _Sandbox(command, env=environment, text=True, **streams) as process:
                try:
                    yield process
                finally:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        for child in psutil.Process(process.pid).children():
                            child.kill()
                    process.kill()

    def _build_command(self, pod, container, mounts):
        security = pod.get("securityContext", {}) | container.get("securityContext", {})
        uid, gid = self.settings["User"].split(":")
        command = [shutil.which("bwrap"), "--unshare-pid", "--unshare-ipc", "--as-pid-1"]
        command += ["--bind", self.root, "/", "--proc", "/proc", "--dev", "/dev", "--dir", "/host/dev"]
        for mount_path, (host_path, read_only) in mounts.items():
            # Create the mount point first: bubblewrap would make it accessible only to root.
            (self.root / mount_path.lstrip("/")).mkdir(parents=True, exist_ok=True)
            command += ["--ro-bind" if read_only else "--bind", host_path, mount_path]
        if security.get("readOnlyRootFilesystem"):
            command += ["--remount-ro", "/"]
        return [
            *command,
            *("--chdir", container.get("workingDir", self.settings["WorkingDir"])),
            *(
                "setpriv",
                f"--reuid={security.get('runAsUser', uid)}",
                f"--regid={security.get('runAsGroup', gid)}",
            ),
            *("--clear-groups", "--inh-caps=-all"),
            *container.get("command", self.settings["Entrypoint"]),
            *container.get("args", ()),
        ]


def _resolve_volume_mounts(pod, container, host_paths):
    """Map each mount path of `container` to (host path, read-only). The host's /dev is omitted."""
    sources = {volume["name"]: volume["hostPath"]["path"] for volume in pod.get("volumes", ())}
    return {
        mount["mountPath"]: (host_paths.get(source, source), mount.get("readOnly"))
        for mount in container.get("volumeMounts", ())
        if (source := sources[mount["name"]]) != "/dev"
    }
