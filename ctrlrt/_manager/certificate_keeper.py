"""Makes and renews the webhooks' certificate, and keeps the `caBundle`s current.

Every replica runs the same steps, with no Lease. Each write is guarded by a resourceVersion, and each step follows from
what is stored, so replicas may race and may crash anywhere:

1. If the Secret's current certificate is missing, unusable or due, a new one is stored beside it as the next.
2. Both are added to every bundle.
3. Once the next has been in every bundle for `SETTLE_SECONDS`, it becomes the current one, and replicas serve it.
4. Any other certificate leaves the bundles after `KEEP_SECONDS`. Until then a replica that is cut off, or one of an
   earlier release, may still serve it.

Each replica times these waits on its own monotonic clock, so a wrong time of day can only make a renewal early or late.
"""

import asyncio
import base64
import math
import ssl
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from datetime import timedelta

import anyio
import structlog

from ctrlrt._client.client import Client
from ctrlrt._manager.ca_bundles import bundles_of, cert_manager_mark, conversion_with
from ctrlrt._manager.certificate_places import Place, WebhookService
from ctrlrt._objects.resource import Unstructured
from ctrlrt._server.key_pairs import KeyPair, issue
from ctrlrt._telemetry.clock import Clock
from ctrlrt.errors import ConfigError, Conflict, Error

LIFETIME = timedelta(days=365)
RENEW_BEFORE = timedelta(days=120)
#: A request or watch converts with the bundle that it began with, for up to twice the API server's request timeout.
SETTLE_SECONDS = 150
#: While there is nothing else to serve, we wait only for each API server's watch to bring it the new bundle.
HURRIED_SECONDS = 10
KEEP_SECONDS = 24 * 3600
FIELD_MANAGER = "ctrlrt-certificate"

_CURRENT, _NEXT = "current.pem", "next.pem"
_RETRY_SECONDS, _CHECK_SECONDS = 5, 3600

log = structlog.get_logger()


