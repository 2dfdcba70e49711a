"""Polling for a condition. The timeout only ends a failing test, and is no performance requirement."""

import time

DEFAULT_TIMEOUT_SECONDS = 45


def wait_until(
    condition, describe_failure=lambda: "", *, timeout=DEFAULT_TIMEOUT_SECONDS, poll_interval=0.05
):
    """Call `condition` every `poll_interval` seconds, and return its first truthy result.

    Raises AssertionError with the text of `describe_failure()` after `timeout` seconds.
    """
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"condition not met after {timeout} s\n{describe_failure()}")
        time.sleep(poll_interval)
    return value
