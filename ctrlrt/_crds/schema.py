"""The OpenAPI schema of one version of a kind."""

import ast
import inspect
import itertools
import sys
from collections.abc import Mapping, Sequence
from typing import Any, get_args

from pydantic import BaseModel, TypeAdapter
from pydantic.fields import FieldInfo
from pydantic_core import PydanticSerializationError, core_schema, to_json

from ctrlrt._crds.built_in import is_built_in, is_required, merge_rules
from ctrlrt._crds.constraints import ConstraintsGenerator
from ctrlrt._crds.costs import place_checks
from ctrlrt._crds.keywords import IMPLIED, PRESERVE, REFUSAL, VALIDATIONS, Schema
from ctrlrt._crds.structural import Structural
from ctrlrt._objects.layout import note_edits
from ctrlrt._objects.meta import Condition
from ctrlrt._objects.model import Model
from ctrlrt._objects.ready_status import ReadyStatus
from ctrlrt._objects.resource import Resource, Unstructured
from ctrlrt.errors import WiringError

# The server owns these, and takes nothing more about them.
_ROOT_FIELDS = {"apiVersion": {"type": "string"}, "kind": {"type": "string"}, "metadata": {"type": "object"}}


def schema_of(model: type[Resource], *, partial: bool, rules: Sequence[Schema] = ()) -> Schema:
    """The structural schema of `model`. Raises `WiringError` with the path of a field that cannot have one."""
    try:
        model.model_rebuild()
    except NameError as error:
        raise WiringError(f"{model.__name__} cannot go in a CRD: {error.name} is not defined") from None
    root = _Generator(partial=partial).generate(model.__pydantic_core_schema__)
    definitions = root.pop("$defs", {})
    if "$ref" in root:
        root = definitions[root["$ref"].rpartition("/")[2]]
    if REFUSAL in root:
        raise WiringError(f"{model.__name__} cannot go in a CRD: {root[REFUSAL]}")
    own = {name: child for name, child in root["properties"].items() if name not in _ROOT_FIELDS}
    schema = Structural(definitions, partial=partial).rewrite(root | {"properties": own}, model.__name__)
    schema["properties"] = {name: dict(child) for name, child in _ROOT_FIELDS.items()} | schema.get("properties", {})
    if has_ready_status(model):
        _default_status(schema["properties"]["status"])
    elif "status" in own and own["status"].get("default") == {}:
        # A new object has no status until its controller writes one.
        schema["properties"]["status"].pop("default", None)
    if rules:
        schema[VALIDATIONS] = list(rules)
    _allow_empty_bytes(schema)
    place_checks(schema, model.__name__)
    return schema


def has_ready_status(model: type[Resource]) -> bool:
    field = model.model_fields.get("status")
    annotation: Any = None if field is None else field.annotation
    return any(isinstance(each, type) and issubclass(each, ReadyStatus) for each in (annotation, *get_args(annotation)))


def _default_status(status: Schema) -> None:
    """kstatus takes an object without a status for ready, and the server fills in no default below an absent field."""
    below = {name: child["default"] for name, child in status.get("properties", {}).items() if "default" in child}
    if below and below.keys() >= set(status.get("required", ())):
        status.setdefault("default", below)


def _allow_empty_bytes(schema: Schema, rules: str = "", name: str = "") -> None:
    """Drop the format `byte`, which refuses an empty value, unless a CEL rule needs it to see the value as bytes."""
    own = "".join(rule["rule"] + rule.get("messageExpression", "") for rule in schema.get(VALIDATIONS, ()))
    if schema.get("format") == "byte" and not own and name not in rules:
        del schema["format"]
    for field, child in schema.get("properties", {}).items():
        _allow_empty_bytes(child, rules + own, field)
    if member := schema.get("items") or schema.get("additionalProperties"):
        _allow_empty_bytes(member, rules + own, "self" if own else name)


