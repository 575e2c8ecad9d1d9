"""The kinds that the fake serves, and what it accepts as an object of each."""

import base64
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec
from pydantic import ValidationError

from ctrlrt._crds.built_in import built_in_model, package_of
from ctrlrt._crds.definition import crds_for
from ctrlrt._objects import Json
from ctrlrt._objects.gvk import GroupVersionKind
from ctrlrt._objects.meta import ObjectMeta
from ctrlrt._objects.model import Model
from ctrlrt._objects.resource import Resource, names_of
from ctrlrt._objects.selectors import Selector
from ctrlrt.errors import BadRequest, Invalid
from ctrlrt.testing._fake.merge_rules import rules_of
from ctrlrt.testing._fake.refusals import NotImitated, invalid, refusal
from ctrlrt.testing._fake.schemas import conform

_DNS_NAME = re.compile(r"(?=.{1,253}$)[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")
_FREE_NAMES = ("rbac.authorization.k8s.io", "certificates.k8s.io")
# The server answers these without storing them.
_NOT_STORED = ("Review", "TokenRequest", "Eviction", "Scale", "ComponentStatus")
_WITH_GENERATION = re.compile(
    r"Deployment|(Stateful|Daemon|Replica)Set|ReplicationController|(Cron)?Job|Pod(Template|DisruptionBudget)?"
    r"|Ingress(Class)?|NetworkPolicy|EndpointSlice|CustomResourceDefinition|FlowSchema"
    r"|Priority(Class|LevelConfiguration)|(Mutating|Validating)(WebhookConfiguration|AdmissionPolicy(Binding)?)"
)


@dataclass(frozen=True, eq=False)
class ServedKind:
    gvk: GroupVersionKind
    plural: str
    namespaced: bool
    has_status: bool
    model: type[Resource] | None = None
    """For a built-in kind. A custom one has `schema` and `selectable` instead."""
    schema: Json | None = None
    selectable: tuple[str, ...] = ()

    @property
    def has_generation(self) -> bool:
        return self.model is None or bool(_WITH_GENERATION.fullmatch(self.gvk.kind))

    @cached_property
    def merge_rules(self) -> Json:
        """The schema by which its fields merge."""
        if self.model is not None:
            return rules_of(self.model)
        schema = self.schema or {}
        return schema | {"properties": schema.get("properties", {}) | {"metadata": rules_of(ObjectMeta)}}

    def admit(self, document: Json) -> tuple[Json, list[str]]:
        """The document as it would be stored, and the paths of the unknown fields that it lost."""
        unknown: list[str] = []
        if self.model is None:
            document = conform(document, self.schema or {}, unknown)
        else:
            document = _without_empty(_decoded(self.model, document, unknown))
        if self.gvk == ("", "v1", "Secret"):
            for key, text in document.pop("stringData", {}).items():
                document.setdefault("data", {})[key] = base64.b64encode(text.encode()).decode()
            document.setdefault("type", "Opaque")
        metadata = {key: value for key, value in document["metadata"].items() if value not in (None, "", [], {})}
        self._check(metadata)
        return {**document, "metadata": metadata}, unknown

    def unknown_in(self, request: Json) -> list[str]:
        """The paths of the unknown fields in all of a request, even in the part that its endpoint does not save."""
        unknown: list[str] = []
        in_metadata: list[str] = []
        with suppress(BadRequest, Invalid):  # Bad values count only in what is saved, which `admit` checks.
            if self.model is None:
                _decoded(ObjectMeta, request.get("metadata", {}), in_metadata)
                conform(request, self.schema or {}, unknown)
            else:
                _decoded(self.model, request, unknown)
        return [*(f"metadata.{path}" for path in in_metadata), *unknown]

    def _check(self, metadata: Json) -> None:
        name = metadata.get("name", "")
        if not (name and (self.gvk.group in _FREE_NAMES or _DNS_NAME.fullmatch(name))):
            raise invalid("metadata.name", "must be a lowercase RFC 1123 subdomain")
        try:
            Selector(metadata.get("labels", {}))
        except ValueError as error:
            raise invalid("metadata.labels", str(error)) from None
        if sum(bool(owner.get("controller")) for owner in metadata.get("ownerReferences", ())) > 1:
            raise invalid("metadata.ownerReferences", "Only one reference can have Controller set to true")


class Kinds:
    """Every built-in kind, and the custom kinds of the given models."""

    def __init__(self, models: Iterable[type[Resource]]) -> None:
        custom = [model for model in models if built_in_model(model.gvk) is None]
        self._custom = [_custom(crd["spec"], each) for crd in crds_for(custom) for each in crd["spec"]["versions"]]
        self._in_use: dict[tuple[str, str], ServedKind] = {}

    def served(self, group: str, version: str) -> list[ServedKind]:
        custom = [kind for kind in self._custom if kind.gvk[:2] == (group, version)]
        return [*custom, *_built_in(group, version)]

    def use(self, group: str, version: str, plural: str) -> ServedKind:
        if (group, plural) not in self._in_use:
            self._in_use[group, plural] = next(kind for kind in self.served(group, version) if kind.plural == plural)
        kind = self._in_use[group, plural]
        if kind.gvk.version != version:
            raise NotImitated(f"conversion of a {kind.gvk.kind} between {kind.gvk.version} and {version}")
        if kind.model and (kind.gvk.kind.endswith(_NOT_STORED) or kind.gvk.kind == "Binding"):
            raise NotImitated(f"a {kind.gvk.kind}")
        return kind


def _custom(spec: Json, version: Json) -> ServedKind:
    return ServedKind(
        GroupVersionKind(spec["group"], version["name"], spec["names"]["kind"]),
        spec["names"]["plural"],
        namespaced=spec["scope"] == "Namespaced",
        has_status="status" in version.get("subresources", ()),
        schema=version["schema"]["openAPIV3Schema"],
        selectable=tuple(field["jsonPath"].lstrip(".") for field in version.get("selectableFields", ())),
    )


def _built_in(group: str, version: str) -> list[ServedKind]:
    models = (built_in_model(GroupVersionKind(group, version, name)) for name in dir(package_of(group, version)))
    return [
        ServedKind(*names_of(model), has_status="status" in model.model_fields, model=model)
        for model in models
        if model is not None
    ]


def _decoded(model: type[Model], document: Json, unknown: list[str]) -> Json:
    raw = msgspec.json.encode(_without_empty(document))
    try:
        model.model_validate_json(raw, by_name=False, extra="forbid")
    except ValidationError as error:
        for problem in error.errors():
            path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in problem["loc"])[1:]
            if problem["type"] != "extra_forbidden":
                raise refusal(BadRequest, f"{path}: {problem['msg']}") from None
            unknown.append(path)
    return model.model_validate_json(raw, by_name=False, extra="ignore").to_dict()


def _without_empty(value: Any) -> Any:
    """Go drops nulls, empty lists and empty maps. An empty struct, such as `emptyDir`, means something and stays."""
    if isinstance(value, list):
        return [_without_empty(item) for item in value]
    if not isinstance(value, dict):
        return value
    maps = ("data", "binaryData", "labels", "annotations")
    return {
        key: _without_empty(member)
        for key, member in value.items()
        if not (member is None or member == [] or (member == {} and key in maps))
    }
