"""Reads that go to the API server, and the interface that the cache shares with them."""

import builtins
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol

import anyio.lowlevel
import msgspec

from ctrlrt._client.discovery import APIResource, Discovery, no_longer_served
from ctrlrt._client.listing import BATCH, Collection, accept
from ctrlrt._client.paths import can_be_name, namespace_for, path_to
from ctrlrt._http.rest import Rest
from ctrlrt._objects import Json
from ctrlrt._objects.envelope import Parts, Trimmer, parts_of
from ctrlrt._objects.gvk import GroupVersionKind
from ctrlrt._objects.kind_view import KindView
from ctrlrt._objects.resource import Resource, decode
from ctrlrt._objects.selectors import FieldSelector, Selector
from ctrlrt.errors import ApiError, DecodeError, NotFound, TransportError, WiringError

OnInvalid = Callable[[DecodeError], object]


class Query(NamedTuple):
    """The options of a list, parsed. `lookup` is the name of an index and a value."""

    namespace: str
    labels: Selector
    fields: FieldSelector
    lookup: tuple[str, str] | None
    on_invalid: OnInvalid | None


class Target(NamedTuple):
    """The object that a request addresses. The name is empty for a collection, or a name yet to be generated."""

    resource: APIResource
    namespace: str
    name: str


class Stored(NamedTuple):
    """An object's JSON, and its `managedFields` if the cache keeps those apart."""

    raw: bytes
    managed_fields: bytes = b""

    def decode(self) -> Json:
        document: Json = msgspec.json.decode(self.raw)
        if self.managed_fields:
            document["metadata"]["managedFields"] = msgspec.json.decode(self.managed_fields)
        return document


class ReadSource(Protocol):
    """Where a reader gets its objects: `LiveReads`, or the cache."""

    discovery: Discovery

    async def find(self, view: KindView, namespace: str, name: str) -> Any:
        """The decoded object, or None."""

    async def list(self, view: KindView, query: Query) -> builtins.list[Any]:
        """The decoded objects that match, sorted by namespace and name."""

    async def stored(self, view: KindView, target: Target, *, managed_fields: bool) -> Stored | None:
        """The whole object, for deciding whether to write it. Its `managedFields` may be missing unless asked for."""

    def surely_selects(self, view: KindView, body: Json, stored: bytes | None) -> bool:
        """Whether reads will find the object once `body` is merged into it. If not, only a dry run can tell."""

    def check_selected(self, view: KindView, raw: bytes) -> None:
        """Raise `WiringError` if reads would not find this object."""


class LiveReads:
    """Finds where the API server keeps a kind, and reads objects from there."""

    def __init__(self, rest: Rest, discovery: Discovery) -> None:
        self.rest, self.discovery = rest, discovery
        #: Addresses that have been found to lead to this server too.
        self.other_addresses: set[str] = set()

    @property
    def server(self) -> str:
        return self.rest.config.server

    async def find(self, view: KindView, namespace: str, name: str) -> Any:
        raw = await self.fetch(view, namespace, name)
        return None if raw is None else decode(view.model, raw, server=self.server)

    async def fetch(self, view: KindView, namespace: str, name: str) -> bytes | None:
        resource = await self.resource(view.gvk)
        namespace = namespace_for(resource, namespace)
        if not can_be_name(name) or (namespace and not can_be_name(namespace)):
            return None
        try:
            with self.served(resource):
                path = path_to(resource, namespace, name)
                reply = await self.rest.request("GET", path, accept=accept(view.metadata_only))
        except NotFound:
            return None
        parts = parts_in(reply.body)
        return whole(view)(parts) if view.metadata_only else reply.body

    async def stored(self, view: KindView, target: Target, *, managed_fields: bool) -> Stored | None:
        raw = await self.fetch(view, target.namespace, target.name)
        return None if raw is None else Stored(raw)

    def surely_selects(self, view: KindView, body: Json, stored: bytes | None) -> bool:
        return True

    def check_selected(self, view: KindView, raw: bytes) -> None:
        """No selector hides an object from a live read."""

    async def list(self, view: KindView, query: Query) -> builtins.list[Any]:
        if query.lookup is not None:
            raise WiringError("indexes live in the cache: look them up through manager.client")
        resource = await self.resource(view.gvk)
        if query.namespace and not can_be_name(query.namespace):
            return []
        selectors = str(query.labels), str(query.fields)
        with self.served(resource):
            collection = Collection(self.rest, resource, query.namespace, *selectors, view.metadata_only)
            items, _ = await collection.fetch(whole(view))
        objects = await decode_all(items, lambda raw: decode(view.model, raw, server=self.server), query.on_invalid)
        return sorted(objects, key=lambda obj: (obj.metadata.namespace, obj.metadata.name))

    async def resource(self, gvk: GroupVersionKind) -> APIResource:
        return self.discovery.known(gvk) or await self.discovery.resource(gvk)

    @contextmanager
    def served(self, resource: APIResource) -> Iterator[None]:
        """Let `NotFound` through only if it is about the object. A 404 for the kind, or from a proxy, is not."""
        try:
            yield
        except NotFound as error:
            if error.reason == "NotFound" and "could not find the requested resource" not in error.message:
                raise
            self.discovery.forget(resource.gvk)
            if error.reason == "NotFound" or "404 page not found" in error.message:
                raise no_longer_served(resource.gvk) from None
            raise ApiError(f"a 404 that is not the API server's: {error.message}", code=404) from None

    async def target(self, obj: Resource) -> Target:
        if not isinstance(obj, Resource):
            raise TypeError(f"want an object of a ctrlrt.Resource class, not a {type(obj).__name__}")
        resource = await self.resource(obj.gvk)
        return Target(resource, namespace_for(resource, obj.metadata.namespace), obj.metadata.name)

    async def parent(self, obj: Resource, subresource: str) -> Target:
        """The target for a request to a subresource of `obj`. Raises `WiringError` if the kind lacks it."""
        target = await self.target(obj)
        if subresource not in (known := target.resource.subresources):
            has = ", ".join(sorted(known)) or "none"
            raise WiringError(f"{obj.gvk} has no subresource {subresource!r}; it has {has}")
        return target


def parts_in(body: bytes) -> Parts:
    """Parse a response. Raises `TransportError` if it is incomplete, as a proxy can truncate it without an error."""
    try:
        return parts_of(body)
    except (ValueError, RecursionError):
        raise TransportError("the server's answer is not a whole JSON object") from None


def whole(view: KindView) -> Trimmer:
    return Trimmer(view.gvk, metadata_only=view.metadata_only, managed_fields=True)


async def decode_all(items: list[Any], read: Callable[[Any], Any], on_invalid: OnInvalid | None) -> list[Any]:
    objects = []
    for number, item in enumerate(items, 1):
        try:
            objects.append(read(item))
        except DecodeError as error:
            if on_invalid is None:
                raise
            on_invalid(error)
        if number % BATCH == 0:
            await anyio.lowlevel.checkpoint()
    return objects
