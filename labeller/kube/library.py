"""Imports the Kubernetes client, and defers the modules that a labeller seldom or never uses.

Its package imports them all at once, which would add a fifth to our start and a sixth to our memory. This
relies on how it imports them, so pyproject.toml caps its version, and a test calls each of them.
"""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

__all__ = ["client", "config"]

DEFERRED = (
    *(f"kubernetes.{part}" for part in ("dynamic", "informer", "leaderelection", "stream", "watch")),
    # Only for renewing an OIDC token.
    "oauthlib",
    "oauthlib.oauth2",
    "requests_oauthlib",
    # For the generated models, and for the loader's own reading of files.
    "dateutil.parser",
    "yaml",
)


class _Deferred(ModuleType):
    """A placeholder for a module, which is imported when one of its names is first used."""

    def __getattr__(self, name: str) -> Any:
        if sys.modules.get(self.__name__) is not self:
            return getattr(import_module(self.__name__), name)
        if name.startswith("__"):
            raise AttributeError(name)
        # The client is importing a class by name, to call it later.
        return lambda *args, **kwargs: getattr(self, name)(*args, **kwargs)


_placeholders = {name: _Deferred(name) for name in DEFERRED if name not in sys.modules}
sys.modules.update(_placeholders)
try:
    from kubernetes import client, config
finally:
    for _name in _placeholders:
        del sys.modules[_name]
