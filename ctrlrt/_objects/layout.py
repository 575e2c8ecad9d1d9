"""What must be known of a model's fields to notice edits made in place, worked out once for each class."""

import copy
from collections.abc import Callable
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import partial
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

COLLECTIONS = (list, tuple, set, frozenset, dict)
_IMMUTABLE = (str, int, float, bytes, NoneType, date, time, timedelta, Decimal, Enum)
_CONTAINERS = (list, dict, set)
_SCALARS = frozenset({str, int, float, bool, NoneType})
_NESTING = (list, dict, tuple)
_set = object.__setattr__
#: The key in a model's `__dict__` for the names of the fields that `del` has removed. Copies keep it.
REMOVED = "__removed__"


class Layout:
    """The fields of one model class."""

    def __init__(self, model: type[BaseModel]) -> None:
        self.model = model
        fields = model.__pydantic_fields__
        self.nested = tuple(name for name, field in fields.items() if _may_hold_model(field.annotation))
        self.binary = frozenset(name for name, field in fields.items() if _may_hold_bytes(field.annotation))
        self.defaults = {name: field.default for name, field in fields.items()}
        self._factories = {name: made for name, field in fields.items() if (made := _factory(field))}
        editable = {
            name: factory() if fields[name].default_factory is not None else fields[name].default
            for name, factory in self._factories.items()
        }
        #: Defaults that can be edited in place: those with content, empty models, and empty containers.
        self.filled = tuple((name, default) for name, default in editable.items() if not empty_factory(default))
        empty = editable.keys() - dict(self.filled).keys()
        self.blank_models = tuple(name for name in empty if isinstance(editable[name], BaseModel))
        self.empty = tuple(empty.difference(self.blank_models))
        hooks = model.__pydantic_decorators__
        #: Whether the status can be serialised by itself, under that name.
        self.has_plain_status = not hooks.model_serializers and all(
            (name == "status") == ((field.serialization_alias or name) == "status") for name, field in fields.items()
        )
        #: The status's own model, if that alone decides how the status is decoded.
        self.status_model: Any = None
        if (status := fields.get("status")) and self.has_plain_status and hasattr(status.annotation, "to_dict"):
            hooked = hooks.model_validators or hooks.field_validators or hooks.field_serializers
            initialized = model.__pydantic_post_init__ or model.__pydantic_custom_init__
            if not (hooked or initialized or status.metadata or status.exclude or status.exclude_if):
                self.status_model = status.annotation
        self.can_be_blank = not (
            any(field.is_required() for field in fields.values())
            or hooks.model_validators
            or model.__pydantic_post_init__
            or model.__pydantic_custom_init__
            or model.model_config.get("validate_default")
            or any(field.validate_default or field.default_factory_takes_validated_data for field in fields.values())
        )

    def blank(self, instance: BaseModel | None = None) -> Any:
        """An instance with nothing set. It needs no validator, so a default does not undo the deferred build."""
        values = self.defaults.copy()
        for name, factory in self._factories.items():
            values[name] = factory()
        if instance is None:
            instance = object.__new__(self.model)
        _set(instance, "__dict__", values)
        _set(instance, "__pydantic_fields_set__", set())
        _set(instance, "__pydantic_extra__", {})
        _set(instance, "__pydantic_private__", None)
        return instance


def layout_of(model: type[BaseModel]) -> Layout:
    layout: Layout | None = model.__dict__.get("__layout__")
    if layout is None:
        layout = Layout(model)
        type.__setattr__(model, "__layout__", layout)
    return layout


def sends_none(model: type[BaseModel], name: str) -> bool:
    """Whether None in this field is a value, sent as null, since leaving the field out would mean something else."""
    field = model.__pydantic_fields__.get(name)
    if field is None or field.default is None:
        return False
    if not model.__pydantic_fields_complete__:
        model.model_rebuild(raise_errors=False)
        field = model.__pydantic_fields__[name]
    return field.is_required() or _admits_none(field.annotation)


def empty_factory(default: object) -> Callable[[], Any] | None:
    """A cheap way to make another of an empty default, where pydantic would deep-copy it."""
    if type(default) in _CONTAINERS:
        return None if default else type(default)
    if isinstance(default, BaseModel) and default.model_config.get("extra") == "allow":
        note_edits(default)
        layout = layout_of(type(default))
        if layout.can_be_blank and not _has_content(default):
            return layout.blank
    return None


def note_edits(value: Any, only: str = "") -> None:
    """Mark as set, at any depth, each default that was edited in place: pydantic knows only of assignments.

    `only` limits it to one field of a model.
    """
    kind = type(value)
    if (layout := kind.__dict__.get("__layout__")) is None:
        if isinstance(value, _NESTING):
            for item in value.values() if isinstance(value, dict) else value:
                if type(item) not in _SCALARS:
                    note_edits(item)
        elif fields := getattr(kind, "__dataclass_fields__", None):
            note_edits([getattr(value, name, None) for name in fields])
        if kind in _NESTING or not isinstance(value, BaseModel):
            return
        layout = layout_of(kind)
    values = value.__dict__
    for name in value.__pydantic_extra__ or ():
        # An unknown field that is spelt like an attribute makes pydantic count that attribute as set.
        if name in layout.defaults and values[name] == layout.defaults[name]:
            value.__pydantic_fields_set__.discard(name)
    # Most fields are empty, and `filter` passes over those far faster than a loop would.
    for name in filter(values.get, layout.nested):
        if not only or name == only:
            note_edits(values[name])
    given = value.__pydantic_fields_set__
    for name in layout.blank_models:
        if name not in given and (child := values.get(name)) is not None and _has_content(child):
            given.add(name)
    given.update(filter(values.get, layout.empty))
    for name, default in layout.filled:
        if name not in given and (child := values.get(name)) is not None and child != default:
            given.add(name)


def holds(value: Any, kind: type | tuple[type, ...]) -> bool:
    """Whether `value` is of this type, or is a collection with such an item at any depth."""
    if isinstance(value, kind):
        return True
    items = value.values() if isinstance(value, dict) else value
    return isinstance(value, COLLECTIONS) and any(holds(item, kind) for item in items)


def _has_content(model: BaseModel) -> bool:
    return bool(model.__pydantic_fields_set__ or model.__pydantic_extra__)


def _factory(field: FieldInfo) -> Callable[[], Any] | None:
    if field.default_factory is not None:
        made: Any = field.default_factory
        return None if field.default_factory_takes_validated_data else made
    if isinstance(field.default, (*_CONTAINERS, BaseModel)):
        return empty_factory(field.default) or partial(copy.deepcopy, field.default)
    return None


def _may_hold_model(annotation: Any) -> bool:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return False
    if origin is Annotated:
        return _may_hold_model(arguments[0])
    if arguments and not (isinstance(origin, type) and issubclass(origin, BaseModel)):
        return any(_may_hold_model(argument) for argument in arguments)
    return not (isinstance(annotation, type) and issubclass(annotation, _IMMUTABLE))


def _may_hold_bytes(annotation: Any) -> bool:
    return _unaliased(annotation) is bytes or any(map(_may_hold_bytes, get_args(annotation)))


def _admits_none(annotation: Any) -> bool:
    annotation = _unaliased(annotation)
    if get_origin(annotation) in (Union, UnionType, Literal, Annotated):
        return any(map(_admits_none, get_args(annotation)))
    return annotation in (None, NoneType, Any, object) or isinstance(annotation, TypeVar)


def _unaliased(annotation: Any) -> Any:
    """The type behind a `type` statement or a `NewType`."""
    return getattr(annotation, "__value__", getattr(annotation, "__supertype__", annotation))
