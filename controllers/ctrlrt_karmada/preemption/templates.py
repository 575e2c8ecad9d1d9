"""Finds templates: by key, by the selectors that may match them, and by the policy that claims them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from ctrlrt import APIResource, ConfigError, Event, GroupVersionKind, Manager, PartialObjectMetadata, WiringError
from ctrlrt_karmada.preemption.marks import Marks, Policy, PolicyName
from ctrlrt_karmada.preemption.matching import GroupKind, selector_term, selectors_of, template_terms
from ctrlrt_karmada.preemption.skipping import is_skipped_object

_Term = str | PolicyName


@dataclass(frozen=True, slots=True)
class TemplateKey:
    kind: GroupKind
    namespace: str
    name: str

    def __str__(self) -> str:
        return "/".join(filter(None, (*self.kind, self.namespace, self.name)))


class Templates:
    """An index of the templates of all kinds. It leaves out the objects that no policy may claim.

    The index is fed by events and spans all kinds. Asking the cache's indexes, kind by kind, would let one kind that
    cannot be read hold up every policy.
    """

    def __init__(self, manager: Manager, skipped_namespaces: Iterable[str]) -> None:
        self._live, self._namespaces = manager.api_reader, _fixed_namespaces(manager)
        self._skipped = [re.compile(pattern) for pattern in skipped_namespaces]
        self._keys: dict[_Term, set[TemplateKey]] = {}
        self._terms: dict[TemplateKey, tuple[_Term, ...]] = {}

    def observe(self, event: Event[PartialObjectMetadata]) -> list[TemplateKey]:
        """The handler of every kind of template. Gives the template, if the change can bear on its claim."""
        gvk, new, old = event.gvk, event.metadata, event.old_metadata
        unchanged = old and (old.labels, old.annotations) == (new.labels, new.annotations)
        if unchanged or self._is_skipped(gvk, new.namespace, new.name):
            return []
        key = TemplateKey(GroupKind(gvk.group, gvk.kind), new.namespace, new.name)
        self._drop(key)
        if event.type == "delete":
            return []
        terms: set[_Term] = {*template_terms(gvk, new), *Marks.of(new).claimants()}
        self._terms[key] = tuple(terms)
        for term in terms:
            self._keys.setdefault(term, set()).add(key)
        return [key]

    def forget(self, kind: GroupKind) -> None:
        for key in [key for key in self._terms if key.kind == kind]:
            self._drop(key)

    def selected_by(self, policy: Policy) -> set[TemplateKey]:
        """The templates that the policy matches, and possibly others."""
        return {key for each in selectors_of(policy) for key in self._keys.get(selector_term(*each), ())}

    def claimed_by(self, policy: PolicyName) -> set[TemplateKey]:
        return set(self._keys.get(policy, ()))

    async def read_live(self, resource: APIResource, labels: str | dict[str, str]) -> list[PartialObjectMetadata]:
        """Ask the server for the templates with these labels, in the namespaces that the manager is limited to.

        Raises `NoKindMatch` if the version is no longer served, since the objects may still exist.
        """
        found = []
        for namespace in (resource.namespaced and self._namespaces) or [""]:
            found += await self._live.list(resource.gvk, namespace=namespace, labels=labels, metadata_only=True)
        return [obj for obj in found if not self._is_skipped(resource.gvk, obj.metadata.namespace, obj.metadata.name)]

    def _drop(self, key: TemplateKey) -> None:
        for term in self._terms.pop(key, ()):
            self._keys[term].remove(key)
            if not self._keys[term]:
                del self._keys[term]

    def _is_skipped(self, gvk: GroupVersionKind, namespace: str, name: str) -> bool:
        return is_skipped_object(gvk, namespace, name, self._skipped)


def _fixed_namespaces(manager: Manager) -> tuple[str, ...]:
    try:
        return manager.namespaces
    except WiringError:
        raise ConfigError(
            "policy-preemption cannot run with --namespace-selector: a deleted ClusterPropagationPolicy would be let "
            "go while a namespace that has left still holds its claims. Use --namespace, or run it on its own"
        ) from None
