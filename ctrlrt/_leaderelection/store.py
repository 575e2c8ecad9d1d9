"""Requests about Leases, on connections of their own and with a short time limit."""

import copy
import math
import socket
import uuid
from functools import cached_property
from typing import Any, TypeVar

import anyio
import msgspec
import structlog

from ctrlrt._client.discovery import APIResource
from ctrlrt._client.listing import Collection
from ctrlrt._client.paths import path_to
from ctrlrt._http.rest import Rest
from ctrlrt._leaderelection.lease import GROUP_LABEL, MAILBOX_LABEL, Lease, Metadata, Spec
from ctrlrt._leaderelection.options import LeaderElection
from ctrlrt._objects.gvk import GroupVersionKind
from ctrlrt._objects.times import format_micro_time
from ctrlrt._telemetry.clock import Clock
from ctrlrt.errors import Error, NotFound, TransportError

T = TypeVar("T")

LEASES = APIResource(GroupVersionKind("coordination.k8s.io", "v1", "Lease"), "leases", namespaced=True)
_REPEAT_WARNING_AFTER = 30
# Shards gained together are renewed together, and each concurrent request needs a connection.
_REQUESTS_AT_ONCE = 16

log = structlog.get_logger()


class _Version(msgspec.Struct, rename="camel"):
    resource_version: str


class _List(msgspec.Struct):
    metadata: _Version
    items: list[Lease]


class Store:
    """One replica's access to the Leases of its election."""

    def __init__(self, options: LeaderElection, rest: Rest, clock: Clock) -> None:
        self.options, self.clock, self._rest = options, clock, rest
        self.uuid = str(uuid.uuid4())
        self.identity = f"{socket.gethostname()}_{self.uuid}"
        # One request that hangs must leave time for another.
        self.timeout = max(options.renew_deadline / 2, 1)
        self._turns = anyio.Semaphore(_REQUESTS_AT_ONCE, fast_acquire=True)
        self._warned: dict[tuple[str, type[Error]], float] = {}

    @cached_property
    def namespace(self) -> str:
        """Found on first use, as wiring must not need a kubeconfig."""
        return self.options.namespace or self._rest.config.namespace

    def in_namespace(self, namespace: str) -> "Store":
        """The same replica's access to another namespace."""
        other = copy.copy(self)
        other.namespace = namespace
        return other

    @property
    def leader(self) -> Collection:
        return Collection(self._rest, LEASES).only(self.namespace, self.options.id)

    @property
    def group(self) -> Collection:
        return Collection(self._rest, LEASES, self.namespace, labels=f"{GROUP_LABEL}={self.options.id}")

    @property
    def mailboxes(self) -> Collection:
        return Collection(self._rest, LEASES, self.namespace, labels=f"{MAILBOX_LABEL}={self.options.id}")

    async def find(self, name: str) -> Lease | None:
        try:
            return decode(await self._request("GET", self._path(name)), Lease)
        except NotFound:
            return None

    async def list_group(self) -> tuple[list[Lease], str]:
        """A consistent list of the shards' and the replicas' Leases, and its resourceVersion."""
        return await self._list(self.group)

    async def list_mailboxes(self) -> tuple[list[Lease], str]:
        return await self._list(self.mailboxes)

    async def list_leader(self) -> tuple[list[Lease], str]:
        """The leader's Lease, read with a get, as a role written for client-go may not allow lists."""
        lease = await self.find(self.options.id)
        return ([lease], lease.metadata.resource_version) if lease else ([], "")

    async def write(self, metadata: Metadata, spec: Spec, *, dry_run: bool = False) -> Lease:
        """Create the Lease or, given a resourceVersion, replace that very version."""
        method, name = ("PUT", metadata.name) if metadata.resource_version else ("POST", None)
        body = {"apiVersion": LEASES.gvk.api_version, "kind": "Lease", "metadata": metadata, "spec": spec}
        path = self._path(name) + ("?dryRun=All" if dry_run else "")
        written = decode(await self._request(method, path, body), Lease)
        if written.holder != (spec.holder_identity or ""):
            raise TransportError(f"the answer to a write of the Lease {metadata.name} names another holder")
        return written

    async def vacate(self, lease: Lease) -> None:
        """Leave the Lease as client-go does on release."""
        now = format_micro_time(self.clock.now())
        await self.write(lease.metadata, Spec("", 1, now, now, lease.spec.lease_transitions or 0))

    async def delete(self, lease: Lease) -> None:
        preconditions = {"resourceVersion": lease.metadata.resource_version}
        await self._request("DELETE", self._path(lease.name), {"preconditions": preconditions})

    @property
    def own_duration(self) -> int:
        """The Lease's duration in whole seconds.

        It is rounded up, since others may wait too long but never too short.
        """
        return math.ceil(self.options.lease_duration)

    def duration(self, lease: Lease) -> float:
        """How long the Lease holds after a change."""
        return (lease.spec.lease_duration_seconds or self.own_duration) if lease.holder else 0

    def warn(self, message: str, error: Error) -> None:
        """Log a failure, but not for every shard and every attempt."""
        now, kind = self.clock.monotonic(), (message, type(error))
        if now - self._warned.get(kind, -math.inf) >= _REPEAT_WARNING_AFTER:
            self._warned[kind] = now
            log.warning(message, election=f"{self.namespace}/{self.options.id}", error=str(error))

    async def _list(self, collection: Collection) -> tuple[list[Lease], str]:
        page = decode(await self._request("GET", collection.path()), _List)
        return page.items, page.metadata.resource_version

    def _path(self, name: str | None) -> str:
        return path_to(LEASES, self.namespace, name)

    async def _request(self, method: str, path: str, body: Any = None) -> bytes:
        content = None if body is None else msgspec.json.encode(body)
        async with self._turns:
            return (await self._rest.request(method, path, content, pool="leases", timeout=self.timeout)).body


def decode(raw: bytes, shape: type[T]) -> T:
    """A 200 from something that is not the API server must never pass for a renewal, or for a free Lease."""
    try:
        return msgspec.json.decode(raw, type=shape)
    except (msgspec.MsgspecError, UnicodeDecodeError, RecursionError):
        raise TransportError("the answer to a request about Leases holds no Lease") from None
