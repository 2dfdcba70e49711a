"""Adapts a kubeconfig to the client's loader. Every correction to match kubectl is here.

No message here quotes a value, which could be a secret.
"""

import contextlib
import json
import math
import os
import ssl
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, NamedTuple
from urllib.parse import quote

from pydantic import AfterValidator, TypeAdapter, ValidationError
from typing_extensions import TypedDict

from gpuinfo.files import write_atomically
from labeller.errors import LabellerError
from labeller.kube.errors import translate_loader_errors
from labeller.kube.exec_plugin import PluginError, PluginTimeoutError, run_plugin
from labeller.kube.library import config
from labeller.kube.node import Json

MAX_FILE_BYTES = 16 * 2**20
# What a YAML node adds to the expanded size, besides its text.
_NODE_BYTES = 64
_MAX_YAML_DEPTH = 100


def _require_one_line(text: str) -> str:
    if not text.isprintable():
        raise ValueError
    return text


_Line = Annotated[str, AfterValidator(_require_one_line)] | None
_Lines = list[_Line]
_Extra = dict[str, _Lines] | None
_Cluster = TypedDict(
    "_Cluster", {"server": _Line, "insecure-skip-tls-verify": bool | None, "proxy-url": _Line}, total=False
)
_User = TypedDict(
    "_User",
    {"token": str | None, "as": _Line, "as-uid": _Line, "as-groups": _Lines | None, "as-user-extra": _Extra},
    total=False,
)


class _Entry(TypedDict, total=False):
    cluster: _Cluster | None
    user: _User | None


class _File(TypedDict, total=False):
    clusters: list[_Entry] | None
    contexts: list[_Entry] | None
    users: list[_Entry] | None


_PATH_KEYS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
# kubectl rejects each of these pairs, whereas the loader would pick one.
_MUTUALLY_EXCLUSIVE_KEYS = [
    *((name, f"{name}-data") for name in _PATH_KEYS[:3]),
    ("certificate-authority", "insecure-skip-tls-verify"),
    ("certificate-authority-data", "insecure-skip-tls-verify"),
]


# kubectl runs no plugin for a user that has one of these.
_CREDENTIAL_KEYS = {"token", "tokenFile", "username", "client-certificate", "client-certificate-data"}


class KubeconfigContext(NamedTuple):
    """The context `name` of the kubeconfig `paths`. Paths are absolute, and empty values are omitted."""

    paths: str
    name: str
    cluster: Json
    user: Json
    user_file: str

    def reload(self) -> "KubeconfigContext":
        """Return this context as its files have it now. Raises LabellerError."""
        return read_context(self.paths, self.name)

    @contextlib.contextmanager
    def configure(self, settings: Any) -> Iterator[float]:
        """Load this context into the client Configuration `settings`, and yield the credentials' expiry.

        Temporary copies of certificates and keys are deleted on exit. Raises LabellerError.
        """
        with contextlib.ExitStack() as stack:
            with translate_loader_errors(f"the kubeconfig {self.paths}"):
                user, expiry = self._resolve_user()
                # A read-only file system is sufficient for a kubeconfig with no inline data.
                has_data = any(f"{key}-data" in self.cluster | user for key in _PATH_KEYS)
                directory = stack.enter_context(tempfile.TemporaryDirectory()) if has_data else None
                self._run_loader(user, settings, directory)
            if "proxy-url" in self.cluster:
                settings.no_proxy = ""
            elif settings.proxy and "://" not in settings.proxy:
                settings.proxy = f"http://{settings.proxy}"
            yield expiry

    def get_impersonation_headers(self) -> list[tuple[str, str]]:
        """Return a header for each value of the user's `as` keys, which the loader ignores."""
        user = self.user
        fields = {"User": [user.get("as")], "Uid": [user.get("as-uid")], "Group": user.get("as-groups", ())}
        for key, values in user.get("as-user-extra", {}).items():
            fields[f"Extra-{quote(key, safe='')}"] = values
        pairs = ((f"Impersonate-{name}", value) for name, values in fields.items() for value in values)
        # Headers are sent as Latin-1, and the server reads them as UTF-8.
        return [(name, value.encode().decode("latin-1")) for name, value in pairs if value]

    def _resolve_user(self) -> tuple[Json, float]:
        # As with kubectl, credentials are never sent without TLS.
        user = dict(self.user) if self.cluster["server"].startswith("https://") else {}
        if os.access(user.get("tokenFile", ""), os.R_OK):
            user.pop("token", None)
        if not (plugin := user.pop("exec", None)) or user.keys() & {*_CREDENTIAL_KEYS, "auth-provider"}:
            return user, math.inf
        try:
            return run_plugin(plugin, self.cluster)
        except PluginError as error:
            message = f"the credential plugin of the kubeconfig {self.paths} failed: {error}"
            # Only the daemon retries after a timeout. A command would wait that long at each attempt.
            raise LabellerError(message, transient=not isinstance(error, PluginTimeoutError)) from None

    def _run_loader(self, user: Json, settings: Any, temporary_directory: str | None) -> None:
        oidc = _complete_oidc_settings(user["auth-provider"]) if "auth-provider" in user else {}
        previous_oidc = dict(oidc)
        sections = {"context": {"cluster": "only", "user": "only"}, "cluster": self.cluster, "user": user}
        merged = {f"{kind}s": [{"name": "only", kind: section}] for kind, section in sections.items()}
        config.load_kube_config_from_dict(merged, "only", settings, False, temporary_directory)
        if oidc.get("refresh-token") != previous_oidc.get("refresh-token"):
            # The issuer has revoked the previous refresh token, so kubectl needs the new one too.
            content = (path := Path(self.user_file).resolve()).read_bytes()
            for key in ("id-token", "refresh-token"):
                content = content.replace(previous_oidc[key].encode(), oidc[key].encode())
            write_atomically(path, content)


