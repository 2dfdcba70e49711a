"""The errors that callers can expect."""


class GpuinfoError(Exception):
    """An expected failure. Its text is one line that names the cause and the remedy."""


class BusUnreadableError(GpuinfoError):
    """The PCI bus can't be listed, so nothing is known: not even that there is no GPU."""
