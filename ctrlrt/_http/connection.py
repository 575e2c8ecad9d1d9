"""One HTTP/1.1 connection, which carries one exchange at a time. llhttp does the parsing."""

import asyncio
import copy
import io
import math
from collections.abc import Callable
from typing import Any

import httptools

IDLE_LIFE = 4.0
"""Longer than the gap between lease renewals. With a request's default limit, it bounds a silence to under 40 s."""

MAX_BODY_BYTES = 1 << 30
"""Before and after inflating. A page of 500 objects of the largest size that etcd stores by default fits."""

# The server sends a Warning header for each unknown field, up to 256 KiB of them.
_MAX_HEAD_BYTES = 1 << 20
# A stream is read no further while this much waits for its consumer.
_HIGH_WATER = 1 << 18
# After a blocked loop, a timer may come before the bytes that arrived meanwhile. This is the time to read them in.
_LAST_LOOK = 0.01

_WANTED_HEADERS = {
    name.lower().encode(): name
    for name in ("Content-Encoding", "Content-Length", "Retry-After", "Transfer-Encoding", "Warning")
}


class NotHttp(OSError):
    """The reply cannot be parsed as HTTP. The error does not quote it, since it may hold secrets."""


class TooLarge(OSError):
    """The body is over `MAX_BODY_BYTES`."""


class Connection(asyncio.Protocol):
    """Whatever goes wrong is raised by `wait`, as an `OSError`, and leaves the connection closed for good."""

    def __init__(self, generation: object) -> None:
        #: The pool reuses a connection only while this is its current generation.
        self.generation = generation
        self.error: OSError | None = None
        self.status, self.complete, self.reusable = 0, True, False
        self.headers: dict[str, str] = {}
        self.transport: Any = None
        self._loop = asyncio.get_running_loop()
        self._parser: Any = httptools.HttpResponseParser(self)
        # It grows in place and is handed over without a copy: joining a huge list's chunks would stall the loop.
        self._body = io.BytesIO()
        self._waiter: asyncio.Future[None] | None = None
        self._on_progress: Callable[[int], None] | None = None
        self._streaming = self._paused = False
        self._head_bytes = 0
        self.deadline = self._timer_due = math.inf
        self._timer: asyncio.TimerHandle | None = None

    def send(self, message: bytes, *, streaming: bool, on_progress: Callable[[int], None] | None = None) -> None:
        """A streaming exchange wakes its waiter for the head and for each chunk, and any other only at its end.

        Until then, `on_progress` is told the size of the body so far.
        """
        self._on_progress = on_progress
        self.status, self.complete, self.reusable, self.headers = 0, False, False, {}
        self._streaming, self._head_bytes = streaming, 0
        if self.error is None and self.transport.is_closing():
            self.abort()
        if self.error is None:
            self.transport.write(message)

    async def wait(self, deadline: float) -> None:
        """Wait for data or a failure. A failure is raised only by the next call, so that earlier data is not lost."""
        if self.error is not None:
            # A copy, since a traceback on the stored error would keep this connection's TLS buffers in a cycle.
            raise copy.copy(self.error)
        self._waiter = self._loop.create_future()
        self.expire_at(deadline)
        try:
            await self._waiter
        finally:
            self._waiter, self.deadline = None, math.inf

    def take(self) -> bytes:
        """The part of the body that has come since the last call."""
        body, self._body = self._body, io.BytesIO()
        if self._paused and self.error is None:
            self._paused = False
            self.transport.resume_reading()
        return body.getvalue()

    def expire_at(self, deadline: float) -> None:
        """One timer serves many exchanges: it is set anew only if it would come too late."""
        self.deadline = deadline
        if deadline < self._timer_due:
            self._set_timer(deadline)

    def abort(self, error: OSError | None = None) -> None:
        """A polite close would keep the socket until a silent peer had answered it."""
        if self.error is None:
            self.error, self.reusable, self._parser = error or ConnectionResetError(), False, None
            self._on_progress = None
            if self._timer is not None:
                self._timer.cancel()
            if self.transport is not None:
                self.transport.abort()
            self._wake()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = transport

    def connection_lost(self, error: Exception | None) -> None:
        framed = "Content-Length" in self.headers or "Transfer-Encoding" in self.headers
        if error is None and self.error is None and self.status and not framed:
            self.complete = True
        self.abort(error if isinstance(error, OSError) else None)

    def data_received(self, data: bytes) -> None:
        if self._parser is None:
            return
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.abort(NotHttp())
        if not self.status:
            self._head_bytes += len(data)
            if self._head_bytes > _MAX_HEAD_BYTES:
                self.abort(NotHttp())

    def on_message_begin(self) -> None:
        if self.complete:
            raise NotHttp  # The next request would mistake this unrequested reply for its own.

    def on_header(self, name: bytes, value: bytes) -> None:
        if key := _WANTED_HEADERS.get(name.lower()):
            text = value.decode(errors="replace")
            self.headers[key] = f"{self.headers[key]}, {text}" if key in self.headers else text

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) < 200:
            self.headers = {}
        else:
            self.status = status
            if self._streaming:
                self._wake()
            elif self._on_progress is not None:
                self._on_progress(0)

    def on_body(self, chunk: bytes) -> None:
        self._body.write(chunk)
        if self._streaming:
            if self._body.tell() > _HIGH_WATER and not self._paused:
                self._paused = True
                self.transport.pause_reading()
            self._wake()
        elif self._body.tell() > MAX_BODY_BYTES:
            self.abort(TooLarge())
        elif self._on_progress is not None:
            self._on_progress(self._body.tell())

    def on_message_complete(self) -> None:
        self._on_progress = None
        if self.status and self.error is None:
            # A server may answer before it has read the whole request, and would take the rest for the next one.
            self.reusable = self._parser.should_keep_alive() and not self.transport.get_write_buffer_size()
            self.complete = True
            self._wake()

    def _wake(self) -> None:
        waiter, self._waiter = self._waiter, None
        if waiter is not None and not waiter.done():
            self.deadline = math.inf
            waiter.set_result(None)

    def _set_timer(self, due: float) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer, self._timer_due = self._loop.call_at(due, self._on_timer), due

    def _on_timer(self) -> None:
        due, self._timer, self._timer_due = self._timer_due, None, math.inf
        if self.deadline < due:
            self.abort(TimeoutError())
        elif self.deadline == due:
            self._set_timer(max(due, self._loop.time()) + _LAST_LOOK)
        elif self.deadline < math.inf:
            self._set_timer(min(self.deadline, self._loop.time() + IDLE_LIFE))
