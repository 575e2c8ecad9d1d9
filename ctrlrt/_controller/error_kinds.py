"""What sort of failure an error tells of, even if it is in a group or is another's cause."""

from ctrlrt.errors import AlreadyExists, ClusterUnavailable, Conflict, Error, OutOfView, TerminalError


def is_race(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return all(map(is_race, error.exceptions))
    return any(isinstance(each, Conflict | AlreadyExists) for each in (error, error.__cause__))


def is_out_of_view(error: BaseException) -> bool:
    return involves(error, OutOfView)


def is_unavailable(error: BaseException) -> bool:
    """Whether it tells of nothing but members that are away."""
    if isinstance(error, BaseExceptionGroup):
        return all(map(is_unavailable, error.exceptions))
    return involves(error, ClusterUnavailable)


def involves(error: BaseException, kind: type[Error]) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return any(involves(each, kind) for each in error.exceptions)
    return isinstance(error, kind) or isinstance(error.__cause__, kind)


def is_terminal(error: BaseException | None, depth: int = 0) -> bool:
    """Whether the error is a `TerminalError` or was raised `from` one.

    A group is terminal only if all its errors are.
    """
    if error is None or depth > 20:
        return False
    if isinstance(error, BaseExceptionGroup):
        return all(is_terminal(each, depth + 1) for each in error.exceptions)
    return isinstance(error, TerminalError) or is_terminal(error.__cause__, depth + 1)
