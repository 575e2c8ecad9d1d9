"""Reads what can be read of an object that does not fit its model.

The result is of a subclass of the model, made here, whose instances lack their broken fields. Reading one raises
`DecodeError`, so it never passes for its default. The wire form keeps it as it was stored, so writes lose nothing.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, NoReturn

import msgspec
from pydantic import BaseModel, GetCoreSchemaHandler, RootModel
from pydantic_core import core_schema

from ctrlrt._objects.decoding import validate
from ctrlrt._objects.meta import ObjectMeta
from ctrlrt._objects.resource import Origin, R, Resource, Unstructured, remember
from ctrlrt.errors import DecodeError

# In an instance's `__dict__`, where copies keep it: the stored values of its broken fields, by wire name.
_STORED = "__stored__"
_IDENTITY = ("api_version", "kind", "metadata")
_ABSENT = object()


@dataclass
class Reads:
    """What some code has read of partly decoded objects."""

    #: The broken fields that it asked for, even if it then caught the error.
    broken: set[str] = field(default_factory=set)
    #: Every field that it asked for, by its instance's id and its name, with that instance.
    fields: dict[tuple[int, str], Any] = field(default_factory=dict)


_reads: ContextVar[Reads | None] = ContextVar("reads", default=None)


@contextmanager
def noting_reads() -> Iterator[Reads]:
    token = _reads.set(reads := Reads())
    try:
        yield reads
    finally:
        _reads.reset(token)


def decode_partly(model: type[R], raw: bytes, *, transformed: bool = False, distrust: bool = True) -> R:
    """Like `decode`, for an object that does not fit its model. Reading a field that failed raises `DecodeError`.

    With `distrust`, if a model validator fails, the fields that it read or might have filled in count as failed too.
    """
    lenient = _partial_model(model, distrust)
    obj: R
    try:
        with noting_reads():
            obj = validate(lenient, raw)
    except DecodeError:
        # Code that runs before any field is decoded has failed, so only the identity is known.
        whole = validate(Unstructured, raw)
        obj = object.__new__(lenient)
        known = {name: whole.__dict__[name] for name in _IDENTITY}
        object.__setattr__(obj, "__dict__", {**known, _STORED: whole.__pydantic_extra__})
        object.__setattr__(obj, "__pydantic_fields_set__", set(known))
        object.__setattr__(obj, "__pydantic_extra__", {})
        object.__setattr__(obj, "__pydantic_private__", None)
    return remember(obj, Origin(raw, transformed))


def fill_from(obj: Any, donor: Any) -> None:
    """Give each broken field the value that it has in `donor`. Lists are matched by position, if equally long."""
    if isinstance(obj, _Partial) and isinstance(donor, obj.__whole__):
        for name in obj.__whole__.__pydantic_fields__:
            if name in obj.__dict__:
                fill_from(obj.__dict__[name], donor.__dict__[name])
                continue
            obj.__dict__[name] = donor.__dict__[name]
            if name in donor.model_fields_set:
                obj.__pydantic_fields_set__.add(name)
        obj.__dict__.pop(_STORED, None)
        _restore(obj)
    elif isinstance(obj, list) and isinstance(donor, list) and len(obj) == len(donor):
        for pair in zip(obj, donor, strict=True):
            fill_from(*pair)
    elif isinstance(obj, dict) and isinstance(donor, dict):
        for key in obj.keys() & donor.keys():
            fill_from(obj[key], donor[key])


class _Broken:
    """Stands for a field while its siblings are decoded. A validator that uses it breaks its own field."""

    def __init__(self, stored: Any = _ABSENT) -> None:
        self.stored = stored

    def _refuse(self, *_: object) -> NoReturn:
        raise TypeError("this field is broken")

    __bool__ = __eq__ = __repr__ = __hash__ = _refuse


class _Partial:
    """Mixed into a model, before it."""

    __slots__ = ()
    __whole__: type[BaseModel]
    __distrust__: bool
    __pydantic_fields_set__: set[str]

    def __getattribute__(self, name: str) -> Any:
        if name in type(self).__whole__.__pydantic_fields__:
            if (reads := _reads.get()) is not None:
                reads.fields[id(self), name] = self
            if name not in self.__dict__:
                _refuse(self, name)
        return super().__getattribute__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name in self.__whole__.__pydantic_fields__ and (stored := self.__dict__.get(_STORED)):
            self.__dict__[_STORED] = {key: each for key, each in stored.items() if key != _wire_name(self, name)}

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        return iter([(name, getattr(self, name)) for name in self.__whole__.__pydantic_fields__])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, self.__whole__) and all(value == getattr(other, name) for name, value in self)

    def model_post_init(self, context: Any, /) -> None:
        for name, value in list(self.__dict__.items()):
            if isinstance(value, _Broken) and name == "metadata" and isinstance(self, Resource):
                # A rule about the name can never be met by an edit, and no write can do without the metadata.
                self.__dict__[name] = validate(ObjectMeta, msgspec.json.encode(value.stored))
            elif isinstance(value, _Broken):
                _break(self, name, value.stored)
        super().model_post_init(context)  # type: ignore[misc]

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler, /) -> Any:
        own = getattr(cls.__whole__.__get_pydantic_core_schema__, "__func__", None)
        is_pydantics = own is BaseModel.__dict__["__get_pydantic_core_schema__"].__func__
        schema = handler(source) if own is None or is_pydantics else own(cls, source, handler)
        node: Any = handler.resolve_ref_schema(schema)
        top = node
        while node["type"] != "model-fields":
            if node["type"] == "function-after":
                guarded = partial(_check_model, node["function"]["function"], cls.__distrust__)
                node["function"] = {**node["function"], "function": guarded}
            node = node["schema"]
        for each in node["fields"].values():
            each["schema"] = _lenient_field(each["schema"], handler, cls.__distrust__)
        plain: Any = {key: value for key, value in top.items() if key != "ref"}
        top["serialization"] = core_schema.wrap_serializer_function_ser_schema(_serialize, schema=plain, info_arg=True)
        return schema


@cache
def _partial_model(model: type[BaseModel], distrust: bool) -> Any:
    namespace = {
        "__module__": model.__module__,
        "__slots__": (),
        "__whole__": model,
        "__distrust__": distrust,
        "model_post_init": _Partial.model_post_init,
    }
    return type(model.__name__, (_Partial, model), namespace)


def _lenient_field(schema: Any, handler: GetCoreSchemaHandler, distrust: bool) -> Any:
    has_default = schema["type"] == "default"
    strict = schema["schema"] if has_default else schema
    lenient = _with_partial_models(strict, handler, distrust)
    field_schema = core_schema.no_info_wrap_validator_function(_check_field, lenient)
    if has_default:
        return {**schema, "schema": field_schema}
    return core_schema.with_default_schema(field_schema, default_factory=_Broken, validate_default=False)


def _with_partial_models(schema: Any, handler: GetCoreSchemaHandler, distrust: bool) -> Any:
    """A copy of `schema` in which a model may be partial. A union's members may not: each of them would then match."""
    node: Any = handler.resolve_ref_schema(schema)
    while node["type"] in ("function-after", "function-wrap") and "ref" in handler.resolve_ref_schema(schema):
        node = node["schema"]
    if node["type"] == "model":
        if issubclass(node["cls"], RootModel):
            return schema
        check = partial(_check_nested, node["cls"], distrust)
        return core_schema.no_info_wrap_validator_function(check, schema, serialization={"type": "any"})
    inner = (key for key in ("schema", "items_schema", "values_schema") if isinstance(schema.get(key), dict))
    return {**schema, **{key: _with_partial_models(schema[key], handler, distrust) for key in inner}}


