"""`/metrics`, open or behind the API server's own authentication and authorization."""

import asyncio
import hashlib
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import msgspec
import structlog
from prometheus_client import generate_latest
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from ctrlrt._http.rest import Rest
from ctrlrt._server.serving import NOT_FOUND, Reply
from ctrlrt._telemetry.metrics import Metrics
from ctrlrt.errors import Error

if TYPE_CHECKING:
    from aiohttp.web import BaseRequest

REVIEWS = ("tokenreviews.authentication.k8s.io", "subjectaccessreviews.authorization.k8s.io")

_PATH = "/metrics"
_BEARER = re.compile(r"bearer +([!-~]+)", re.IGNORECASE | re.ASCII)
_UNAUTHORIZED = Reply(401, "Unauthorized: send a bearer token that the API server accepts\n")
_FORBIDDEN = Reply(403, f"Forbidden: this needs a ClusterRole with get on the nonResourceURL {_PATH}\n")
_ALLOWED_SECONDS, _REFUSED_SECONDS, _MAX_DECISIONS = 60, 10, 256
_REVIEW_SECONDS, _REVIEWS_AT_ONCE = 10, 4

log = structlog.get_logger()


class Gate:
    """Lets in whoever may `get` the path. Few reviews run at once, so strangers cannot use up the reconcilers' pool."""

    def __init__(self, rest: Rest) -> None:
        self._rest = rest
        self._decisions: dict[bytes, tuple[float, Reply | None]] = {}
        self._turns = asyncio.Semaphore(_REVIEWS_AT_ONCE)

    async def refusal(self, authorization: str) -> Reply | None:
        if not (bearer := _BEARER.fullmatch(authorization)):
            return _UNAUTHORIZED
        digest, clock = hashlib.sha256(bearer[1].encode()).digest(), self._rest.clock
        until, refusal = self._decisions.pop(digest, (-float("inf"), _UNAUTHORIZED))
        if clock.monotonic() >= until:
            try:
                async with self._turns:
                    refusal = await self._authorize(bearer[1])
            except (Error, msgspec.MsgspecError) as error:
                log.error("A caller of /metrics could not be checked", error=str(error))
                return Reply(500, "the API server could not be asked who is calling\n")
            until = clock.monotonic() + (_REFUSED_SECONDS if refusal else _ALLOWED_SECONDS)
        self._decisions[digest] = until, refusal
        if len(self._decisions) > _MAX_DECISIONS:
            del self._decisions[next(iter(self._decisions))]
        return refusal

    async def _authorize(self, token: str) -> Reply | None:
        identity = await self._review(REVIEWS[0], {"token": token})
        if not identity.authenticated:
            return _UNAUTHORIZED
        caller = {"user" if key == "username" else key: value for key, value in identity.user.items()}
        access = await self._review(REVIEWS[1], {**caller, "nonResourceAttributes": {"path": _PATH, "verb": "get"}})
        return None if access.allowed else _FORBIDDEN

    async def _review(self, resource: str, spec: dict[str, Any]) -> "_Outcome":
        plural, _, group = resource.partition(".")
        path, body = f"/apis/{group}/v1/{plural}", msgspec.json.encode({"spec": spec})
        reply = await self._rest.request("POST", path, body, timeout=_REVIEW_SECONDS, secret="token" in spec)
        return msgspec.json.decode(reply.body, type=_Review).status


class _Outcome(msgspec.Struct):
    authenticated: bool = False
    allowed: bool = False
    user: dict[str, Any] = {}


class _Review(msgspec.Struct):
    status: _Outcome


class MetricsPage(Collector):
    def __init__(self, metrics: Metrics, gate: Gate | None) -> None:
        self._metrics, self._gate = metrics, gate

    async def handle(self, request: "BaseRequest") -> Reply:
        if request.path != _PATH:
            return NOT_FOUND
        if self._gate and (refusal := await self._gate.refusal(request.headers.get("Authorization", ""))):
            return refusal
        return Reply(200, generate_latest(self), "text/plain; version=0.0.4; charset=utf-8")

    def collect(self) -> Iterator[Metric]:
        """Without the `_created` series, which Go does not have and the library turns off only for a whole process."""
        for family in self._metrics.collect():
            family.samples = [sample for sample in family.samples if sample.name != f"{family.name}_created"]
            yield family
