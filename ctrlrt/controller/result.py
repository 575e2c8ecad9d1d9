"""What a reconciler may return."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True, kw_only=True)
class Result:
    """Success. With `requeue_after` the key runs again after that many seconds, or sooner if an event wakes it.

    That run has this one's `priority` unless another is given.
    """

    requeue_after: float | None = None
    priority: int | None = None

    def __post_init__(self) -> None:
        if self.requeue_after is not None and self.requeue_after != self.requeue_after:
            raise ValueError("requeue_after must be a number of seconds, not nan")
