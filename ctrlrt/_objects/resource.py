"""Whole objects: typed, unstructured, or just their metadata."""

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import msgspec

from ctrlrt._objects.decoding import validate
from ctrlrt._objects.gvk import GroupVersionKind
from ctrlrt._objects.meta import ObjectMeta
from ctrlrt._objects.model import Model
from ctrlrt.errors import WiringError


class Names(NamedTuple):
    """The names and scope that a model declared in its class keywords."""

    gvk: GroupVersionKind
    plural: str
    namespaced: bool


class Origin(msgspec.Struct, frozen=True, gc=False):
    """The bytes that an object was decoded from. `transformed` ones may lack what the server holds."""

    raw: bytes
    transformed: bool = False
    #: The address of the API server that sent them, if that is known.
    server: str = ""


class _Gvk:
    def __get__(self, obj: "Resource | None", owner: "type[Resource]") -> GroupVersionKind:
        if owner.__names__ is not None:
            return owner.__names__.gvk
        if obj is None:
            raise AttributeError(_no_api_version(owner))
        return GroupVersionKind.parse(obj.api_version, obj.kind)


class Resource(Model):
    """An object of one kind: `class Greeting(Resource, api_version="example.com/v1")`.

    `kind` defaults to the class's name, `plural` to its English plural in lower case, and `namespaced` to true.
    A subclass without `api_version` is another model of the same kind.
    """

    __slots__ = ("__origin",)
    __names__: ClassVar[Names | None] = None
    gvk: ClassVar[_Gvk] = _Gvk()

    api_version: str = ""
    kind: str = ""
    metadata: ObjectMeta = ObjectMeta()

    def __init_subclass__(
        cls,
        *,
        api_version: str | None = None,
        kind: str | None = None,
        plural: str | None = None,
        namespaced: bool | None = None,
    ) -> None:
        super().__init_subclass__()
        if api_version is not None:
            try:
                gvk = GroupVersionKind.parse(api_version, kind or cls.__name__)
            except ValueError as error:
                raise WiringError(f"{cls.__name__}: {error}") from None
            cls.__names__ = Names(gvk, plural or plural_of(gvk.kind), namespaced is not False)
        elif (kind, plural, namespaced) != (None, None, None):
            raise WiringError(f'{cls.__name__} needs api_version too, such as api_version="example.com/v1"')

    @classmethod
    def __pydantic_init_subclass__(cls, **keywords: Any) -> None:
        super().__pydantic_init_subclass__(**keywords)
        if cls.__names__ is not None:
            cls.__pydantic_fields__["api_version"].default = cls.__names__.gvk.api_version
            cls.__pydantic_fields__["kind"].default = cls.__names__.gvk.kind

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON data, as from `Model.to_dict`, but always with `apiVersion` and `kind`."""
        return {"apiVersion": self.api_version, "kind": self.kind, **super().to_dict()}

    def __copy__(self) -> Self:
        return remember(super().__copy__(), origin_of(self))

    def __deepcopy__(self, memo: dict[int, Any] | None = None) -> Self:
        return remember(super().__deepcopy__(memo), origin_of(self))

    def __getstate__(self) -> dict[Any, Any]:
        return {**super().__getstate__(), "origin": origin_of(self)}

    def __setstate__(self, state: dict[Any, Any]) -> None:
        super().__setstate__(state)
        remember(self, state["origin"])

    def __repr_args__(self) -> Iterable[tuple[str | None, Any]]:
        # A Secret's annotations can repeat its data, so they stay out of logs as well.
        if self.kind == "Secret":
            return [("namespace", self.metadata.namespace), ("name", self.metadata.name)]
        return super().__repr_args__()


class Unstructured(Resource):
    """An object of any kind. Its metadata is typed; the rest is plain JSON, as in `obj["spec"]["replicas"]`."""

    def _fill(self, values: dict[str, Any]) -> None:
        super()._fill({key: value for key, value in values.items() if key in _TYPED})
        for key, value in values.items():
            if key not in _TYPED:
                self[key] = value

    def get(self, key: str, default: Any = None) -> Any:
        """A top-level field such as `spec`, or `default`. Raises `TypeError` for apiVersion, kind and metadata."""
        return self._content(key).get(key, default)

    def setdefault(self, key: str, default: Any) -> Any:
        """Like `get`, but an absent field is first set to `default`."""
        return self._content(key).setdefault(key, default)

    def __getitem__(self, key: str) -> Any:
        return self._content(key)[key]

    def __setitem__(self, key: str, value: Any) -> None:
        self._content(key)[key] = value

    def __delitem__(self, key: str) -> None:
        del self._content(key)[key]

    def __contains__(self, key: str) -> bool:
        return key in self._content(key)

    def _content(self, key: str) -> dict[str, Any]:
        if key in _TYPED:
            raise TypeError(f"use the attributes .api_version, .kind and .metadata, not [{key!r}]")
        assert self.__pydantic_extra__ is not None
        return self.__pydantic_extra__


class PartialObjectMetadata(Resource):
    """The metadata of an object of any kind. It can be patched and deleted, but not updated."""


R = TypeVar("R", bound=Resource)

_TYPED = frozenset({"apiVersion", "api_version", "kind", "metadata"})
_origin_slot = Resource.__dict__["_Resource__origin"]

#: Is shown each object that the server sent, with its bytes. A plan learns here which values it must not print.
read_observer: ContextVar[Callable[[Resource, bytes], None] | None] = ContextVar("read_observer", default=None)


def decode(model: type[R], raw: bytes, *, transformed: bool = False, server: str = "") -> R:
    """A private copy of the object in `raw`, which remembers those bytes."""
    return remember(validate(model, raw), Origin(raw, transformed, server))


def remember(obj: R, origin: Origin | None) -> R:
    """Record which bytes `obj` was decoded from, so that a write can work out what was edited."""
    _origin_slot.__set__(obj, origin)
    if (observe := read_observer.get()) is not None and origin is not None:
        observe(obj, origin.raw)
    return obj


def note_server(obj: Resource, server: str) -> None:
    """Record which server's response has just refreshed `obj`."""
    if (origin := origin_of(obj)) is not None:
        _origin_slot.__set__(obj, Origin(origin.raw, origin.transformed, server))


def origin_of(obj: Resource) -> Origin | None:
    try:
        origin: Origin | None = _origin_slot.__get__(obj)
    except AttributeError:
        return None
    return origin


def names_of(model: type[Resource]) -> Names:
    if model.__names__ is None:
        raise WiringError(f"{_no_api_version(model)}, or pass a GroupVersionKind")
    return model.__names__


def _no_api_version(model: type) -> str:
    return f'{model.__name__} has no api_version. Declare `class Name(Resource, api_version="example.com/v1")`'


def plural_of(kind: str) -> str:
    name = kind.lower()
    if name.endswith(("s", "x", "z", "ch", "sh")):
        return f"{name}es"
    if name.endswith("y") and not name.endswith(("ay", "ey", "oy", "uy")):
        return f"{name[:-1]}ies"
    return f"{name}s"
