"""Requests to one API server, with credentials, retries, typed errors, warnings and the write guard."""

import re
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from functools import cached_property, partial
from urllib.parse import urlsplit
from weakref import WeakKeyDictionary

import structlog
from prometheus_client import Counter

from ctrlrt._config.config import Config
from ctrlrt._config.credentials import Credential, Credentials
from ctrlrt._http.creations import creation_listeners
from ctrlrt._http.diversion import Diversion, current_diversion
from ctrlrt._http.guard import write_guard
from ctrlrt._http.pools import HttpTransport
from ctrlrt._http.redaction import redact_error, redact_text
from ctrlrt._http.status import api_error, missing_rule
from ctrlrt._http.transport import ConnectionLost, Headers, Pool, Request, Response, Stream, Transport
from ctrlrt._http.user_agent import user_agent
from ctrlrt._telemetry.clock import Clock
from ctrlrt._telemetry.metrics import Metrics
from ctrlrt._telemetry.reconciliation import current_reconciliation
from ctrlrt._telemetry.tracing import span
from ctrlrt.errors import ApiError, TransportError

DEFAULT_TIMEOUT = 35.0
"""Just over the 34 s that the server allows a write, webhooks included, so that its own timeout comes first."""
MAX_RETRIES = 10
RESET_DELAY = 1.0
MAX_ERROR_BYTES = 1 << 20

_NO_ANSWER = "<error>"
# How many connections count in each series.
_sharers: WeakKeyDictionary[Counter, int] = WeakKeyDictionary()

log = structlog.get_logger()


