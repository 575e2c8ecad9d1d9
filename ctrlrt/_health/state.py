"""The result of a health rule."""

from dataclasses import dataclass
from typing import Literal

_STATES = ("Ready", "Progressing", "Failed", "Terminating")


@dataclass(frozen=True, slots=True)
class Health:
    """How an object is doing, and why: `Health("Progressing", "waiting for the first backup")`.

    `message` may be copied into a parent's status, so it should hold no secret, time or count of tries.
    Raises `ValueError` for an unknown state.
    """

    state: Literal["Ready", "Progressing", "Failed", "Terminating"]
    message: str = ""

    def __post_init__(self) -> None:
        if self.state not in _STATES:
            raise ValueError(f"the state of a Health is one of {', '.join(_STATES)}, not {self.state!r}")

    @property
    def ready(self) -> bool:
        """Whether the state is "Ready"."""
        return self.state == "Ready"

    def __bool__(self) -> bool:
        """The same as `ready`, so that `if health(obj):` means what it seems to."""
        return self.ready


READY = Health("Ready")
UNREPORTED = Health("Progressing", "its controller has not reported yet")


def progressing(message: str) -> Health:
    return Health("Progressing", message)


def failed(message: str) -> Health:
    return Health("Failed", message)
