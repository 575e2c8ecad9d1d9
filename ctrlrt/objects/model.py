"""The base of every typed object: snake_case in Python, camelCase on the wire, and nothing lost in between."""

import base64
import contextlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self, dataclass_transform

import msgspec
from pydantic import BaseModel, ConfigDict, Field, GetCoreSchemaHandler, PrivateAttr
from pydantic_core import CoreSchema, core_schema

from ctrlrt.objects.decoding import validate
from ctrlrt.objects.layout import empty_factory, layout_of, note_edits

if TYPE_CHECKING:
    from pydantic._internal._model_construction import ModelMetaclass
else:
    ModelMetaclass = type(BaseModel)


def wire_name(attribute: str) -> str:
    """`observed_generation` is `observedGeneration`, and `from_` is `from`."""
    first, *rest = attribute.split("_")
    return first + "".join(word[:1].upper() + word[1:] for word in rest)


def Wire(name: str) -> Any:
    """Name a field that is irregular on the wire: `cluster_ip: Annotated[str, Wire("clusterIP")]`."""
    return Field(alias=name)


@dataclass_transform(kw_only_default=True, field_specifiers=(Field, PrivateAttr))
class _ModelType(ModelMetaclass):
    if not TYPE_CHECKING:
        # Decoding does not come through here, so it keeps the unknown fields that a constructor refuses.
        def __call__(cls, /, **values):
            return cls._construct(values)


class Model(BaseModel, metaclass=_ModelType):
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
        """The wire form: fields that were decoded or assigned, and defaults edited in place. Never other defaults."""
        note_edits(self)
        # A serializer's warning would quote the value.
        document: dict[str, Any] = self.__pydantic_serializer__.to_python(
            self, mode="json", by_alias=True, exclude_unset=True, warnings=False
        )
        return document

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        copied = super().model_copy(deep=deep)
        for name, value in (update or {}).items():
            copied._assign(name, value)
        return copied

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Model) or type(other) is not type(self):
            return NotImplemented
        return self.__dict__ == other.__dict__ and self.__pydantic_extra__ == other.__pydantic_extra__

    if not TYPE_CHECKING:  # Seeing it, a type checker would accept any attribute.

        def __setattr__(self, name, value):
            if name in self.__pydantic_fields__ and not self.model_config.get("frozen"):
                self._assign(name, value)
            elif name in self.__pydantic_fields__ or name.startswith("_") or hasattr(type(self), name):
                super().__setattr__(name, value)
            else:
                raise self._no_field(name)

        def __delattr__(self, name):
            if name in self.__pydantic_fields__ and not self.model_config.get("frozen"):
                self._remove(name)
            else:
                super().__delattr__(name)

    @classmethod
    def _construct(cls, values: dict[str, Any]) -> Self:
        layout = layout_of(cls)
        if not values and layout.can_be_blank:
            blank: Self = layout.blank()
            return blank
        instance: Self = cls.__pydantic_validator__.validate_python(values, extra="forbid")
        for name, value in values.items():
            if value is None and name not in layout.required:
                instance.__pydantic_fields_set__.discard(name)
        # Refusing unknown fields leaves pydantic no place for them, at any depth.
        _make_room_for_extras(instance)
        return instance

    def _assign(self, name: str, value: Any) -> None:
        if name not in self.__pydantic_fields__:
            raise self._no_field(name)
        layout = layout_of(type(self))
        if self.model_config.get("validate_assignment") or (name in layout.nested and _holds_dict(value)):
            extras = self.__pydantic_extra__
            trial = self.__copy__()
            object.__setattr__(trial, "__pydantic_extra__", None if extras is None else {})
            checked = self.__pydantic_validator__.validate_assignment(trial, name, value, extra="forbid")
            # A free-form map stays the caller's own object, as after any assignment.
            if (converted := checked.__dict__[name]) != value:
                value = converted
                _make_room_for_extras(value)
        self.__dict__[name] = value
        if value is None and name not in layout.required:
            self.__pydantic_fields_set__.discard(name)
        else:
            self.__pydantic_fields_set__.add(name)

    def _remove(self, name: str) -> None:
        field = self.__pydantic_fields__[name]
        if field.is_required():
            raise AttributeError(f"{type(self).__name__}.{name} is required, so it cannot be removed")
        self.__dict__[name] = field.get_default(call_default_factory=True, validated_data=self.__dict__)
        self.__pydantic_fields_set__.discard(name)

    @classmethod
    def _no_field(cls, name: str) -> AttributeError:
        return AttributeError(f"{cls.__name__} has no field {name!r}; it has {', '.join(cls.__pydantic_fields__)}")

    @classmethod
    def __get_pydantic_core_schema__(cls, source: type[BaseModel], handler: GetCoreSchemaHandler, /) -> CoreSchema:
        schema = handler(source)
        with contextlib.suppress(LookupError):  # A model that contains itself is tuned once it is whole.
            _tune(handler.resolve_ref_schema(schema), cls)
        return schema


def _holds_dict(value: object) -> bool:
    return isinstance(value, dict) or (isinstance(value, list) and any(isinstance(item, dict) for item in value))


def _make_room_for_extras(value: Any) -> None:
    if isinstance(value, (list, dict)):
        for item in value.values() if isinstance(value, dict) else value:
            _make_room_for_extras(item)
    elif getattr(value, "__pydantic_extra__", False) is None and value.model_config.get("extra") == "allow":
        object.__setattr__(value, "__pydantic_extra__", {})
        for child in filter(None, map(value.__dict__.get, layout_of(type(value)).nested)):
            _make_room_for_extras(child)


def _standard_base64(value: bytes | str) -> str:
    return base64.b64encode(value.encode() if isinstance(value, str) else value).decode()


def _tune(node: Any, model: type[Model]) -> None:
    """Make empty defaults cheap, and write bytes in the base64 alphabet that Go reads (pydantic's is URL-safe)."""
    if isinstance(node, list | tuple):
        for item in node:
            _tune(item, model)
    elif isinstance(node, dict) and not (node.get("type") == "model" and node["cls"] is not model):
        if node.get("type") == "default" and (factory := empty_factory(node.get("default"))):
            del node["default"]
            node["default_factory"] = factory
        elif node.get("type") == "bytes":
            serializer = core_schema.plain_serializer_function_ser_schema(_standard_base64, when_used="json")
            node.setdefault("serialization", serializer)
        for key in ("schema", "items_schema", "values_schema", "choices"):
            _tune(node.get(key), model)
        if node.get("type") == "model-fields":
            _tune(list(node["fields"].values()), model)