def _complete_oidc_settings(provider: Json) -> Json:
    if provider.get("name") != "oidc":
        raise LabellerError("kubectl no longer supports the kubeconfig's auth-provider; use an exec plugin")
    # With no CA, the loader would send the refresh token without verifying the server.
    system = ssl.get_default_verify_paths()
    oidc: Json = provider["config"]
    oidc.setdefault("idp-certificate-authority", system.cafile or system.openssl_cafile)
    oidc.setdefault("client-secret", "")
    return oidc


def read_context(paths: str, context: str | None) -> KubeconfigContext:
    """Return `context`, or else the current context, of `paths`, which is a list like KUBECONFIG's.

    The first file that defines a name or a current-context takes precedence. Raises LabellerError.
    """
    files = dict(_read_files(paths))

    def find_section(kind: str, name: object) -> tuple[Json, str]:
        if isinstance(name, list | dict | set):
            raise _make_error(paths, f"the name of its {kind} must be a string")
        for path, file in files.items():
            matches = [entry.get(kind) for entry in file.get(f"{kind}s") or () if entry.get("name") == name]
            if len(matches) > 1:
                raise _make_error(path, f"it has two {kind}s named {name!r}")
            if matches:
                return _resolve_paths(matches[0], Path(path).absolute().parent), path
        raise _make_error(paths, f"it has no {kind} named {name!r}")

    current = (file.get("current-context") for file in files.values())
    if not (context := context or next(filter(None, current), None)):
        raise _make_error(paths, "it has no current-context")
    names, _ = find_section("context", context)
    cluster, _ = find_section("cluster", names.get("cluster"))
    user, user_file = find_section("user", names["user"]) if "user" in names else ({}, "")
    for first, second in _MUTUALLY_EXCLUSIVE_KEYS:
        if {first, second} <= cluster.keys() | user.keys():
            raise _make_error(paths, f"it has both {first} and {second}; keep one")
    if not cluster.get("server", "").startswith(("https://", "http://")):
        raise _make_error(paths, "its server must start with https://")
    if user.keys() & {"as-uid", "as-groups", "as-user-extra"} and "as" not in user:
        raise _make_error(paths, "as-uid, as-groups and as-user-extra need `as`")
    return KubeconfigContext(paths, context, cluster, user, user_file)


def list_context_names(paths: str) -> list[str]:
    """Return the sorted names of the contexts in the kubeconfig `paths`. Raises LabellerError."""
    entries = (entry for _, file in _read_files(paths) for entry in file.get("contexts") or ())
    return sorted({str(entry.get("name")) for entry in entries})


def _make_error(path: str, reason: str) -> LabellerError:
    return LabellerError(f"can't use the kubeconfig {path}: {reason}")


