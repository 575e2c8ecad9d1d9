"""Reading objects."""

import builtins
from typing import Any, Literal, TypedDict, Unpack, overload

from ctrlrt._client.live import OnInvalid, Query, ReadSource
from ctrlrt._objects.gvk import GroupVersionKind
from ctrlrt._objects.kind_view import Kind, view_of
from ctrlrt._objects.request import Request
from ctrlrt._objects.resource import PartialObjectMetadata, R, Unstructured
from ctrlrt._objects.selectors import Fields, FieldSelector, Labels, Selector
from ctrlrt.errors import NotFound


class ListOptions(TypedDict, total=False):
    """The keyword arguments of `list`, which narrow it by namespace, labels, fields or a cache index."""

    namespace: str | None
    labels: Labels
    fields: Fields
    index: tuple[str, str]
    on_invalid: OnInvalid


def query_of(
    *,
    namespace: str | None = None,
    labels: Labels = "",
    fields: Fields = "",
    index: tuple[str, str] | None = None,
    on_invalid: OnInvalid | None = None,
) -> Query:
    given: object = index
    if given is not None and not (isinstance(given, tuple | list) and len(given) == 2):
        raise TypeError('index takes the name of an index and a value, as in index=("node", "node-1")')
    return Query(namespace or "", Selector(labels), FieldSelector(fields), index, on_invalid)


class Reader:
    """Reads objects. Every result is a private copy."""

    def __init__(self, source: ReadSource) -> None:
        self._source = source
        self.discovery = source.discovery

    @overload
    async def get(self, kind: type[R], name: str | Request, *, namespace: str = "") -> R: ...
    @overload
    async def get(self, kind: GroupVersionKind, name: str | Request, *, namespace: str = "") -> Unstructured: ...
    @overload
    async def get(
        self, kind: Kind, name: str | Request, *, namespace: str = "", metadata_only: Literal[True]
    ) -> PartialObjectMetadata: ...
    async def get(self, kind: Kind, name: str | Request, *, namespace: str = "", metadata_only: bool = False) -> Any:
        """Read one object. Raises `NotFound` if it does not exist, and `DecodeError` if it does not fit the model."""
        view, (namespace, name) = view_of(kind, metadata_only), _key(name, namespace)
        if (found := await self._source.find(view, namespace, name)) is None:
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
        """Like `get`, but return `None` if the object does not exist."""
        return await self._source.find(view_of(kind, metadata_only), *_key(name, namespace))

    @overload
    async def list(self, kind: type[R], **options: Unpack[ListOptions]) -> builtins.list[R]: ...
    @overload
    async def list(self, kind: GroupVersionKind, **options: Unpack[ListOptions]) -> builtins.list[Unstructured]: ...
    @overload
    async def list(
        self, kind: Kind, *, metadata_only: Literal[True], **options: Unpack[ListOptions]
    ) -> builtins.list[PartialObjectMetadata]: ...
    async def list(self, kind: Kind, *, metadata_only: bool = False, **options: Unpack[ListOptions]) -> Any:
        """List the objects that match, sorted by namespace and name. `index` is a cache index's name and a value.

        An object that does not fit the model raises `DecodeError`, unless `on_invalid` is given to receive the error.
        It is never skipped silently, because a caller that prunes by an incomplete list would lose data.
        """
        return await self._source.list(view_of(kind, metadata_only), query_of(**options))


def _key(name: str | Request, namespace: str) -> tuple[str, str]:
    return (namespace, name) if isinstance(name, str) else (namespace or name.namespace, name.name)
