"""Task groups wrap even a single error in a group, which an `except` for that error would miss."""


def sole(error: BaseException) -> BaseException:
    """The only error in a group, however deeply nested. A group of several stays a group."""
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return error
