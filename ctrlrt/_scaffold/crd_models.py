"""Typed models for other people's CRDs."""

import dataclasses
import itertools
import keyword
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal

import msgspec
from pydantic import TypeAdapter

from ctrlrt._objects.meta import Condition, LabelSelector
from ctrlrt._objects.quantity import Quantity
from ctrlrt._scaffold.crd_files import helm_error
from ctrlrt._scaffold.model_fields import QUANTITY, QUANTITY_OR_STRING, PythonType, Schema, attributes_of, words
from ctrlrt._scaffold.model_source import Attribute, ModelClass, Scalar, module_source
from ctrlrt.errors import Error

_HOMES = {
    "Annotated": "typing",
    "Any": "typing",
    "Model": "ctrlrt",
    "Quantity": "ctrlrt",
    "Resource": "ctrlrt",
    "Wire": "ctrlrt",
    "crd": "ctrlrt",
    "Condition": "ctrlrt.api.meta.v1",
    "LabelSelector": "ctrlrt.api.meta.v1",
}
# A schema with exactly these properties gets the library's model, so that the library's helpers take its values.
_SHARED = {
    model.__name__: {field.alias for field in model.model_fields.values()} for model in (Condition, LabelSelector)
}
# What controller-gen writes for a quantity, and what `crd_for` does.
_NUMBER = r"(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))"
_QUANTITY_PATTERNS = {
    rf"^{_NUMBER}(([KMGTPE]i)|[numkMGTPE]|([eE]{_NUMBER}))?$",
    TypeAdapter(Quantity).json_schema()["pattern"],
}

_Name = Annotated[str, msgspec.Meta(min_length=1)]


class _Schema(msgspec.Struct, rename="camel"):
    """The keywords that shape a model. A file may hold anything, so their types are checked first."""

    type: Literal["", "object", "array", "string", "integer", "number", "boolean"] | None = None
    description: str | None = None
    properties: "dict[str, _Schema] | None" = None
    additional_properties: "_Schema | bool | None" = None
    items: "_Schema | None" = None
    required: list[str] | None = None
    pattern: str | None = None
    enum: list[Any] | None = None


class _Validation(msgspec.Struct):
    root: _Schema = msgspec.field(name="openAPIV3Schema")


class _Version(msgspec.Struct):
    name: _Name
    schema: _Validation
    served: bool = True
    storage: bool = False
    subresources: dict[str, Any] | None = None


class _Names(msgspec.Struct):
    kind: _Name
    plural: _Name


class _Spec(msgspec.Struct):
    group: _Name
    names: _Names
    scope: Literal["Namespaced", "Cluster"]
    versions: Annotated[list[_Version], msgspec.Meta(min_length=1)]


class _Definition(msgspec.Struct):
    spec: _Spec


@dataclasses.dataclass(frozen=True, order=True)
class KindVersion:
    """One served version of a kind. The preferred one, which is the stored one if that is served, sorts first."""

    group: str
    kind: str
    secondary: bool
    version: str
    plural: str
    namespaced: bool
    status_subresource: bool
    schema: Schema = dataclasses.field(compare=False)


def served_versions(crd: Mapping[str, Any]) -> list[KindVersion]:
    """The versions that `crd` serves. Raises `Error`, with the field's path, if a server would not take it."""
    if crd.get("apiVersion") == "apiextensions.k8s.io/v1beta1":
        raise Error("it holds an apiextensions.k8s.io/v1beta1 CRD, which Kubernetes 1.22 removed; find its v1 version")
    try:
        spec = msgspec.convert(crd, _Definition).spec
    except msgspec.ValidationError as error:
        raise Error(f"it holds a CRD that is not valid: {error}") from None
    for name in (spec.group, spec.names.kind, spec.names.plural, *(version.name for version in spec.versions)):
        if "{{" in name:
            raise helm_error()
        if "/" in name:
            raise Error(f"it holds a CRD that is not valid: the name {name!r} has a slash")
    served = [pair for pair in zip(spec.versions, crd["spec"]["versions"], strict=True) if pair[0].served]
    served.sort(key=lambda pair: not pair[0].storage)
    return [
        KindVersion(
            group=spec.group,
            kind=spec.names.kind,
            secondary=index > 0,
            version=version.name,
            plural=spec.names.plural,
            namespaced=spec.scope == "Namespaced",
            status_subresource=(version.subresources or {}).get("status") is not None,
            schema=document["schema"]["openAPIV3Schema"],
        )
        for index, (version, document) in enumerate(served)
    ]


def models_source(versions: Iterable[KindVersion]) -> str:
    """The source of one module with a model for each version. Raises `Error` if there are none, or two clash."""
    unique: dict[tuple[str, str, str], KindVersion] = {}
    for version in sorted(versions):
        if unique.setdefault((version.group, version.kind, version.version), version).schema != version.schema:
            raise Error(f"{version.plural}.{version.group} {version.version} is given twice, with different schemas")
    if not unique:
        raise Error("found no CustomResourceDefinition with a served version")
    module, namesakes = _Module(), _namesakes(unique.values())
    # The kinds choose their names first.
    named = [(module.claim(_kind_name(version, version.kind in namesakes)), version) for version in unique.values()]
    for _, versions_of_crd in itertools.groupby(named, lambda pair: (pair[1].group, pair[1].kind)):
        module.add_crd(versions_of_crd)
    groups = ", ".join(sorted({version.group for version in unique.values()}))
    summary = f"Models of {groups}.\n\nGenerated by `ctrlrt models`."
    return module_source(summary, module.classes, _HOMES, (), module.claim_aliases().items())


