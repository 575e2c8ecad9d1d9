"""The faults that the proxy can inflict on chosen requests."""

import enum
import json
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Self

import anyio

from ctrlrt.testing._exchange import Exchange
from ctrlrt.testing._traffic import ProxiedRequest

_JSON = {"Content-Type": "application/json"}
# A client reads no body after these, and would take one for the start of its next reply.
_WITHOUT_BODY = (204, 304)
_PACKETS_PER_SECOND = 20
_REASONS = {
    400: "BadRequest",
    401: "Unauthorized",
    403: "Forbidden",
    404: "NotFound",
    409: "Conflict",
    410: "Expired",
    422: "Invalid",
    429: "TooManyRequests",
    500: "InternalError",
    503: "ServiceUnavailable",
    504: "Timeout",
}


class Stage(enum.Flag):
    """When a fault strikes."""

    REQUEST = enum.auto()  # Before a new request is passed on.
    OPEN_WATCH = enum.auto()  # At once, on the watches that are open when the fault is made.
    REPLY = enum.auto()  # Before a body or a watch event is relayed.


class Fault:
    """A fault in force. It lasts until its `times` are used up, `end()` is called or its `with` block is left."""

    def __init__(
        self,
        stage: Stage,
        matches: Callable[[ProxiedRequest], bool],
        action: Callable[[Exchange], Awaitable[object]],
        times: int | None,
        ended: anyio.Event,
    ) -> None:
        self.hits = 0
        """How often it has struck."""
        self._stage, self._matches, self._action, self._times, self._ended = stage, matches, action, times, ended

    def end(self) -> None:
        """Strike no more, and let go of whatever is delayed or held."""
        self._ended.set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.end()

    def _in_force(self) -> bool:
        return not self._ended.is_set() and self.hits != self._times

    def _strikes(self, stage: Stage, request: ProxiedRequest) -> bool:
        strikes = stage in self._stage and self._in_force() and self._matches(request)
        self.hits += strikes
        return strikes


class Selection:
    """The requests chosen by `FaultProxy.when`. Each method puts a fault in force for them."""

    def __init__(
        self, matches: Callable[[ProxiedRequest], bool], times: int | None, add: Callable[[Fault], None]
    ) -> None:
        self._matches, self._times, self._add = matches, times, add

    def reset(self) -> Fault:
        """Reset the connection instead of passing the request on. Open watches too."""
        return self._inflict(Stage.REQUEST | Stage.OPEN_WATCH, Exchange.reset)

    def silence(self) -> Fault:
        """Neither pass the request on nor ever answer it. Open watches fall silent too, for good."""
        return self._inflict(Stage.REQUEST | Stage.OPEN_WATCH, lambda _: anyio.sleep_forever())

    def delay(self, seconds: float | None = None) -> Fault:
        """Pass the request on only after `seconds`, or when the fault is ended."""
        ended = anyio.Event()

        async def wait(_: Exchange) -> None:
            with anyio.move_on_after(seconds):
                await ended.wait()

        return self._inflict(Stage.REQUEST, wait, ended=ended)

    def hold(self) -> Fault:
        """Let the server act, but keep back replies and watch events until the fault is ended. None is lost."""
        ended = anyio.Event()
        return self._inflict(Stage.REPLY, lambda _: ended.wait(), ended=ended)

    def throttle(self, bytes_per_second: float) -> Fault:
        """Play a slow link, which all the chosen replies and watch events share, until the fault is ended.

        Raises `ValueError` unless the rate is above 0.
        """
        if not bytes_per_second > 0:
            raise ValueError("a link carries more than 0 bytes a second; use hold() or silence() for none")
        ended, link, size = anyio.Event(), anyio.Lock(), max(1, int(bytes_per_second / _PACKETS_PER_SECOND))

        async def trickle(exchange: Exchange) -> None:
            body, sent = exchange.pending, 0
            while sent < len(body) and not ended.is_set():
                packet = body[sent : sent + size]
                async with link:
                    with anyio.move_on_after(len(packet) / bytes_per_second):
                        await ended.wait()
                await exchange.send(packet)
                sent += len(packet)
            exchange.pending = body[sent:]

        return self._inflict(Stage.REPLY, trickle, ended=ended)

    def cut(self, *, cleanly: bool = False) -> Fault:
        """Send half of the next body or watch event, then close. `cleanly` ends the reply as if it were whole."""
        return self._inflict(Stage.REPLY, lambda exchange: exchange.cut(cleanly=cleanly))

    def drop_reply(self) -> Fault:
        """Let the server act, then reset the connection in place of its reply."""
        return self._inflict(Stage.REPLY, Exchange.reset)

    def answer(self, status: int, body: Any = None, headers: Mapping[str, str] | None = None) -> Fault:
        """Answer in the server's place: text or bytes as they are, other values as JSON, by default a Status."""
        if isinstance(body, str | bytes):
            content, defaults = body.encode() if isinstance(body, str) else body, {"Content-Type": "text/plain"}
        else:
            content, defaults = json.dumps(_failure(status) if body is None else body).encode(), _JSON
        if status in _WITHOUT_BODY:
            content = b""
        all_headers = {name.title(): str(value) for name, value in {**defaults, **(headers or {})}.items()}
        return self._inflict(Stage.REQUEST, lambda exchange: exchange.answer(status, all_headers, content))

    def expire(self) -> Fault:
        """End watches, open ones too, with a 410 ERROR event, and refuse a list's next page with 410."""
        failure = _failure(410)

        async def expire(exchange: Exchange) -> None:
            event = {"type": "ERROR", "object": failure}
            status, body = (200, event) if exchange.request.watch else (410, failure)
            await exchange.answer(status, _JSON, json.dumps(body).encode() + b"\n")

        def can_expire(request: ProxiedRequest) -> bool:
            return self._matches(request) and (request.watch or bool(request.query.get("continue")))

        fault = Fault(Stage.REQUEST | Stage.OPEN_WATCH, can_expire, expire, self._times, anyio.Event())
        self._add(fault)
        return fault

    def _inflict(
        self, stage: Stage, action: Callable[[Exchange], Awaitable[object]], ended: anyio.Event | None = None
    ) -> Fault:
        fault = Fault(stage, self._matches, action, self._times, ended or anyio.Event())
        self._add(fault)
        return fault


def _failure(code: int) -> dict[str, Any]:
    return {
        "apiVersion": "v1",
        "kind": "Status",
        "metadata": {},
        "status": "Failure",
        "message": "the fault proxy gave this answer",
        "reason": _REASONS.get(code, ""),
        "code": code,
    }
