import pytest

from tools.cache import log_progress
from tools.virtual_node.node import boot_node


@pytest.fixture(scope="module")
def node(request):
    """A new Node with the module's HARDWARE, no driver loaded and nothing installed.

    A module's tests share it, and each starts from the state that the previous one left.
    """
    with boot_node(request.module.HARDWARE) as node:
        yield node


@pytest.fixture(autouse=True)
def _report_progress(request):
    log_progress(request.node.name)
