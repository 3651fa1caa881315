"""The errors that a call can raise."""


class CpdgError(Exception):
    """The base of them all. When a call that stores raises one, `stored_rows` says how many rows it got through."""

    stored_rows = 0


class ApiError(CpdgError):
    """The server refused a request. The text is the server's own."""

    def __init__(self, detail: str, status: int) -> None:
        super().__init__(detail, status)
        self.detail, self.status = detail, status

    def __str__(self) -> str:
        return self.detail


class UnreachableError(CpdgError):
    """The server gave no answer, however often it was asked."""


class TrainingError(CpdgError):
    """A job failed, was cancelled, or has no trainer to run it."""
