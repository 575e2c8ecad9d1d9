"""What a CRD can say that types and `Field` cannot. Markers change only the CRD; the server enforces them."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal, TypeVar

from pydantic import GetJsonSchemaHandler
from pydantic_core import CoreSchema

from ctrlrt._objects.model import wire_name
from ctrlrt._objects.resource import Resource
from ctrlrt.errors import WiringError

K = TypeVar("K", bound=type[Resource])


@dataclass(frozen=True)
class CelRule:
    """A validation rule over wire names: `Annotated[str, CelRule("self == oldSelf", message="is immutable")]`."""

    rule: str
    _: KW_ONLY
    message: str | None = None
    message_expression: str | None = None
    reason: Literal["FieldValueInvalid", "FieldValueForbidden", "FieldValueRequired", "FieldValueDuplicate"] | None = (
        None
    )
    field_path: str | None = None
    optional_old_self: bool | None = None

    def __get_pydantic_json_schema__(self, schema: CoreSchema, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        inner = handler(schema)
        return {**inner, "x-kubernetes-validations": [*inner.get("x-kubernetes-validations", ()), wire_form(self)]}


class ListType:
    """How server-side apply merges a list: `Annotated[list[Port], ListType("map", "port", "protocol")]`.

    The keys are wire names. Raises `WiringError` if "map" has no keys, or another type has some.
    """

    def __init__(self, type: Literal["atomic", "set", "map"], /, *keys: str) -> None:
        if type not in ("atomic", "set", "map") or (type == "map") != bool(keys):
            raise WiringError('write ListType("atomic"), ListType("set") or ListType("map", "key", ...)')
        self._type, self._keys = type, keys

    def __repr__(self) -> str:
        return f"ListType({', '.join(map(repr, (self._type, *self._keys)))})"

    def __get_pydantic_json_schema__(self, schema: CoreSchema, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        return {**handler(schema), "x-kubernetes-list-type": self._type, "x-kubernetes-list-map-keys": list(self._keys)}


@dataclass(frozen=True)
class PrinterColumn:
    """A column of `kubectl get`. One with a `priority` above 0 is shown only by `-o wide`."""

    name: str
    json_path: str
    _: KW_ONLY
    type: Literal["string", "integer", "number", "boolean", "date"] = "string"
    description: str | None = None
    priority: int | None = None


@dataclass(frozen=True, kw_only=True)
class ScaleSubresource:
    """Where `kubectl scale` and autoscalers find the replicas."""

    spec_replicas_path: str = ".spec.replicas"
    status_replicas_path: str = ".status.replicas"
    label_selector_path: str | None = None


@dataclass(frozen=True, kw_only=True)
class KindOptions:
    """The arguments of `crd`."""

    short_names: Sequence[str] = ()
    categories: Sequence[str] = ()
    columns: Sequence[PrinterColumn] = ()
    selectable_fields: Sequence[str] = ()
    rules: Sequence[CelRule] = ()
    scale: ScaleSubresource | None = None
    status_subresource: bool | None = None
    deprecation_warning: str | None = None
    served: bool = True
    partial: bool = False


def crd(
    *,
    short_names: Sequence[str] = (),
    categories: Sequence[str] = (),
    columns: Sequence[PrinterColumn] = (),
    selectable_fields: Sequence[str] = (),
    rules: Sequence[CelRule] = (),
    scale: ScaleSubresource | None = None,
    status_subresource: bool | None = None,
    deprecation_warning: str | None = None,
    served: bool = True,
    partial: bool = False,
) -> Callable[[K], K]:
    """A class decorator that adds to the CRD of a `Resource`.

    `rules` see the whole object. The status subresource is on by default if the model has a `status`. A `partial` model
    knows only some of its kind's fields, so the server is told to keep the others, at every level. Raises `WiringError`
    if the class is not a `Resource`, or if a list of names is given as one string.

    Without `columns`, a kind whose status is a `ReadyStatus` gets the columns Ready, Status and Age. A version that is
    being retired has `served=False`: it stays in the CRD, so that objects stored in it can still be read.
    """
    if any(isinstance(names, str) for names in (short_names, categories, selectable_fields)):
        raise WiringError("short_names, categories and selectable_fields each take a list, not a string")
    options = KindOptions(
        short_names=short_names,
        categories=categories,
        columns=columns,
        selectable_fields=selectable_fields,
        rules=rules,
        scale=scale,
        status_subresource=status_subresource,
        deprecation_warning=deprecation_warning,
        served=served,
        partial=partial,
    )

    def decorate(model: K) -> K:
        if not issubclass(model, Resource):
            raise WiringError(f"@crd needs a subclass of Resource, which {model.__name__} is not")
        type.__setattr__(model, "__crd__", options)
        return model

    return decorate


def options_of(model: type[Resource]) -> KindOptions:
    """The `@crd` options of the nearest decorated class.

    Short names are not inherited from another kind, as they would clash, nor are a deprecation and `served` from
    another version.
    """
    for base in model.__mro__:
        options: KindOptions | None = vars(base).get("__crd__")
        if options is not None:
            names = getattr(base, "__names__", None)
            if names and names.gvk != model.gvk:
                options = replace(options, deprecation_warning=None, served=True)
            return options if names and names.gvk.kind == model.gvk.kind else replace(options, short_names=())
    return KindOptions()


def wire_form(marker: CelRule | PrinterColumn | ScaleSubresource) -> dict[str, Any]:
    return {wire_name(name): value for name, value in vars(marker).items() if value is not None}
