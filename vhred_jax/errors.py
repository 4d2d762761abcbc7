"""The errors that the command line shows as one message, without a traceback."""


class UserError(ValueError):
    """Something the user can put right. The message names the cause and, where it can, the remedy."""


class Interrupted(Exception):  # noqa: N818 - a requested stop is not an error
    """Training saved and left because of a signal."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number