def _check_field(value: Any, check: Callable[[Any], Any]) -> Any:
    try:
        return check(value)
    except Exception:
        # `validate` takes a refused null for an absent field.
        if value is None:
            raise
        return _Broken(value)


def _check_nested(model: type[BaseModel], distrust: bool, value: Any, check: Callable[[Any], Any]) -> Any:
    try:
        return check(value)
    except Exception:
        if not isinstance(value, dict):
            raise
    with noting_reads():
        return validate(_partial_model(model, distrust), msgspec.json.encode(value))


def _check_model(validator: Callable[..., Any], distrust: bool, obj: Any, *info: Any) -> Any:
    """Run a model validator. If it fails, the fields that it read and the absent ones can no longer be trusted."""
    _observe(obj)
    try:
        with noting_reads() as reads, suppress(Exception):
            return validator(obj, *info)
        if distrust:
            _distrust(obj, reads)
        return obj
    finally:
        for child in obj.__dict__.values():
            _restore(child)


def _distrust(obj: Any, reads: Reads) -> None:
    visited = {id(obj): obj} | {id(each): each for each in reads.fields.values()}
    for each in visited.values():
        stored = each.__pydantic_serializer__.to_python(
            each, mode="json", by_alias=True, exclude_unset=True, warnings=False
        )
        for name in each.__whole__.__pydantic_fields__.keys() & each.__dict__.keys():
            if isinstance(each, Resource) and name in _IDENTITY:
                continue
            was_read = (id(each), name) in reads.fields or not reads.fields
            absent = name not in each.__pydantic_fields_set__ and name != "status"
            # If the validator read fields of a nested model, only those break, and not the whole model.
            if (was_read or absent) and id(each.__dict__[name]) not in visited:
                _break(each, name, stored.get(_wire_name(each, name), _ABSENT))


