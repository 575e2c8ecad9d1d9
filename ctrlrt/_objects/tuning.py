"""Changes to the core schema that pydantic builds for a model, so that it reads and writes what Kubernetes does."""

import base64
import contextlib
from functools import partial
from typing import Any

from pydantic import BaseModel, EncodedBytes, GetCoreSchemaHandler
from pydantic_core import PydanticSerializationUnexpectedValue, core_schema

from ctrlrt._objects.canonical import canonical
from ctrlrt._objects.layout import empty_factory

Node = dict[str, Any]

# Pydantic offers a finished schema again for each model that contains it, so tuned nodes are marked.
_TUNED = "ctrlrt_tuned"
_CHILDREN = (
    *("schema", "items_schema", "keys_schema", "values_schema", "steps", "arguments_schema"),
    *("json_schema", "python_schema", "lax_schema", "strict_schema"),
)


class Arguments(dict[str, Any]):
    """Values to validate without calling the model's own `__init__`."""


def tune(schema: Any, model: type[BaseModel], handler: GetCoreSchemaHandler) -> None:
    """Tune the schema of `model` in place. The models inside it are tuned by their own classes."""
    with contextlib.suppress(LookupError):  # A model that contains itself is tuned once it is whole.
        root: Any = handler.resolve_ref_schema(schema)
        if not _is_tuned(root):
            _Tuner(model, handler, root.get("ref", "")).visit(root)
            if model.__pydantic_custom_init__:
                _replace(root, core_schema.with_info_wrap_validator_function(partial(_call_init, model), _inner(root)))
            _mark(root)


class _Tuner:
    def __init__(self, model: type[BaseModel], handler: GetCoreSchemaHandler, ref: str) -> None:
        self._model, self._handler = model, handler
        self._followed = {ref}

    def visit(self, node: Any, *, beside_str: bool = False) -> None:
        if isinstance(node, list | tuple):
            for item in node:
                self.visit(item, beside_str=beside_str)
        if not isinstance(node, dict) or _is_tuned(node):
            return
        kind = node.get("type")
        if kind == "definition-ref":
            self._follow(node)
        elif kind == "bytes":
            _tune_bytes(node, takes_text=not (beside_str or node.get("strict")))
        elif kind == "function-after" and _is_encoded_bytes(node):
            # The type decodes its own text, so the model's config must not decode it first.
            node["schema"] = core_schema.no_info_before_validator_function(_utf8, node["schema"])
            _mark(node)
        elif kind == "model" and node["cls"] is not self._model:
            _write_canonically(node)
        else:
            if kind == "model":
                node["custom_init"] = False  # `_call_init` does it.
            elif kind == "default" and (factory := empty_factory(node.get("default"))):
                # Pydantic would deep-copy the default for each instance.
                del node["default"]
                node["default_factory"] = factory
            elif kind in ("set", "frozenset", "any") or (kind == "datetime" and node.get("tz_constraint") != "naive"):
                _write_canonically(node)
            self._visit_children(node)

    def _visit_children(self, node: Node) -> None:
        self.visit([node.get(key) for key in _CHILDREN])
        for key in ("fields", "choices"):
            children = node.get(key, [])
            children = list(children.values()) if isinstance(children, dict) else children
            self.visit(children, beside_str=any(isinstance(each, dict) and each["type"] == "str" for each in children))

    def _follow(self, reference: Any) -> None:
        try:
            target: Any = self._handler.resolve_ref_schema(reference)
        except LookupError:  # It is still being built, and contains this model.
            return
        if _is_tuned(target) or reference["schema_ref"] in self._followed:
            return
        if _has_own_validator(target):
            _write_canonically(reference)
        else:
            self._followed.add(reference["schema_ref"])
            self.visit(target)


def _has_own_validator(node: Node) -> bool:
    """Whether this is a plain pydantic model or dataclass, which is built from its own schema and not from ours."""
    while node["type"].startswith("function-") and "schema" in node:
        node = node["schema"]
    return hasattr(node.get("cls"), "__pydantic_validator__")


def _is_encoded_bytes(node: Node) -> bool:
    """Whether this is pydantic's `Base64Bytes` or one of its like."""
    return isinstance(getattr(node["function"]["function"], "__self__", None), EncodedBytes)


def _is_tuned(node: Node) -> bool:
    return _TUNED in node.get("metadata", ())


def _mark(node: Node) -> None:
    node["metadata"] = {**node.get("metadata", {}), _TUNED: True}


def _inner(node: Node) -> Any:
    return {key: value for key, value in node.items() if key != "ref"}


def _replace(node: Node, other: Any) -> None:
    """Make `node` into `other`. References to it stay valid."""
    reference = {"ref": node["ref"]} if "ref" in node else {}
    node.clear()
    node.update(other, **reference)


def _write_canonically(node: Node) -> None:
    serializer = core_schema.wrap_serializer_function_ser_schema(_canonical, when_used="json")
    node.setdefault("serialization", serializer)


def _canonical(value: Any, serialize: core_schema.SerializerFunctionWrapHandler) -> Any:
    return canonical(value, serialize(value))


def _tune_bytes(node: Node, *, takes_text: bool) -> None:
    """Only JSON holds base64: text from Python is stored as that text."""
    serializer = core_schema.plain_serializer_function_ser_schema(
        partial(_standard_base64, takes_text=takes_text), when_used="json"
    )
    node.setdefault("serialization", serializer)
    if takes_text:
        plain = _inner(node)
        from_python = core_schema.no_info_before_validator_function(_utf8, plain)
        _replace(node, core_schema.json_or_python_schema(plain, from_python))
    _mark(node)


def _utf8(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    with contextlib.suppress(UnicodeEncodeError):  # That error holds the text, so it must not be chained.
        return value.encode()
    raise ValueError("the text has a lone surrogate, so it has no UTF-8 form; give bytes")


def _standard_base64(value: Any, *, takes_text: bool) -> str:
    """Base64 in the alphabet that Go reads. Pydantic's is URL-safe."""
    if isinstance(value, str) and not takes_text:
        raise PydanticSerializationUnexpectedValue("this field takes bytes, not text")
    return base64.b64encode(_utf8(value)).decode()


def _call_init(
    model: type[BaseModel],
    value: Any,
    validate: core_schema.ValidatorFunctionWrapHandler,
    info: core_schema.ValidationInfo,
) -> Any:
    """Run a model's own `__init__` on data. Pydantic would hand it raw JSON, with base64 and unknown fields."""
    if isinstance(value, Arguments):
        return validate(dict(value))
    if not isinstance(value, dict):
        return validate(value)
    if info.mode == "python":
        return model(**value)
    # For a model that contains itself, pydantic comes through this function a second time.
    instance = validate(Arguments(value))
    instance.__init__(**given_fields(instance))
    return instance


def given_fields(instance: BaseModel) -> dict[str, Any]:
    """The known fields that were decoded or assigned, by attribute name."""
    return {name: value for name, value in instance.__dict__.items() if name in instance.__pydantic_fields_set__}
