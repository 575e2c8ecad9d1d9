"""How a plan gets between every client and the network."""

import re
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from urllib.parse import parse_qs, unquote
from weakref import WeakSet

from ctrlrt._config.config import Config
from ctrlrt._http.transport import Request, Response, Stream, Transport
from ctrlrt.errors import WiringError

Diversion = Callable[[Config, Transport], Transport]
"""Gives the transport that a request takes in place of the client's own."""

diversion: ContextVar[Diversion | None] = ContextVar("diversion", default=None)
# Threads inherit no context, so this holds for the whole process.
_sealed = False
# Threads that began while it was sealed, and have outlived that.
_strays: WeakSet[threading.Thread] = WeakSet()
_refusal_listeners: list[Callable[[str], object]] = []

# These reach a pod, a node or a service, which knows of no dry run. Even a GET may change something there.
_CONNECTS = re.compile(
    r"/api/v1/(?:proxy|(?:namespaces/[^/]+/)?(?:pods|services|nodes)/[^/]+/(?:proxy|exec|attach|portforward))(?:/.*)?"
    r"|/apis/[^/]+/[^/]+/(?:namespaces/[^/]+/|(?!namespaces/))[^/]+/[^/]+/(?!(?:status|scale)$).+"
)
_CRD = re.compile(r"/apis/apiextensions\.k8s\.io/v1/customresourcedefinitions(?:/[a-z0-9][a-z0-9.-]*)?")
_REVIEWS = re.compile(r"/apis/auth(?:entication|orization)\.k8s\.io/\w+/(?:namespaces/[^/]+/)?[a-z]+reviews")


def current_diversion() -> Diversion | None:
    is_sealed = _sealed or (_strays and threading.current_thread() in _strays)
    return diversion.get() or (ReadOnly if is_sealed else None)


@contextmanager
def sealed() -> Iterator[None]:
    """Refuse each write of this process that no plan takes, such as one from a thread or from `setup`."""
    global _sealed
    before, _sealed, threads = _sealed, True, set(threading.enumerate())
    try:
        yield
    finally:
        _strays.update(set(threading.enumerate()) - threads)
        _sealed = before


@contextmanager
def noting_refusals(listener: Callable[[str], object]) -> Iterator[None]:
    """Tell `listener` of each write that is refused, in any thread. The caller may swallow the error."""
    _refusal_listeners.append(listener)
    try:
        yield
    finally:
        _refusal_listeners.remove(listener)


def only_reads(method: str, path: str) -> bool:
    """A review is sent as a write, but only asks a question."""
    path = unquote(path.partition("?")[0])
    if ".." in path.split("/") or "//" in path:
        return False
    if method.upper() in ("GET", "HEAD", "OPTIONS"):
        return not _CONNECTS.fullmatch(path)
    return method == "POST" and bool(_REVIEWS.fullmatch(path))


def check_only_reads(method: str, path: str) -> None:
    if not only_reads(method, path):
        message = (
            f"a plan cannot make a dry run of {method} {path.partition('?')[0]}, so it was not sent: "
            "write through manager.client, or leave the call out while manager.planning"
        )
        for listener in _refusal_listeners:
            listener(message)
        raise WiringError(message)


@dataclass
class ReadOnly:
    """A transport that refuses all but reads, and the dry runs with which a plan tries the CRDs."""

    config: Config
    inner: Transport

    async def request(self, request: Request) -> Response:
        path, _, query = request.path.partition("?")
        is_dry = request.method in ("POST", "PUT") and parse_qs(query).get("dryRun") == ["All"]
        if not (is_dry and _CRD.fullmatch(path)):
            check_only_reads(request.method, request.path)
        return await self.inner.request(request)

    @asynccontextmanager
    async def stream(self, request: Request) -> AsyncIterator[Stream]:
        check_only_reads(request.method, request.path)
        async with self.inner.stream(request) as stream:
            yield stream

    async def aclose(self) -> None:
        """The client closes its own transport."""