class _Generator(ConstraintsGenerator):
    """Pydantic's JSON Schema, with defaults in their wire form and fields' docstrings."""

    def __init__(self, *, partial: bool) -> None:
        super().__init__()
        self._partial = partial
        self._docstrings: dict[str, Mapping[tuple[str, str], str]] = {}

    def model_schema(self, schema: core_schema.ModelSchema) -> Schema:
        model: type[BaseModel] = schema["cls"]
        if issubclass(model, Unstructured):
            return {"type": "object", "x-kubernetes-embedded-resource": True, PRESERVE: True}
        if model is Resource:
            return {REFUSAL: "only its metadata would be written; use Unstructured, or the kind's own model"}
        if model is Model:
            return {"type": "object", PRESERVE: True}
        if computed := next(iter(model.model_computed_fields), None):
            return {REFUSAL: f"the server would drop its computed field {computed}; use a plain property"}
        result = super().model_schema(schema)
        # A Model keeps unknown fields only to survive a newer CRD. Any other model that does so means to hold them.
        if not issubclass(model, Model) and model.model_config.get("extra") == "allow":
            result[PRESERVE] = True
        for name, field in model.model_fields.items():
            if (field.validation_alias or name) != (field.serialization_alias or name):
                return {REFUSAL: f"its field {name} is read and written under different names; name it with Wire"}
            wire = field.serialization_alias or name
            child = result.get("properties", {}).get(wire)
            if child is None:
                if "properties" in result and not (field.exclude or model.__pydantic_root_model__):
                    return {REFUSAL: f"the server would drop its field {name}, which has no JSON Schema"}
                continue
            owner = _owner(model, name)
            try:
                default = self._default(model, name, field)
            except PydanticSerializationError:
                child[REFUSAL] = "its default is not a value of its type"
                continue
            if default is not None:
                child["default"] = default
            elif field.default is None or (is_built_in(owner) and field.default in ("", 0)):
                child[IMPLIED] = field.default
            if "description" not in child and (text := self._docstring(owner, name)):
                child["description"] = text
            child |= merge_rules(owner, wire)
            if is_required(owner, wire):
                result.setdefault("required", []).append(wire)
        return result | merge_rules(model)

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> Schema:
        return self.generate_inner(schema["schema"])

    def list_schema(self, schema: core_schema.ListSchema) -> Schema:
        result = super().list_schema(schema)
        items: Any = schema.get("items_schema", {})
        reference = items.get("schema_ref") or items.get("ref") or ""
        if reference.startswith(f"{Condition.__module__}.{Condition.__name__}:"):
            result |= {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]}
        return result

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Schema:
        return {REFUSAL: "its type has no JSON Schema; give it one with pydantic's WithJsonSchema"}

    def _default(self, model: type[BaseModel], name: str, field: FieldInfo) -> Any:
        """What the server must fill in, since an untouched default is never sent. None if there is nothing."""
        if field.is_required() or field.default_factory_takes_validated_data:
            return None
        value = field.get_default(call_default_factory=True)
        # Any other factory, such as a clock, may give something else each time.
        if field.default_factory is not None and not isinstance(value, list | dict | set | BaseModel):
            return None
        if isinstance(value, BaseModel):
            note_edits(value)
            if not value.model_fields_set:
                return {}
        elif value is None or (isinstance(value, list | dict | set | tuple) and not value):
            return None
        # Go leaves zero values out, and the owners of these schemas expect that.
        if not value and (self._partial or is_built_in(_owner(model, name))):
            return None
        # The format `byte` has no empty value.
        if value == b"":
            return None
        holder = model.model_construct(_fields_set={name})
        holder.__dict__[name] = sorted(value) if isinstance(value, set | frozenset) else value
        wire = holder.model_dump(mode="json", by_alias=True, exclude_unset=True, include={name}, warnings=False)
        default = next(iter(wire.values()), None)
        return default if _reads(model, name, field, default) else None

    def _docstring(self, owner: type, name: str) -> str | None:
        if is_built_in(owner):
            return None
        if owner.__module__ not in self._docstrings:
            self._docstrings[owner.__module__] = _field_docstrings(owner.__module__)
        return self._docstrings[owner.__module__].get((owner.__name__, name))


def _reads(model: type[BaseModel], name: str, field: FieldInfo, wire: object) -> bool:
    """Whether the field's type can read a default back. If not, the rules made from that type would refuse it."""
    if is_built_in(_owner(model, name)):
        return True
    annotation: Any = field.rebuild_annotation()
    # The list lets the model's config apply even where the field is itself a model.
    adapter = TypeAdapter(list[annotation], config=model.model_config)
    try:
        adapter.validate_json(to_json([wire]))
    except Exception:  # Whatever a user's validator raises, as when an object is decoded.
        return False
    return True


def _owner(model: type, attribute: str) -> type:
    return next(base for base in model.__mro__ if attribute in inspect.get_annotations(base))


def _field_docstrings(module: str) -> dict[tuple[str, str], str]:
    """The string after each annotated attribute, by class and attribute. Python keeps these only in the source."""
    try:
        tree = ast.parse(inspect.getsource(sys.modules[module]))
    except (KeyError, OSError, TypeError):
        return {}
    found = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.ClassDef):
            for pair in itertools.pairwise(node.body):
                match pair:
                    case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                        found[node.name, name] = inspect.cleandoc(text)
    return found
