"""The base of every typed object: snake_case in Python, camelCase on the wire, and nothing lost in between."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

import msgspec
from pydantic import BaseModel, ConfigDict, Field, GetCoreSchemaHandler
from pydantic_core import CoreSchema

from ctrlrt._objects.canonical import canonical
from ctrlrt._objects.decoding import validate
from ctrlrt._objects.defaults import convert_defaults
from ctrlrt._objects.layout import COLLECTIONS, REMOVED, holds, layout_of, note_edits, sends_none
from ctrlrt._objects.tuning import Arguments, given_fields, tune


def wire_name(attribute: str) -> str:
    """`observed_generation` is `observedGeneration`, and `from_` is `from`."""
    first, *rest = attribute.split("_")
    return first + "".join(word[:1].upper() + word[1:] for word in rest)


def Wire(name: str) -> Any:
    """Name a field that is irregular on the wire: `cluster_ip: Annotated[str, Wire("clusterIP")]`."""
    return Field(alias=name)


class Model(BaseModel):
    """A pydantic model that round-trips through the API server.

    Fields that it does not know survive a read, a change and a write, yet a misspelt field in your own code is refused.
    `del obj.field` takes a field off the wire, and it then reads as its default.
    """

    model_config = ConfigDict(
        alias_generator=wire_name,
        validate_by_name=True,
        extra="allow",
        defer_build=True,
        # Values such as names and UIDs seldom repeat, so caching them would only cost.
        cache_strings="keys",
        hide_input_in_errors=True,
        protected_namespaces=(),
        val_json_bytes="base64",
    )

    @classmethod
    def from_dict(cls, document: Mapping[str, Any]) -> Self:
        """Decode plain JSON data with wire names, keeping unknown fields. Raises `DecodeError`."""
        return validate(cls, msgspec.json.encode(document))

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON data with wire names. A default is left out unless it was decoded, assigned or edited in place."""
        note_edits(self)
        # A serializer's warning would quote the value.
        document: dict[str, Any] = self.__pydantic_serializer__.to_python(
            self, mode="json", by_alias=True, exclude_unset=True, warnings=False
        )
        for key, value in (self.__pydantic_extra__ or {}).items():
            if key in document:
                document[key] = canonical(value, document[key])
        return document

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """A copy, with `update` assigned by attribute name. Raises `AttributeError` for an unknown field."""
        copied = super().model_copy(deep=deep)
        for name, value in (update or {}).items():
            copied._assign(name, value)  # noqa: SLF001 - a copy of self
        return copied

    if not TYPE_CHECKING:  # Seeing these, a type checker would accept any argument and any attribute.

        def __init__(self, /, **values):
            if self.__pydantic_custom_init__ and hasattr(self, "__pydantic_fields_set__"):
                self._refill(values)
            else:
                self._fill(values)

        # With this mark decoding does not come through here, so it keeps the unknown fields that a constructor refuses.
        __init__.__pydantic_base_init__ = True

        def __setattr__(self, name, value):
            if self._is_writable(name):
                self._assign(name, value)
            elif name in self.__pydantic_fields__ or name.startswith("_") or hasattr(type(self), name):
                super().__setattr__(name, value)
            else:
                raise self._no_field(name)

        def __delattr__(self, name):
            if self._is_writable(name):
                self._remove(name)
            else:
                super().__delattr__(name)

    def _fill(self, values: dict[str, Any]) -> None:
        layout = layout_of(type(self))
        if not values and layout.can_be_blank:
            layout.blank(self)
            return
        arguments = Arguments(values) if self.__pydantic_custom_init__ else values
        self.__pydantic_validator__.validate_python(arguments, extra="forbid", self_instance=self)
        for name, value in values.items():
            if value is None and not sends_none(type(self), name):
                self.__pydantic_fields_set__.discard(name)
        # Refusing unknown fields leaves pydantic no place for them, at any depth.
        _make_room_for_extras(self)

    def _refill(self, values: dict[str, Any]) -> None:
        """Take what a subclass's `__init__` made of the decoded fields. If it changed none, they are already valid."""
        if values != given_fields(self):
            extras = self.__pydantic_extra__
            self._fill(values)
            object.__setattr__(self, "__pydantic_extra__", extras)

    def _is_writable(self, name: str) -> bool:
        field = self.__pydantic_fields__.get(name)
        return field is not None and not (field.frozen or self.model_config.get("frozen"))

    def _assign(self, name: str, value: Any) -> None:
        if name not in self.__pydantic_fields__:
            raise self._no_field(name)
        layout = layout_of(type(self))
        if self.model_config.get("validate_assignment"):
            # A model validator may have set other fields too.
            checked = self._validated(name, value)
            self.__dict__.update(checked.__dict__)
            self.__pydantic_fields_set__.update(checked.__pydantic_fields_set__)
            object.__setattr__(self, "__pydantic_private__", checked.__pydantic_private__)
            value = checked.__dict__[name]
        elif (name in layout.nested and holds(value, dict)) or (name in layout.binary and holds(value, str)):
            converted = self._validated(name, value).__dict__[name]
            # A free-form map stays the caller's own object, as after any assignment.
            if converted != value:
                value = converted
        self.__dict__[name] = value
        if value is None and not sends_none(type(self), name):
            self.__pydantic_fields_set__.discard(name)
        else:
            self.__pydantic_fields_set__.add(name)

    def _validated(self, name: str, value: Any) -> Self:
        """A copy with `value` assigned. It has no unknown fields or cached properties, which would be refused."""
        trial = self.__copy__()
        for cached in trial.__dict__.keys() - self.__pydantic_fields__.keys():
            del trial.__dict__[cached]
        object.__setattr__(trial, "__pydantic_extra__", None if self.__pydantic_extra__ is None else {})
        self.__pydantic_validator__.validate_assignment(trial, name, value, extra="forbid")
        _make_room_for_extras(trial.__dict__[name])
        return trial

    def _remove(self, name: str) -> None:
        field = self.__pydantic_fields__[name]
        if field.is_required():
            raise AttributeError(f"{type(self).__name__}.{name} is required, so it cannot be removed")
        self.__dict__[name] = field.get_default(call_default_factory=True, validated_data=self.__dict__)
        self.__dict__[REMOVED] = frozenset({name, *self.__dict__.get(REMOVED, ())})
        self.__pydantic_fields_set__.discard(name)

    @classmethod
    def _no_field(cls, name: str) -> AttributeError:
        return AttributeError(f"{cls.__name__} has no field {name!r}; it has {', '.join(cls.__pydantic_fields__)}")

    @classmethod
    def __pydantic_init_subclass__(cls, **keywords: Any) -> None:
        convert_defaults(cls)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: type[BaseModel], handler: GetCoreSchemaHandler, /) -> CoreSchema:
        schema = handler(source)
        tune(schema, cls, handler)
        return schema


def _make_room_for_extras(value: Any) -> None:
    if isinstance(value, COLLECTIONS):
        for item in value.values() if isinstance(value, dict) else value:
            _make_room_for_extras(item)
    elif getattr(value, "__pydantic_extra__", False) is None and value.model_config.get("extra") == "allow":
        object.__setattr__(value, "__pydantic_extra__", {})
        for child in filter(None, map(value.__dict__.get, layout_of(type(value)).nested)):
            _make_room_for_extras(child)
