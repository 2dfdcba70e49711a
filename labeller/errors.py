"""Expected failures."""


class LabellerError(Exception):
    """`message` is one line that names the cause and the remedy."""

    def __init__(self, message: str, *, transient: bool = False, retry_after: float = 0) -> None:
        super().__init__(message)
        # Whether a retry may succeed without an administrator's action.
        self.transient = transient
        self.retry_after = retry_after
