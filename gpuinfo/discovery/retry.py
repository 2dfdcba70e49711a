"""The retry schedule for a read during which the hardware changed."""

import time
from collections.abc import Iterator

RETRY_DELAYS_SECONDS = (0.02, 0.1, 0.3)


def iterate_attempts() -> Iterator[None]:
    """Yield at once, and again after each retry delay. Leave the loop when an attempt succeeds."""
    yield
    for delay in RETRY_DELAYS_SECONDS:
        time.sleep(delay)
        yield
