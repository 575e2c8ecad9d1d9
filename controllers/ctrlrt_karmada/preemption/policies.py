"""Finds the policies that have a say about a template."""

from collections.abc import Iterable

import structlog

from ctrlrt import DecodeError, Manager, PartialObjectMetadata
from ctrlrt_karmada.api.policy import (
    CLUSTER_OVERRIDE_POLICY,
    OVERRIDE_POLICY,
    ClusterPropagationPolicy,
    PropagationPolicy,
)
from ctrlrt_karmada.preemption.marks import Marks, Policy, PolicyName
from ctrlrt_karmada.preemption.matching import GroupKind, named_kinds, selector_term, selectors_of, template_terms

_INDEX = "policy-preemption/policy"

log = structlog.get_logger()


class Policies:
    def __init__(self, manager: Manager) -> None:
        self._client = manager.client
        manager.cache.add_index(PropagationPolicy, _INDEX, _terms)
        manager.cache.add_index(ClusterPropagationPolicy, _INDEX, _terms)

    async def about(self, template: PartialObjectMetadata) -> dict[PolicyName, Policy]:
        """At least the cached policies that match it, and those in reach that its marks name."""
        terms = template_terms(template.gvk, template.metadata)
        found = {PolicyName.of(each): each for term in terms for each in await self._having(term)}
        for name in Marks.of(template.metadata).claimants() - found.keys():
            if name.reaches(template) and (
                policy := await self._client.find(name.model, name.name, namespace=name.namespace)
            ):
                found[name] = policy
        return found

    async def any_names(self, kind: GroupKind) -> bool:
        return bool(await self._having(_kind_term(kind)))

    async def kinds_named(self) -> set[GroupKind]:
        policies: list[Policy] = [
            *await self._client.list(PropagationPolicy, on_invalid=_pass_over),
            *await self._client.list(ClusterPropagationPolicy, on_invalid=_pass_over),
        ]
        return {kind for policy in policies for kind in named_kinds(policy)}

    async def depending_on(self, namespace: str, override: str) -> list[Policy]:
        return await self._having(_override_term(namespace, override))

    async def lacks_override(self, policy: Policy) -> bool:
        namespace = policy.metadata.namespace
        gvk = OVERRIDE_POLICY if namespace else CLUSTER_OVERRIDE_POLICY
        for name in policy.spec.dependent_overrides:
            if not await self._client.find(gvk, name, namespace=namespace, metadata_only=True):
                return True
        return False

    async def _having(self, term: str) -> list[Policy]:
        return [
            *await self._client.list(PropagationPolicy, index=(_INDEX, term), on_invalid=_pass_over),
            *await self._client.list(ClusterPropagationPolicy, index=(_INDEX, term), on_invalid=_pass_over),
        ]


def _terms(policy: Policy) -> Iterable[str]:
    yield from (selector_term(namespace, selector) for namespace, selector in selectors_of(policy))
    yield from map(_kind_term, named_kinds(policy))
    yield from (_override_term(policy.metadata.namespace, name) for name in policy.spec.dependent_overrides)


def _kind_term(kind: GroupKind) -> str:
    return f"kind:{kind.kind}.{kind.group}"


def _override_term(namespace: str, name: str) -> str:
    return f"override:{namespace}/{name}"


def _pass_over(error: DecodeError) -> None:
    """An unreadable policy makes no new claim. It keeps its old ones, as those templates' reconciles fail."""
    log.debug("Passing over an unreadable policy", error=str(error))
