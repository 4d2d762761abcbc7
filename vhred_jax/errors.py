"""The errors that the command line shows as one message, without a traceback."""


class UserError(ValueError):
    """Something the user can put right. The message names the cause and, where it can, the remedy."""


class Interrupted(Exception):  # noqa: N818 - a requested stop is not an error
    """Training saved and left because of a signal."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number


def is_out_of_memory(error: BaseException) -> bool:
    """XLA has no type for this, and words it differently on each kind of device."""
    if isinstance(error, MemoryError):
        return True
    is_said = "RESOURCE_EXHAUSTED" in str(error) or "out of memory" in str(error).lower()
    return is_said and isinstance(error, RuntimeError | ValueError) and not isinstance(error, UserError)
