"""The two ways in which the interpreter gives no answer."""

from collections.abc import Iterator
from contextlib import contextmanager

from ctrlrt import Error


class InterpreterError(Error):
    """One object could not be interpreted. The message is fit for a Warning event on it."""


class InterpreterBusy(Error):
    """A slow script or webhook is still at work. Ask the same question again after `retry_after` seconds."""

    def __init__(self, retry_after: float) -> None:
        super().__init__(retry_after)
        self.retry_after = retry_after


@contextmanager
def blaming(culprit: str) -> Iterator[None]:
    """Start the message of any `InterpreterError` with the name of the script or webhook that caused it."""
    try:
        yield
    except InterpreterError as error:
        raise InterpreterError(f"{culprit}: {error}") from None
