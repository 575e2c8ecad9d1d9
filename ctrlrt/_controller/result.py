"""What a reconciler may return."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True, kw_only=True)
class Result:
    """Success. With `requeue_after` the key runs again after that many seconds, or sooner if an event wakes it.

    That run has this one's `priority` unless another is given. A key that asks for less than 10 ms more than 15 times
    in a row is slowed.
    """

    requeue_after: float | None = None
    priority: int | None = None

    def __post_init__(self) -> None:
        if self.requeue_after is not None:
            check_seconds(self.requeue_after, "requeue_after")
        if not (self.priority is None or isinstance(self.priority, int)):
            raise TypeError(f"priority must be an int, not a {type(self.priority).__name__}")


def check_seconds(seconds: object, name: str) -> None:
    """Reject a bad delay where it is given. The queue sees it only later, where an error would end the worker."""
    if not isinstance(seconds, (int, float)):
        raise TypeError(f"{name} must be a number of seconds, not a {type(seconds).__name__}")
    if seconds != seconds:
        raise ValueError(f"{name} must be a number of seconds, not nan")


def check_result(result: object) -> None:
    if result is not None and not isinstance(result, Result):
        raise TypeError(f"a reconciler must return a Result or None, not a {type(result).__name__}")