def _resolve_paths(section: object, directory: Path) -> Json:
    settings = {key: value for key, value in section.items() if value} if isinstance(section, dict) else {}
    settings |= {key: str(directory / str(settings[key])) for key in _PATH_KEYS if key in settings}
    match settings:
        case {"exec": {"command": str(command)} as plugin} if os.sep in command:
            settings["exec"] = {**plugin, "command": os.path.join(directory, command)}
    return settings


def _read_files(paths: str) -> Iterator[tuple[str, Json]]:
    # A file that is named after an ARN, or a host and port, has colons of its own.
    candidates = [paths] if os.path.exists(os.path.expanduser(paths)) else paths.split(os.pathsep)
    matches = [path for path in map(os.path.expanduser, candidates) if os.path.exists(path)]
    if not matches:
        raise LabellerError(f"the kubeconfig {paths} doesn't exist; check --kubeconfig and KUBECONFIG")
    for path in dict.fromkeys(matches):
        try:
            with open(path, "rb") as file:
                text = file.read(MAX_FILE_BYTES + 1)
            if len(text) > MAX_FILE_BYTES:
                raise _make_error(path, f"it is larger than {MAX_FILE_BYTES >> 20} MiB")
            TypeAdapter(_File).validate_python(content := _parse_file(path, text) or {}, strict=True)
        except (OSError, ValueError, KeyError, RecursionError) as error:
            raise _make_error(path, _describe_error(error)) from None
        yield path, content


def _parse_file(path: str, text: bytes) -> Any:
    with contextlib.suppress(ValueError):
        return json.loads(text)  # PyYAML refuses JSON that is indented with tabs
    import yaml

    try:
        if b"*" in text:
            _check_aliases(path, text)
        return next(yaml.safe_load_all(text), None)
    except yaml.YAMLError as error:
        if not (isinstance(error, yaml.MarkedYAMLError) and error.problem_mark):
            raise ValueError from None
        problem = "has a tab" if "'\\t'" in str(error.problem) else "is not valid YAML"
        raise _make_error(path, f"line {error.problem_mark.line + 1} {problem}") from None


def _check_aliases(path: str, text: bytes) -> None:
    """Raise LabellerError if the aliases in the first document of `text` expand beyond MAX_FILE_BYTES.

    It reads the parser's events, since the loader takes exponential time to construct nested merge keys.
    """
    import yaml

    size_by_anchor: dict[str | None, float] = {}
    # The anchor of each unfinished collection, and `total_size` at its start.
    open_collections: list[tuple[str | None, float]] = []
    total_size = alias_size = 0.0
    for event in yaml.parse(text, yaml.SafeLoader):
        if isinstance(event, yaml.AliasEvent):
            size = size_by_anchor.get(event.anchor, 0)
            total_size, alias_size = total_size + size, alias_size + size
            if alias_size > MAX_FILE_BYTES:
                raise _make_error(path, f"its YAML aliases expand to more than {MAX_FILE_BYTES >> 20} MiB")
        elif isinstance(event, yaml.ScalarEvent):
            size_by_anchor[event.anchor] = _NODE_BYTES + len(event.value)
            total_size += size_by_anchor[event.anchor]
        elif isinstance(event, yaml.CollectionStartEvent):
            size_by_anchor[event.anchor] = math.inf  # an alias within its own anchor is recursive
            open_collections.append((event.anchor, total_size))
            total_size += _NODE_BYTES
            if len(open_collections) > _MAX_YAML_DEPTH:
                raise RecursionError
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start_size = open_collections.pop()
            size_by_anchor[anchor] = total_size - start_size
        elif isinstance(event, yaml.DocumentEndEvent):
            return


def _describe_error(error: Exception) -> str:
    if isinstance(error, ValidationError):
        problem = error.errors()[0]
        expected = {"bool_type": "true or false, with no quotes", "value_error": "one line"}
        kind = expected.get(problem["type"]) or problem["msg"].removeprefix("Input should be ")
        return f"{'.'.join(map(str, problem['loc'])) or 'it'} must be {kind}"
    if isinstance(error, OSError):
        return str(error.strerror)
    return "it is nested too deeply" if isinstance(error, RecursionError) else "it is not YAML in UTF-8"
