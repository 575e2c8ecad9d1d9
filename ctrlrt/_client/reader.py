"""Reading objects."""

import builtins
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple, TypedDict, Unpack, overload

import anyio.lowlevel

from ctrlrt._client.discovery import APIResource, Discovery, no_longer_served
from ctrlrt._client.listing import BATCH, Collection, accept
from ctrlrt._client.paths import can_be_name, namespace_for, path_to
from ctrlrt._http.rest import Rest
from ctrlrt._objects.envelope import Parts, Trimmer, parts_of
from ctrlrt._objects.gvk import GroupVersionKind
from ctrlrt._objects.kind_view import Kind, KindView, view_of
from ctrlrt._objects.request import Request
from ctrlrt._objects.resource import PartialObjectMetadata, R, Unstructured, decode
from ctrlrt._objects.selectors import Fields, FieldSelector, Labels, Selector
from ctrlrt.errors import ApiError, DecodeError, NotFound, TransportError, WiringError

OnInvalid = Callable[[DecodeError], object]


class ListOptions(TypedDict, total=False):
    namespace: str | None
    labels: Labels
    fields: Fields
    index: tuple[str, str]
    on_invalid: OnInvalid


class Query(NamedTuple):
    namespace: str
    labels: Selector
    fields: FieldSelector
    lookup: tuple[str, str] | None
    on_invalid: OnInvalid | None


def query_of(
    *,
    namespace: str | None = None,
    labels: Labels = "",
    fields: Fields = "",
    index: tuple[str, str] | None = None,
    on_invalid: OnInvalid | None = None,
) -> Query:
    return Query(namespace or "", Selector(labels), FieldSelector(fields), index, on_invalid)


class Reader:
    """Reads objects. Every result is a private copy."""

    def __init__(self, rest: Rest, discovery: Discovery) -> None:
        self._rest = rest
        self.discovery = discovery

    @overload
    async def get(self, kind: type[R], name: str | Request, *, namespace: str = "") -> R: ...
    @overload
    async def get(self, kind: GroupVersionKind, name: str | Request, *, namespace: str = "") -> Unstructured: ...
    @overload
    async def get(
        self, kind: Kind, name: str | Request, *, namespace: str = "", metadata_only: Literal[True]
    ) -> PartialObjectMetadata: ...
    async def get(self, kind: Kind, name: str | Request, *, namespace: str = "", metadata_only: bool = False) -> Any:
        """The object, or `NotFound`."""
        view, (namespace, name) = view_of(kind, metadata_only), _key(name, namespace)
        if (found := await self._find(view, namespace, name)) is None:
            where = f" in namespace {namespace!r}" if namespace else ""
            raise NotFound(f"{view.gvk.kind} {name!r} not found{where}", code=404, reason="NotFound")
        return found

    @overload
    async def find(self, kind: type[R], name: str | Request, *, namespace: str = "") -> R | None: ...
    @overload
    async def find(
        self, kind: GroupVersionKind, name: str | Request, *, namespace: str = ""
    ) -> Unstructured | None: ...
    @overload
    async def find(
        self, kind: Kind, name: str | Request, *, namespace: str = "", metadata_only: Literal[True]
    ) -> PartialObjectMetadata | None: ...
    async def find(self, kind: Kind, name: str | Request, *, namespace: str = "", metadata_only: bool = False) -> Any:
        """The object, or `None`."""
        return await self._find(view_of(kind, metadata_only), *_key(name, namespace))

    @overload
    async def list(self, kind: type[R], **options: Unpack[ListOptions]) -> builtins.list[R]: ...
    @overload
    async def list(self, kind: GroupVersionKind, **options: Unpack[ListOptions]) -> builtins.list[Unstructured]: ...
    @overload
    async def list(
        self, kind: Kind, *, metadata_only: Literal[True], **options: Unpack[ListOptions]
    ) -> builtins.list[PartialObjectMetadata]: ...
    async def list(self, kind: Kind, *, metadata_only: bool = False, **options: Unpack[ListOptions]) -> Any:
        """All that match, by namespace and name. `index` is the name of a cache index and a value to look up.

        An object that does not fit the model raises `DecodeError`, unless `on_invalid` is given to hear of it:
        pruning by a list that was silently shortened loses data.
        """
        return await self._list(view_of(kind, metadata_only), query_of(**options))

    async def _find(self, view: KindView, namespace: str, name: str) -> Any:
        raw = await self._fetch(view, namespace, name)
        return None if raw is None else decode(view.model, raw)

    async def _fetch(self, view: KindView, namespace: str, name: str) -> bytes | None:
        resource = await self._resource(view.gvk)
        namespace = namespace_for(resource, namespace)
        if not can_be_name(name) or (namespace and not can_be_name(namespace)):
            return None
        try:
            with self._served(resource):
                path = path_to(resource, namespace, name)
                reply = await self._rest.request("GET", path, accept=accept(view.metadata_only))
        except NotFound:
            return None
        parts = parts_in(reply.body)
        return whole(view)(parts) if view.metadata_only else reply.body

    async def _list(self, view: KindView, query: Query) -> builtins.list[Any]:
        if query.lookup is not None:
            raise WiringError("indexes live in the cache: look them up through manager.client")
        resource = await self._resource(view.gvk)
        if query.namespace and not can_be_name(query.namespace):
            return []
        selectors = str(query.labels), str(query.fields)
        with self._served(resource):
            collection = Collection(self._rest, resource, query.namespace, *selectors, view.metadata_only)
            items, _ = await collection.fetch(whole(view))
        objects = await decode_all(items, lambda raw: decode(view.model, raw), query.on_invalid)
        return sorted(objects, key=lambda obj: (obj.metadata.namespace, obj.metadata.name))

    async def _resource(self, gvk: GroupVersionKind) -> APIResource:
        return self.discovery.known(gvk) or await self.discovery.resource(gvk)

    @contextmanager
    def _served(self, resource: APIResource) -> Iterator[None]:
        """Only the API server's word that an object is missing counts as `NotFound`, since callers act on it."""
        try:
            yield
        except NotFound as error:
            if error.reason == "NotFound" and "could not find the requested resource" not in error.message:
                raise
            self.discovery.forget(resource.gvk)
            if error.reason == "NotFound" or "404 page not found" in error.message:
                raise no_longer_served(resource.gvk) from None
            raise ApiError(f"a 404 that is not the API server's: {error.message}", code=404) from None


def parts_in(body: bytes) -> Parts:
    """A proxy can end a reply early and yet cleanly, so success is believed only of a whole object."""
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


def _key(name: str | Request, namespace: str) -> tuple[str, str]:
    return (namespace, name) if isinstance(name, str) else (namespace or name.namespace, name.name)
