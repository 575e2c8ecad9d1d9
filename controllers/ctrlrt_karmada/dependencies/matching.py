"""Which objects a dependency stands for, and the index terms that lead from an object to the parents that need it."""

from collections.abc import Mapping
from typing import NamedTuple

from ctrlrt import Selector
from ctrlrt.api.meta.v1 import LabelSelector
from ctrlrt_karmada.dependencies.names import DEPENDENCIES_ANNOTATION
from ctrlrt_karmada.interpreter import Dependencies, Dependency, InterpreterError


class Candidate(NamedTuple):
    """What a dependency can see of an object."""

    api_version: str
    kind: str
    namespace: str
    name: str
    labels: Mapping[str, str]


def recorded_dependencies(annotations: Mapping[str, str]) -> list[Dependency]:
    """The dependencies in a parent's annotation, or none if it cannot be read."""
    try:
        return Dependencies.parse(annotations.get(DEPENDENCIES_ANNOTATION, "null"))
    except InterpreterError:
        return []


def selector_of(dependency: Dependency) -> Selector:
    return Selector(LabelSelector.from_dict(dependency.label_selector or {}))


def in_scope(dependency: Dependency, obj: Candidate) -> bool:
    return (dependency.api_version, dependency.kind, dependency.namespace) == (obj.api_version, obj.kind, obj.namespace)


def matches(dependency: Dependency, obj: Candidate) -> bool:
    if not in_scope(dependency, obj):
        return False
    return dependency.name == obj.name if dependency.name else selector_of(dependency).matches(obj.labels)


def dependency_term(dependency: Dependency) -> str:
    """If the dependency matches an object, this is one of its `object_terms`."""
    labels = (dependency.label_selector or {}).get("matchLabels", {})
    trait = dependency.name or min((f"{key}={value}" for key, value in labels.items()), default="")
    return f"{dependency.api_version} {dependency.kind} {dependency.namespace}/{trait}"


def object_terms(obj: Candidate) -> list[str]:
    traits = ["", obj.name, *(f"{key}={value}" for key, value in obj.labels.items())]
    return [f"{obj.api_version} {obj.kind} {obj.namespace}/{trait}" for trait in traits]
