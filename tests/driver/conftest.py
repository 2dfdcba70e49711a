"""Each module boots a guest for each kernel. Its tests run in order, since some faults are permanent."""

import os

import pytest

from tests.driver.support import wait_for_ring_tests
from tools.driver_guest import boot_guest
from tools.driver_guest.kernel import KERNEL_SUITES


@pytest.fixture(scope="module", params=os.environ.get("KERNELS", "").split() or list(KERNEL_SUITES))
def kernel(request):
    return request.param


@pytest.fixture(scope="module")
def guest(request, kernel):
    """A guest with the module's HARDWARE, and amdgpu loaded."""
    with_rocm = getattr(request.module, "WITH_ROCM", False)
    with boot_guest(kernel, request.module.HARDWARE, with_rocm=with_rocm) as guest:
        guest.load_driver()
        wait_for_ring_tests(guest)
        yield guest
