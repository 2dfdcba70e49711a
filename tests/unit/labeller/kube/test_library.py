"""Each runs in a process of its own, where nothing has been imported yet."""

from tests.unit.support import run_python


def test_deferred_modules_and_placeholders_are_not_in_sys_modules():
    script = """
import sys
from labeller.kube.library import DEFERRED
print(*sorted({*DEFERRED, "requests", "websocket"} & sys.modules.keys()))
"""
    assert run_python(script) == "\n"


def test_deferred_modules_are_imported_on_use():
    script = """
import labeller.kube.library
import kubernetes
from kubernetes.config import kube_config
print(kube_config.OAuth2Session(client_id="a").client_id, kube_config.yaml.safe_load("[1]"))
print(kube_config.oauthlib.oauth2.rfc6749.errors.InvalidClientIdError.error, kubernetes.watch.Watch.__name__)
"""
    assert run_python(script) == "a [1]\ninvalid_request Watch\n"