class Rest:
    """Sends requests to one API server.

    Constructing it does no I/O and needs no event loop. A function in place of `config` is called on first use.
    """

    def __init__(
        self,
        config: Config | Callable[[], Config],
        *,
        clock: Clock,
        metrics: Metrics | None = None,
        transport: Transport | None = None,
    ) -> None:
        self._config, self.clock = config, clock
        if transport is not None:
            self._transport = transport
        self._requests_total = (metrics or Metrics()).counter(
            "rest_client_requests_total", "HTTP requests by status code, method and host.", ("code", "method", "host")
        )
        self._counters: dict[tuple[int | str, str], Counter] = {}
        #: What the User-Agent names. By default, the program that Python was started with.
        self.programs: tuple[str, ...] = ()
        #: The name of the member cluster that it leads to, if it does.
        self.member = ""
        #: The size of a list's next page, for each resource whose pages have had to shrink.
        self.page_sizes: dict[object, int] = {}
        self._stream_warnings: set[str] = set()
        #: Told of each request that RBAC refuses.
        self.on_denial: Callable[[ApiError], None] = lambda error: None
        #: Takes the place of `current_diversion()`.
        self.diversion: Diversion | None = None

    @cached_property
    def config(self) -> Config:
        return self._config() if callable(self._config) else self._config

    @cached_property
    def credentials(self) -> Credentials:
        return Credentials(self.config, self.clock)

    @cached_property
    def _transport(self) -> Transport:
        return HttpTransport(self.config)

    def check(self) -> None:
        """Raise if the server is known to be unusable. Only a member cluster ever is."""

    async def available(self) -> None:
        """After `ClusterUnavailable`, wait until requests are sent again."""

    async def log_in(self) -> None:
        """Load the credentials, if that is due."""
        if not self.credentials.fresh():
            await self.credentials.load()

    def error_in(self, status: int, body: bytes, retry_after: str | None = None) -> ApiError:
        """The error for a refusal, or with a status of 0 for a watch's ERROR event."""
        return api_error(status, body, retry_after)

    def _route(self) -> Transport:
        diversion = self.diversion or current_diversion()
        return self._transport if diversion is None else diversion(self.config, self._transport)

    async def request(
        self,
        method: str,
        path: str,
        body: bytes | None = None,
        *,
        content_type: str = "application/json",
        accept: str = "application/json",
        pool: Pool = "requests",
        timeout: float | None = None,
        secret: bool = False,
        on_progress: Callable[[int], None] | None = None,
    ) -> Response:
        """The server's answer, or the `ApiError` for a status of 300 or more.

        `timeout` limits each silence of the server, or for a Lease each whole attempt. No retry starts later than that
        after the first attempt did. Time spent waiting for a free slot does not count.
        With `secret`, errors and warnings keep only wording that cannot hold a value.
        """
        self.check()
        compress = method == "GET" and not self.config.disable_compression
        headers = self._headers(accept, "gzip" if compress else "identity")
        if body is not None:
            headers += (("Content-Type", content_type),)
        request = Request(method, path, pool, DEFAULT_TIMEOUT if timeout is None else timeout, headers, body)
        request.on_progress = on_progress
        if method != "GET" and pool != "leases":
            request.guard = write_guard.get()
        if (reconciliation := current_reconciliation.get()) is None or reconciliation.tracer is None:
            return await self._exchange(request, headers, secret)
        attributes = {"http.request.method": method, "url.path": path.partition("?")[0]}
        with span(reconciliation.tracer, method, attributes, client=True) as current:
            response = await self._exchange(request, headers, secret)
            current.set_attribute("http.response.status_code", response.status)
            return response

    async def _exchange(self, request: Request, headers: Headers, secret: bool) -> Response:
        deadline = self.clock.monotonic() + request.timeout
        retries = 0
        while True:
            try:
                return await self._attempt(request, headers, secret)
            except (ApiError, TransportError) as error:
                delay = _retry_delay(request, error)
                time_left = deadline + request.queued - self.clock.monotonic()
                if delay is None or delay >= time_left or retries == MAX_RETRIES:
                    raise
            await self.clock.sleep(delay)
            retries += 1

    @asynccontextmanager
    async def stream(
        self, path: str, *, accept: str = "application/json", read_timeout: float, pool: Pool = "watches"
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        """The chunks of a GET as they come. Silence for `read_timeout`, a reset or a cut raises `TransportError`."""
        request = partial(Request, "GET", path, pool, read_timeout)
        headers = self._headers(accept, "identity")
        credential = self.credentials.fresh() or await self.credentials.load()
        async with AsyncExitStack() as stack:
            stream = await self._open(stack, request(credential.headers + headers, tls=credential.tls))
            if stream.status == 401 and (renewed := await self.credentials.replace(credential)):
                await stack.aclose()
                stream = await self._open(stack, request(renewed.headers + headers, tls=renewed.tls))
            if stream.status >= 300:
                raise self._refusal(stream.status, await _error_body(stream), stream.headers, secret=False)
            # A quiet watch is probed again and again, and would repeat its warnings for ever.
            for warning in set(_warnings(stream.headers)) - self._stream_warnings:
                self._stream_warnings.add(warning)
                self._log_warning(warning, "GET", path)
            yield stream.chunks

    async def aclose(self) -> None:
        if "config" in vars(self) or not callable(self._config):
            await self._transport.aclose()

    def remove_metrics(self) -> None:
        """Remove its series, except those in which another connection to the same host counts too."""
        while self._counters:
            key, counter = self._counters.popitem()
            _sharers[counter] -= 1
            if not _sharers[counter]:
                self._requests_total.remove(*self._labels(*key))

    def _headers(self, accept: str, encoding: str) -> Headers:
        return ("User-Agent", user_agent(self.programs)), ("Accept-Encoding", encoding), ("Accept", accept)

    async def _attempt(self, request: Request, headers: Headers, secret: bool) -> Response:
        credential = self.credentials.fresh() or await self.credentials.load()
        response = await self._send(request, headers, credential)
        if response.status == 401 and (renewed := await self.credentials.replace(credential)):
            response = await self._send(request, headers, renewed)
        # Only admission quotes a Secret's values, and it never sees a read.
        secret = secret and request.method != "GET"
        if "Warning" in response.headers:
            for warning in _warnings(response.headers):
                self._log_warning(redact_text(warning) if secret else warning, request.method, request.path)
        if response.status == 201:
            for listener in creation_listeners:
                listener(request, response)
        if response.status < 300:
            return response
        raise self._refusal(response.status, response.body, response.headers, secret)

    async def _send(self, request: Request, headers: Headers, credential: Credential) -> Response:
        request.headers, request.tls = credential.headers + headers, credential.tls
        if request.guard:
            request.guard()
        try:
            response = await self._route().request(request)
        except TransportError:
            self._note_failure(request)
            raise
        self._count(response.status, request.method)
        return response

    async def _open(self, stack: AsyncExitStack, request: Request) -> Stream:
        try:
            stream = await stack.enter_async_context(self._route().stream(request))
        except TransportError:
            self._note_failure(request)
            raise
        self._count(stream.status, request.method)
        return stream

    def _refusal(self, status: int, body: bytes, headers: Mapping[str, str], secret: bool) -> ApiError:
        """`str(error)` names a rule that RBAC lacks, while its `message` stays the server's."""
        error = self.error_in(status, body, headers.get("Retry-After"))
        if secret:
            error = redact_error(error)
        if rule := missing_rule(error):
            error.args = (f"{error.message}; its role needs the rule of {rule}",)
            self.on_denial(error)
        return error

    def _log_warning(self, warning: str, method: str, path: str) -> None:
        log.warning("The API server sent a warning", warning=warning, method=method, path=path.partition("?")[0])

    def _note_failure(self, request: Request) -> None:
        self._count(_NO_ANSWER, request.method)
        # The cause may be a CA or a client certificate that has been rotated since its file was read.
        self.credentials.expire()

    def _count(self, code: int | str, method: str) -> None:
        if (counter := self._counters.get((code, method))) is None:
            counter = self._counters[code, method] = self._requests_total.labels(*self._labels(code, method))
            _sharers[counter] = _sharers.get(counter, 0) + 1
        counter.inc()

    def _labels(self, code: int | str, method: str) -> tuple[str, ...]:
        return str(code), method, urlsplit(self.config.server).netloc


def _retry_delay(request: Request, error: ApiError | TransportError) -> float | None:
    """Seconds until the next attempt. None unless the server asked for a retry, or a read lost its connection."""
    if isinstance(error, ApiError) and (error.code == 429 or error.code >= 500):
        return error.retry_after
    return RESET_DELAY if isinstance(error, ConnectionLost) and request.method == "GET" else None


async def _error_body(stream: Stream) -> bytes:
    body = bytearray()
    async for chunk in stream.chunks:
        body += chunk
        if len(body) > MAX_ERROR_BYTES:
            break
    return bytes(body)


def _warnings(headers: Mapping[str, str]) -> Iterator[str]:
    for name, value in headers.items():
        if name.lower() == "warning":
            for quoted in re.findall(r'299 \S+ "((?:[^"\\]|\\.)*)"', value):
                yield re.sub(r"\\(.)", r"\1", quoted)