def _namesakes(versions: Iterable[KindVersion]) -> set[str]:
    """The kinds that several groups have. None gets the plain name, which a program may know as another's."""
    counts = Counter(version.kind for version in versions if not version.secondary)
    return {kind for kind, count in counts.items() if count > 1}


class _Module:
    """Classes in dependency order. Equal schemas share a class, and the path to each use of it is a name for it."""

    def __init__(self) -> None:
        self.classes: list[ModelClass] = []
        self._taken = {*_HOMES, *keyword.kwlist}
        self._by_shape: dict[tuple[Attribute, ...], str] = {}
        self._shapes_of_crd: set[tuple[Attribute, ...]] = set()
        self._aliases: dict[str, str] = {}
        self._repeated_uses: list[tuple[str, str]] = []

    def claim(self, stem: str) -> str:
        candidates = itertools.chain([stem], (f"{stem}{number}" for number in itertools.count(2)))
        name = next(name for name in candidates if name not in self._taken)
        self._taken.add(name)
        return name

    def add_crd(self, named_versions: Iterable[tuple[str, KindVersion]]) -> None:
        self._shapes_of_crd.clear()
        for name, version in named_versions:
            self._add_kind(name, version)

    def claim_aliases(self) -> dict[str, str]:
        """The class for each further name. Repeated uses choose last, so that they take no name from a first use."""
        return self._aliases | {self.claim(stem): name for stem, name in self._repeated_uses}

    def _add_kind(self, name: str, version: KindVersion) -> None:
        keywords: dict[str, Scalar] = {"api_version": f"{version.group}/{version.version}"}
        if name != version.kind:
            keywords["kind"] = version.kind
        keywords["plural"] = version.plural
        if not version.namespaced:
            keywords["namespaced"] = False
        attributes = self._attributes(name, version.schema, resource=True)
        description = version.schema.get("description") or ""
        # The model leaves out the real CRD's rules, so a CRD that is made from it must not pass for that one.
        options: dict[str, Scalar] = {"partial": True}
        if version.status_subresource != any(attribute.wire == "status" for attribute in attributes):
            options["status_subresource"] = version.status_subresource
        self.classes.append(ModelClass(name, attributes, description, tuple(keywords.items()), tuple(options.items())))

    def _attributes(self, name: str, schema: Schema, *, resource: bool = False) -> tuple[Attribute, ...]:
        def resolve(child: Schema, wire: str) -> PythonType | None:
            return _quantity_type(child, wire) or self._resolve(name + _pascal(wire), child)

        return attributes_of(schema, resolve, resource=resource)

    def _resolve(self, stem: str, schema: Schema) -> PythonType | None:
        if not schema.get("properties"):
            return None
        if shared := _shared_type(schema):
            return shared
        attributes = self._attributes(stem, schema)
        if attributes in self._shapes_of_crd:
            self._repeated_uses.append((stem, self._by_shape[attributes]))
        elif attributes in self._by_shape:
            # Claimed now, as it would be without the other CRD, so that the names after it do not shift.
            self._aliases[self.claim(stem)] = self._by_shape[attributes]
        else:
            self._by_shape[attributes] = self.claim(stem)
            self.classes.append(ModelClass(self._by_shape[attributes], attributes))
        self._shapes_of_crd.add(attributes)
        return PythonType.of_model(self._by_shape[attributes])


def _quantity_type(schema: Schema, wire: str) -> PythonType | None:
    """`Quantity` if the server lets in nothing else. Where it may, other text must still be readable."""
    either, pattern = schema.get("x-kubernetes-int-or-string"), schema.get("pattern") or ""
    if not either and schema.get("type") != "string":
        return None
    if pattern in _QUANTITY_PATTERNS:
        return QUANTITY
    return QUANTITY_OR_STRING if either and ("KMGTP" in pattern or wire in ("limits", "requests")) else None


def _shared_type(schema: Schema) -> PythonType | None:
    """The library's own model, if it can hold every value that `schema` allows."""
    properties = schema["properties"]
    if _has_nullable(schema):
        return None
    if properties.keys() == _SHARED["Condition"] and _requires(schema, "type", "status"):
        typed = {"observedGeneration": "integer"}
        plain = all(child.get("type") == typed.get(name, "string") for name, child in properties.items())
        timed = properties["lastTransitionTime"].get("format") == "date-time"
        return PythonType("Condition") if plain and timed else None
    if properties.keys() == _SHARED["LabelSelector"]:
        requirement = properties["matchExpressions"].get("items") or {}
        return PythonType.of_model("LabelSelector") if _requires(requirement, "key", "operator") else None
    return None


def _has_nullable(schema: Schema) -> bool:
    children = [*(schema.get("properties") or {}).values(), schema.get("items"), schema.get("additionalProperties")]
    return any(isinstance(child, Mapping) and (child.get("nullable") or _has_nullable(child)) for child in children)


def _requires(schema: Schema, *names: str) -> bool:
    return set(names) <= set(schema.get("required") or ())


def _kind_name(version: KindVersion, with_group: bool) -> str:
    parts = (version.group if with_group else "", version.kind, version.version if version.secondary else "")
    name = "".join(map(_pascal, parts))
    return name if name[:1].isalpha() else f"Kind{name}"


def _pascal(name: str) -> str:
    return "".join(word[0].upper() + word[1:] for word in words(name))
