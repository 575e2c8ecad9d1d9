"""Serves a manager's webhooks over TLS, if it has any."""

import ssl
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from ctrlrt._client.client import Client
from ctrlrt._controller.wiring import Runtime
from ctrlrt._manager.certificate_places import Place, WebhookService
from ctrlrt._manager.lifecycle import Lifecycle
from ctrlrt._server.address import parse_address
from ctrlrt._server.certificates import CertWatcher
from ctrlrt._server.serving import NOT_FOUND, Reply, Server
from ctrlrt.errors import ConfigError
from ctrlrt.webhook._registry import Registry
from ctrlrt.webhook._reviews import Reviews

if TYPE_CHECKING:
    from aiohttp.web import BaseRequest

_FLAG = "--webhook-bind-address"


class WebhookServer:
    def __init__(
        self,
        runtime: Runtime,
        lifecycle: Lifecycle,
        address: str,
        cert_dir: Path | str | None,
        service: str,
        configuration: str,
    ) -> None:
        #: Set if the manager keeps its own certificate.
        self.service = WebhookService.parse(service, configuration) if service or configuration else None
        if self.service and cert_dir:
            raise ConfigError("--webhook-service has the manager make its certificate: leave out --webhook-cert-dir")
        self.registry = Registry(lifecycle.check_not_started)
        self.address, self.cert_dir = parse_address(address, _FLAG), cert_dir
        lifecycle.converted = self.registry.conversions.kinds.keys
        lifecycle.has_webhooks = lambda: self.address is not None and self.registry.wanted
        self.server: Server | None = None
        self._runtime, self._lifecycle = runtime, lifecycle

    @property
    def bundle_holders(self) -> list[Place]:
        """The objects whose `caBundle`s the manager keeps current."""
        return self.service.bundle_holders(self.registry, self._lifecycle.crds) if self.service else []

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        if self.address is None or not self.registry.wanted:
            yield
            return
        reviews = Reviews(self.registry, self._runtime.metrics, self._lifecycle.caches_running.wait)
        async with self._certificate() as tls:
            self.server = Server("webhooks", _FLAG, self.address, partial(_handle, reviews), tls)
            async with self.server.running():
                yield

    @asynccontextmanager
    async def _certificate(self) -> AsyncIterator[Callable[[], ssl.SSLContext]]:
        if self.cert_dir or self.service is None:
            folder = Path(self.cert_dir or Path(tempfile.gettempdir(), "k8s-webhook-server", "serving-certs"))
            yield CertWatcher(folder, "--webhook-cert-dir", self._runtime.metrics).context
            return
        from ctrlrt._manager.certificate_keeper import CertificateKeeper  # It imports cryptography, which is slow.

        # The manager's own connections open after the webhook server, and close before it.
        async with Client(self._runtime.cluster.config) as client:
            keeper = CertificateKeeper(client, self.service, self.bundle_holders, self._runtime.clock)
            async with keeper.running():
                yield keeper.context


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
