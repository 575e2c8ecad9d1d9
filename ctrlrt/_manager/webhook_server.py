"""Serves a manager's webhooks over TLS, if it has any."""

import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from ctrlrt._manager.lifecycle import Lifecycle
from ctrlrt._server.address import parse_address
from ctrlrt._server.certificates import CertWatcher
from ctrlrt._server.serving import NOT_FOUND, Reply, Server
from ctrlrt._telemetry.metrics import Metrics
from ctrlrt.webhook._registry import Registry
from ctrlrt.webhook._reviews import Reviews

if TYPE_CHECKING:
    from aiohttp.web import BaseRequest

_FLAG = "--webhook-bind-address"


class WebhookServer:
    def __init__(self, lifecycle: Lifecycle, metrics: Metrics, address: str, cert_dir: Path | str | None) -> None:
        self.registry = Registry(lifecycle.check_not_started)
        self.address, self.cert_dir = parse_address(address, _FLAG), cert_dir
        lifecycle.converted = self.registry.conversions.kinds.keys
        lifecycle.has_webhooks = lambda: self.address is not None and self.registry.wanted
        self.server: Server | None = None
        self._lifecycle, self._metrics = lifecycle, metrics

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        if self.address is None or not self.registry.wanted:
            yield
            return
        folder = Path(self.cert_dir or Path(tempfile.gettempdir(), "k8s-webhook-server", "serving-certs"))
        certificate = CertWatcher(folder, "--webhook-cert-dir", self._metrics)
        reviews = Reviews(self.registry, self._metrics, self._lifecycle.caches_running.wait)
        self.server = Server("webhooks", _FLAG, self.address, partial(_handle, reviews), certificate.context)
        async with self.server.running():
            yield


async def _handle(reviews: Reviews, request: "BaseRequest") -> Reply:
    if (limit := reviews.limits.get(request.path)) is None:
        return NOT_FOUND
    if request.method != "POST":
        return Reply(405, "a review must be sent with POST\n")
    status, body = await reviews.answer(request.path, request.content_type, await _read(request, limit))
    return Reply(status, body, "application/json")


async def _read(request: "BaseRequest", limit: int) -> bytes | None:
    if (request.content_length or 0) > limit:
        return None
    body = bytearray()
    async for chunk in request.content.iter_any():
        body += chunk
        if len(body) > limit:
            return None
    return bytes(body)