def _observe(obj: Any) -> None:
    """Have the models directly within `obj` note their reads too, until `_restore`."""
    for name, child in obj.__dict__.items():
        if isinstance(child, BaseModel) and not isinstance(child, RootModel) and name != "metadata":
            if not isinstance(child, _Partial):
                object.__setattr__(child, "__class__", _partial_model(type(child), obj.__distrust__))
            _observe(child)


def _restore(value: Any) -> bool:
    """Give each model with nothing broken in it its own class back, and say whether all of `value` is so."""
    if isinstance(value, list | dict):
        return all([*map(_restore, value.values() if isinstance(value, dict) else value)])
    if not isinstance(value, _Partial):
        return True
    if whole := _restore(value.__dict__) and _STORED not in value.__dict__:
        object.__setattr__(value, "__class__", value.__whole__)
    return whole


def _break(obj: Any, name: str, stored: Any) -> None:
    del obj.__dict__[name]
    obj.__pydantic_fields_set__.discard(name)
    kept = obj.__dict__.setdefault(_STORED, {})
    if stored is not _ABSENT:
        kept[_wire_name(obj, name)] = stored


def _serialize(obj: Any, serialize: Callable[[Any], Any], info: Any) -> Any:
    """Only the wire form can show a broken field, as it was stored."""
    if not (info.mode == "json" and info.by_alias and info.exclude_unset):
        for name in obj.__whole__.__pydantic_fields__:
            getattr(obj, name)
    stored = obj.__dict__.get(_STORED, {})
    return serialize(obj) | {key: each for key, each in stored.items() if info.include is None or key in info.include}


def _refuse(obj: _Partial, name: str) -> NoReturn:
    model, wire_name = obj.__whole__.__name__, _wire_name(obj, name)
    if (reads := _reads.get()) is not None:
        reads.broken.add(f"{model}.{wire_name}")
    raise DecodeError(model, "", "", [f"{wire_name} cannot be read"])


def _wire_name(obj: _Partial, name: str) -> str:
    return obj.__whole__.__pydantic_fields__[name].serialization_alias or name
