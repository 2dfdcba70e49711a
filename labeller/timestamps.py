"""Times as Kubernetes writes them: RFC 3339, in UTC and whole seconds."""

import time

TIME_FORMAT = "%Y-%m-%dT%H:%M:%SZ"


def format_time(seconds: float) -> str:
    """Return the time that is `seconds` after 1970, such as 2027-01-31T12:00:00Z."""
    return time.strftime(TIME_FORMAT, time.gmtime(seconds))
