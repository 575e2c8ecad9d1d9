"""What reaches stderr while a plan runs: its progress, and whatever the operator logs or prints."""

import io
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import TextIO

from ctrlrt._plan.output_secrets import SecretValues
from ctrlrt._plan.result import Progress

_SECONDS_BETWEEN_REDRAWS = 0.1
_SECONDS_BETWEEN_LINES = 5.0
_CLEAR_LINE = "\r\x1b[K"


def printable(text: str) -> str:
    """With escapes for control characters, which could otherwise redraw the terminal or forge a line."""
    return text if text.isprintable() else "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


class Console(io.TextIOBase):
    """Passes on whole lines, without Secrets' values or control characters. A terminal has the progress last."""

    encoding = "utf-8"

    def __init__(self, stream: TextIO, secrets: SecretValues, now: Callable[[], float] = time.monotonic) -> None:
        self._stream, self._secrets, self._now = stream, secrets, now
        self._terminal = stream.isatty()
        self._lock = threading.RLock()
        self._unfinished = self._status = ""
        self._next_report = 0.0

    def write(self, text: str) -> int:
        with self._lock:
            *lines, self._unfinished = (self._unfinished + text).split("\n")
            if lines:
                self._draw("".join(f"{printable(self._secrets.hide_in_text(line))}\n" for line in lines))
        return len(text)

    def fileno(self) -> int:
        return self._stream.fileno()

    def status(self, text: str) -> None:
        with self._lock:
            self._status = text
            self._draw("" if self._terminal else f"{text}\n")

    def progress(self, progress: Progress) -> None:
        if progress.total and self._now() >= self._next_report:
            self._next_report = self._now() + (_SECONDS_BETWEEN_REDRAWS if self._terminal else _SECONDS_BETWEEN_LINES)
            self.status(f"Planned {progress.done} of {progress.total} keys")

    def finish(self) -> None:
        self._status = ""
        self.write("\n" if self._unfinished else "")
        self._draw("")

    def _draw(self, lines: str) -> None:
        self._stream.write(f"{_CLEAR_LINE}{lines}{self._status}" if self._terminal else lines)
        self._stream.flush()


@contextmanager
def console_for_operator(secrets: SecretValues) -> Iterator[Console]:
    """Within the block nothing reaches stdout, not even from a child process or a C library."""
    console = Console(sys.stderr, secrets)
    sys.stdout.flush()
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(console), redirect_stderr(console):
            yield console
    finally:
        console.finish()
        sys.stdout.flush()
        os.dup2(stdout, 1)
        os.close(stdout)