class CertificateKeeper:
    """`client` must read from the server: a cache cannot list a converted kind until the certificate is served."""

    def __init__(self, client: Client, service: WebhookService, holders: Sequence[Place], clock: Clock) -> None:
        self._client = client.with_options(field_manager=FIELD_MANAGER)
        self._service, self._holders, self._clock = service, holders, clock
        self._served: KeyPair | None = None
        self._serving, self._changed = asyncio.Event(), asyncio.Event()
        #: For each of our certificates, when every API server knows it. Infinity while a bundle lacks it.
        self._settled_at: dict[bytes, float] = {}
        #: For each certificate in a bundle that is no longer needed, when it goes.
        self._dropped_at: dict[bytes, float] = {}
        self._problems: set[str] = set()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Entered once there is a certificate that the API server trusts. Until then the replica is not ready."""
        async with anyio.create_task_group() as tasks:
            for place in (self._service.secret, *self._holders):
                tasks.start_soon(self._watch, place)
            tasks.start_soon(self._keep)
            await self._serving.wait()
            yield
            tasks.cancel_scope.cancel()

    def context(self) -> ssl.SSLContext:
        """Serves whichever certificate is current at each handshake."""

        def choose(connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
            assert self._served is not None
            connection.context = self._served.context

        listening = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        listening.sni_callback = choose
        return listening

    async def _watch(self, place: Place) -> None:
        """While a watch fails, each attempt causes a check, which reports what is wrong."""
        while True:
            with suppress(Error):
                named = {"metadata.name": place.name}
                async with self._client.watch(place.gvk, namespace=place.namespace, fields=named) as changes:
                    self._changed.set()
                    async for _ in changes:
                        self._changed.set()
            await self._clock.sleep(_RETRY_SECONDS)
            self._changed.set()

    async def _keep(self) -> None:
        while True:
            self._changed.clear()
            known, self._problems = self._problems, set()
            began = self._clock.monotonic()
            with self._noting_trouble(self._service.secret):
                await self._check()
            for problem in sorted(self._problems - known):
                log.error("Cannot keep the webhook certificate current, and will go on trying", error=problem)
            deadlines = [at for at in (*self._settled_at.values(), *self._dropped_at.values()) if at > began]
            due = min([began + (_RETRY_SECONDS if self._problems else _CHECK_SECONDS), *deadlines])
            with self._clock.move_on_after(due - self._clock.monotonic()):
                await self._changed.wait()

    @contextmanager
    def _noting_trouble(self, place: Place) -> Iterator[None]:
        try:
            yield
        except Conflict:
            self._changed.set()
        except Error as error:
            self._problems.add(f"{place}: {error}")

    async def _check(self) -> None:
        secret = await self._secret()
        current, upcoming = self._pair(secret, _CURRENT), self._pair(secret, _NEXT)
        if self._is_due(current) and self._is_due(upcoming):
            with self._noting_trouble(self._service.secret):
                fresh = issue(self._service.host, self._clock.now() + LIFETIME)
                secret, upcoming = await self._store(secret, {_NEXT: fresh}), fresh
                log.info("Made a webhook certificate", expires=fresh.expires.isoformat())
        trusted = await self._spread(current, upcoming)
        if upcoming and upcoming.certificate in trusted:
            with self._noting_trouble(self._service.secret):
                await self._store(secret, {_CURRENT: upcoming, _NEXT: None})
                current = upcoming
        if current and current != self._served and current.certificate in trusted and self._is_valid(current):
            self._served = current
            self._serving.set()
            log.info("Serving a webhook certificate", expires=current.expires.isoformat())

    async def _spread(self, current: KeyPair | None, upcoming: KeyPair | None) -> set[bytes]:
        """Bring the bundles up to date. Gives those of our certificates that every API server trusts by now."""
        wanted = list(dict.fromkeys(pair.certificate for pair in (self._served, current, upcoming) if pair))
        # While we cannot serve the current certificate, the replicas that get the calls may be serving any other.
        may_drop = current is not None and current == self._served
        self._dropped_at = {each: at for each, at in self._dropped_at.items() if may_drop and each not in wanted}
        everywhere, seen = set(wanted), set[bytes]()
        for place in self._holders:
            held = set[bytes]()
            with self._noting_trouble(place):
                held = await self._update(place, wanted, seen)
            everywhere &= held
        now = self._clock.monotonic()
        if may_drop:
            self._dropped_at = {each: self._dropped_at.get(each, now + KEEP_SECONDS) for each in seen - set(wanted)}
        if current:
            # The replica that made it current has waited already.
            self._settled_at.setdefault(current.certificate, now)
        settled = now + (SETTLE_SECONDS if self._is_valid(self._served) else HURRIED_SECONDS)
        # A replica that starts during a renewal can serve the current certificate, so it need not hurry the next.
        waits = {upcoming.certificate: now + SETTLE_SECONDS} if upcoming and self._is_valid(current) else {}
        self._settled_at = {
            each: min(self._settled_at.get(each, math.inf), waits.get(each, settled))
            if each in everywhere
            else math.inf
            for each in wanted
        }
        return {each for each, at in self._settled_at.items() if at <= now}

    async def _update(self, place: Place, wanted: list[bytes], seen: set[bytes]) -> set[bytes]:
        """Gives those of `wanted` that all the object's bundles now hold, and adds all that they held to `seen`."""
        if (holder := await self._client.find(place.gvk, place.name)) is None:
            return set(wanted)
        document, now = holder.to_dict(), self._clock.monotonic()
        bundles = bundles_of(document, self._service)
        held = set(wanted).intersection(*(bundle.certificates for bundle in bundles))
        if bundles and (mark := cert_manager_mark(document)):
            self._problems.add(f"{place}: {_left_to_cert_manager(mark)}")
            return held
        patch = []
        for bundle in bundles:
            seen.update(bundle.certificates)
            kept = [each for each in bundle.certificates if now < self._dropped_at.get(each, math.inf)]
            if (certificates := kept + [each for each in wanted if each not in kept]) != bundle.certificates:
                patch.append(bundle.patch_to(certificates))
        if patch:
            if "webhooks" in document:
                await self._client.patch(holder, patch)
            else:
                await self._client.apply(conversion_with(document, patch[0]["value"]), force=True)
            log.info("Updated the caBundle", object=str(place))
            self._settled_at |= dict.fromkeys(set(wanted) - held, math.inf)
        return set(wanted)

    async def _secret(self) -> Unstructured:
        place = self._service.secret
        secret = await self._client.find(place.gvk, place.name, namespace=place.namespace)
        if secret is None:
            # A role can limit an apply to one name, but not a plain create. With no data, it undoes no other replica's.
            metadata = {"name": place.name, "namespace": place.namespace}
            empty = Unstructured.from_dict({"apiVersion": "v1", "kind": "Secret", "metadata": metadata})
            secret = await self._client.apply(empty)
        if mark := cert_manager_mark(secret.to_dict()):
            raise ConfigError(_left_to_cert_manager(mark))
        return secret

    def _pair(self, secret: Unstructured, key: str) -> KeyPair | None:
        return KeyPair.parse(base64.b64decode(secret.to_dict().get("data", {}).get(key) or ""), self._service.host)

    def _is_valid(self, pair: KeyPair | None) -> bool:
        return pair is not None and pair.expires > self._clock.now()

    def _is_due(self, pair: KeyPair | None) -> bool:
        return pair is None or pair.expires - RENEW_BEFORE <= self._clock.now()

    async def _store(self, secret: Unstructured, pairs: dict[str, KeyPair | None]) -> Unstructured:
        data = {key: pair and base64.b64encode(pair.pem).decode() for key, pair in pairs.items()}
        return await self._client.patch(secret, {"data": data})


def _left_to_cert_manager(mark: str) -> str:
    return f"cert-manager manages it, so it is left alone; remove its annotation {mark}, or drop --webhook-service"
