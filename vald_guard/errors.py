"""The errors that the guard raises. Each message names the cause and the way out."""


class ValdGuardError(Exception):
    """The root of every error below."""


class UsageError(ValdGuardError, ValueError):
    """The caller's mistake: trying again won't help."""


class ImageError(UsageError):
    """An image can't be read, may not be fetched, or is past a limit."""


class GuardFailure(ValdGuardError, RuntimeError):
    """A failure at run time: trying again may help."""


class ModelError(GuardFailure):
    """A model is missing, can't be reached, or gave no usable answer."""


class TimeLimitError(GuardFailure, TimeoutError):
    """A request ran out of time."""


def is_lasting(error: Exception) -> bool:
    """Whether the same file would fail in the same way again."""
    return isinstance(error, ImageError) and not isinstance(error.__cause__, MemoryError)


def failure_reason(error: Exception, what: str = "The check") -> str:
    """Why it failed. Only our own errors are sure to repeat nothing from the message."""
    if isinstance(error, ValdGuardError):
        return str(error)
    return f"{what} failed ({type(error).__name__}). Try again."
