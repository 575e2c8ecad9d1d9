"""Which templates a policy's selectors match, and the index terms that find those policies without trying them all."""

from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

from ctrlrt import GroupVersionKind, Metadata, PartialObjectMetadata, Selector
from ctrlrt.api.meta.v1 import LabelSelector, ObjectMeta
from ctrlrt_karmada.api.policy import ResourceSelector
from ctrlrt_karmada.preemption.marks import Policy, own_labels


class Specificity(IntEnum):
    NO_MATCH = 0
    KIND = 1
    LABELS = 2
    NAME = 3


class GroupKind(NamedTuple):
    """A kind in whichever version discovery prefers."""

    group: str
    kind: str


def named_kinds(policy: Policy) -> set[GroupKind]:
    """The kinds in a policy's selectors, even if it is being deleted, since its claims are on those kinds."""
    return {GroupKind(each.api_version.rpartition("/")[0], each.kind) for each in policy.spec.resource_selectors}


def specificity(policy: Policy, template: PartialObjectMetadata) -> Specificity:
    """The specificity of the policy's best matching selector."""
    found = (_specificity(selector, template) for _, selector in _selectors_for(policy, template))
    return max(found, default=Specificity.NO_MATCH)


def names_exactly(policy: Policy, template: PartialObjectMetadata) -> bool:
    """Whether a selector gives both the template's name and its namespace, as preemption requires."""
    wanted = (template.metadata.namespace, template.metadata.name)
    return any((namespace, selector.name) == wanted for namespace, selector in _selectors_for(policy, template))


def selectors_of(policy: Policy) -> Iterator[tuple[str, ResourceSelector]]:
    """The selectors that can match, each with the namespace to which it is limited, if any."""
    if policy.metadata.deletion_timestamp:
        return
    own = policy.metadata.namespace
    for selector in policy.spec.resource_selectors:
        if not own or selector.namespace in ("", own):
            yield own or selector.namespace, selector


def _compile_labels(selector: LabelSelector) -> Selector | None:
    """The parsed selector, or None if it is malformed and so matches nothing."""
    try:
        return Selector(selector)
    except ValueError:
        return None


def selector_term(namespace: str, selector: ResourceSelector) -> str:
    """If the selector matches a template, this is one of its `template_terms`."""
    labels = selector.label_selector.match_labels.items() if selector.label_selector else ()
    trait = selector.name or min((f"{key}={value}" for key, value in labels), default="")
    return f"{selector.api_version} {selector.kind} {namespace}/{trait}"


def template_terms(gvk: GroupVersionKind, metadata: ObjectMeta | Metadata) -> list[str]:
    traits = ["", metadata.name, *(f"{key}={value}" for key, value in own_labels(metadata).items())]
    namespaces = {"", metadata.namespace}
    return [f"{gvk.api_version} {gvk.kind} {scope}/{trait}" for scope in namespaces for trait in traits]


def _selectors_for(policy: Policy, template: PartialObjectMetadata) -> Iterator[tuple[str, ResourceSelector]]:
    for namespace, selector in selectors_of(policy):
        same_kind = (selector.api_version, selector.kind) == (template.api_version, template.kind)
        if same_kind and namespace in ("", template.metadata.namespace):
            yield namespace, selector


def _specificity(selector: ResourceSelector, template: PartialObjectMetadata) -> Specificity:
    if selector.name:
        return Specificity.NAME if selector.name == template.metadata.name else Specificity.NO_MATCH
    if selector.label_selector is None:
        return Specificity.KIND
    labels = _compile_labels(selector.label_selector)
    fits = labels is not None and labels.matches(own_labels(template.metadata))
    return Specificity.LABELS if fits else Specificity.NO_MATCH
