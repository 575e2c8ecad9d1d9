"""A client for unit tests that take milliseconds."""

import builtins
from collections.abc import Callable, Iterable
from typing import Any, NoReturn, overload

from ctrlrt._client.client import Client, ClientParts
from ctrlrt._client.discovery import APIResource, Discovery
from ctrlrt._client.live import LiveReads, Query, Target
from ctrlrt._client.sending import Sender, WriteListener
from ctrlrt._config.config import Config
from ctrlrt._http.rest import Rest
from ctrlrt._objects.gvk import GroupVersionKind
from ctrlrt._objects.kind_view import Kind, KindView, view_of
from ctrlrt._objects.resource import R, Resource, Unstructured
from ctrlrt._telemetry.clock import Clock
from ctrlrt.errors import ApiError, NoKindMatch, TransportError, WiringError
from ctrlrt.testing._fake.refusals import NotImitated
from ctrlrt.testing._fake.server import Failure, FakeServer
from ctrlrt.testing._traffic import Traffic

_Index = tuple[KindView, Callable[[Any], Iterable[str]]]


class FakeClient(Client, Traffic):
    """A `Client` whose server is in memory. What it cannot imitate raises `NotImitated`.

    It starts with copies of `objects`, status included. It serves their kinds, `kinds`, and the built-in ones.
    """

    def __init__(self, *objects: Resource, kinds: Iterable[type[Resource]] = ()) -> None:
        if not all(isinstance(obj, Resource) for obj in objects):
            raise TypeError("FakeClient takes objects; pass models as kinds=[...]")
        self._server = FakeServer([*kinds, *(type(obj) for obj in objects if obj.__names__)])
        rest = Rest(Config(server="http://fake.invalid", proxy_url=""), clock=Clock(), transport=self._server)
        self._reads = _FakeReads(rest)
        self._assemble(ClientParts(self._reads, Sender(self._reads, WriteListener(), {})))
        self.requests = self._server.requests
        for obj in objects:
            self._server.seed(obj)

    def fail(
        self,
        error: type[ApiError | TransportError],
        method: str | None = None,
        path: str = "*",
        *,
        times: int | None = 1,
        landed: bool = False,
    ) -> None:
        """Fail the next `times` requests that match, or with None all: `client.fail(Conflict, "PATCH", "*/status")`.

        `path` is a shell-style pattern. With `landed`, the write takes effect all the same, as when a reply is lost.
        """
        if not (isinstance(error, type) and issubclass(error, ApiError | TransportError)):
            raise TypeError("fail takes the class of an error, such as ctrlrt.Conflict or ctrlrt.TransportError")
        self._server.failures.append(Failure(error, method, path, times, landed))

    @overload
    def add_index(self, kind: type[R], name: str, function: Callable[[R], Iterable[str]]) -> None: ...
    @overload
    def add_index(
        self, kind: GroupVersionKind, name: str, function: Callable[[Unstructured], Iterable[str]]
    ) -> None: ...
    def add_index(self, kind: Kind, name: str, function: Callable[[Any], Iterable[str]]) -> None:
        """As `manager.cache.add_index`, for `list(kind, index=(name, value))`."""
        view = view_of(kind)
        self._reads.indexes[view.gvk, name] = view, function

    def api_client(self) -> NoReturn:
        """Raises `NotImitated`, since kubernetes-asyncio needs a real connection."""
        raise NotImitated("kubernetes-asyncio's client")


class _FakeReads(LiveReads):
    """Adds indexes, and errors that say what the fake server lacks."""

    def __init__(self, rest: Rest) -> None:
        super().__init__(rest, Discovery(rest))
        self.indexes: dict[tuple[GroupVersionKind, str], _Index] = {}

    async def list(self, view: KindView, query: Query) -> builtins.list[Any]:
        plain = query._replace(lookup=None)
        objects = await super().list(view, plain)
        if query.lookup is None:
            return objects
        name, value = query.lookup
        if (view.gvk, name) not in self.indexes:
            raise WiringError(f"{view.gvk.kind} has no index {name!r}: add it with add_index")
        indexed_view, function = self.indexes[view.gvk, name]
        indexed = objects if indexed_view == view else await super().list(indexed_view, plain)
        hits = {obj.metadata.uid for obj in indexed if value in list(function(obj))}
        return [obj for obj in objects if obj.metadata.uid in hits]

    async def resource(self, gvk: GroupVersionKind) -> APIResource:
        try:
            return await super().resource(gvk)
        except NoKindMatch:
            raise NoKindMatch(f"FakeClient does not know the kind {gvk}: pass its model in kinds=[...]") from None

    async def parent(self, obj: Resource, subresource: str) -> Target:
        if subresource != "status":
            raise NotImitated(f"the subresource {subresource}")
        return await super().parent(obj, subresource)
