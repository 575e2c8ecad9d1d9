"""The labels and annotations by which a template names the policy that claims it."""

from collections.abc import Iterable
from typing import NamedTuple, Self

from ctrlrt import Metadata, Resource
from ctrlrt.api.meta.v1 import ObjectMeta
from ctrlrt_karmada.api.policy import ClusterPropagationPolicy, PropagationPolicy

Policy = PropagationPolicy | ClusterPropagationPolicy

_MAX_LABEL_VALUE = 63


class _Keys(NamedTuple):
    """The keys of one kind of policy. `identity` keys are annotations now, and were labels in Karmada 1.7."""

    identity: tuple[str, ...]
    id: str
    uid: str

    @property
    def labels(self) -> tuple[str, ...]:
        return (*self.identity, self.id)


def _keys(prefix: str, *identity: str) -> _Keys:
    return _Keys(tuple(f"{prefix}/{part}" for part in identity), f"{prefix}/permanent-id", f"{prefix}/uid")


_NAMESPACED = _keys("propagationpolicy.karmada.io", "namespace", "name")
_CLUSTER = _keys("clusterpropagationpolicy.karmada.io", "name")
#: Every complete claim has one of these labels.
CLAIM_LABELS = (_NAMESPACED.id, _CLUSTER.id, _NAMESPACED.identity[-1], _CLUSTER.identity[-1])
_ALL_ANNOTATIONS = frozenset({*_NAMESPACED.identity, *_CLUSTER.identity})
_ALL_LABELS = frozenset({*_NAMESPACED.labels, *_CLUSTER.labels, _NAMESPACED.uid, _CLUSTER.uid})


class PolicyName(NamedTuple):
    """A PropagationPolicy or, without a namespace, a ClusterPropagationPolicy."""

    namespace: str
    name: str

    @classmethod
    def of(cls, policy: Policy) -> Self:
        return cls(policy.metadata.namespace, policy.metadata.name)

    @property
    def model(self) -> type[Policy]:
        return PropagationPolicy if self.namespace else ClusterPropagationPolicy

    def reaches(self, template: Resource) -> bool:
        """Whether the template is within its scope."""
        return self.namespace in ("", template.metadata.namespace)

    def __str__(self) -> str:
        """As Karmada's events name a policy."""
        if self.namespace:
            return f"propagation policy({self.namespace}/{self.name})"
        return f"cluster propagation policy({self.name})"


class Claim(NamedTuple):
    policy: PolicyName
    id: str | None
    """None for a claim in Karmada 1.7's format, which has no id."""


def _keys_of(policy: PolicyName) -> _Keys:
    return _NAMESPACED if policy.namespace else _CLUSTER


def _identity(policy: PolicyName) -> dict[str, str]:
    return dict(zip(_keys_of(policy).identity, filter(None, policy), strict=True))


def id_of(policy: Policy) -> str:
    """The id that Karmada's webhook gave the policy. Without the webhook, its UID."""
    return policy.metadata.labels.get(_keys_of(PolicyName.of(policy)).id) or policy.metadata.uid


def claim_selectors(policy: Policy) -> list[dict[str, str]]:
    """Label selectors for the claims that the policy, as it is now, has in the present or the 1.7 format."""
    name = PolicyName.of(policy)
    label_form = [_identity(name)] if len(name.name) <= _MAX_LABEL_VALUE else []
    return [{_keys_of(name).id: id_of(policy)}, *label_form]


class Marks(NamedTuple):
    """All of a template's labels and annotations. Methods return changed copies."""

    labels: dict[str, str]
    annotations: dict[str, str]

    @classmethod
    def of(cls, metadata: ObjectMeta | Metadata) -> Self:
        return cls(metadata.labels, metadata.annotations)

    def claims(self) -> list[Claim]:
        """The complete claims, strongest first."""
        present, label_form = [], []
        for keys in (_NAMESPACED, _CLUSTER):
            if (policy := _named_by(self.annotations, keys)) and (policy_id := self.labels.get(keys.id)):
                present.append(Claim(policy, policy_id))
            if policy := _named_by(self.labels, keys):
                label_form.append(Claim(policy, None))
        return present + label_form

    def claimants(self) -> set[PolicyName]:
        return {claim.policy for claim in self.claims()}

    def any(self) -> bool:
        """Whether there is a mark, even of an incomplete claim."""
        return self._any_of(_NAMESPACED) or self._any_of(_CLUSTER)

    def any_of_other_kind(self, policy: PolicyName) -> bool:
        return self._any_of(_CLUSTER if policy.namespace else _NAMESPACED)

    def released(self) -> "Marks":
        return self._without(_ALL_LABELS, _ALL_ANNOTATIONS) if self.any() else self

    def claimed_by(self, policy: Policy) -> "Marks":
        name = PolicyName.of(policy)
        keys, identity = _keys_of(name), _identity(name)
        labels, annotations = self._without(_ALL_LABELS, _ALL_ANNOTATIONS)
        if len(name.name) <= _MAX_LABEL_VALUE and any(claim.id is None for claim in self.claims()):
            labels |= identity
        return Marks(labels | {keys.id: id_of(policy)}, annotations | identity)

    def without(self, claim: Claim) -> "Marks":
        keys = _keys_of(claim.policy)
        return self._without(keys.identity, ()) if claim.id is None else self._without((keys.id,), keys.identity)

    def _any_of(self, keys: _Keys) -> bool:
        return not (self.labels.keys().isdisjoint(keys.labels) and self.annotations.keys().isdisjoint(keys.identity))

    def _without(self, labels: Iterable[str], annotations: Iterable[str]) -> "Marks":
        return Marks(_drop(self.labels, labels), _drop(self.annotations, annotations))


def own_labels(metadata: ObjectMeta | Metadata) -> dict[str, str]:
    """The labels that selectors see. If they saw marks too, a claim could undo itself and be made again for ever."""
    return _drop(metadata.labels, _ALL_LABELS)


def _named_by(marks: dict[str, str], keys: _Keys) -> PolicyName | None:
    parts = [marks.get(key, "") for key in keys.identity]
    if not all(parts):
        return None
    return PolicyName(*parts) if keys is _NAMESPACED else PolicyName("", *parts)


def _drop(marks: dict[str, str], keys: Iterable[str]) -> dict[str, str]:
    kept = dict(marks)
    for key in keys:
        kept.pop(key, None)
    return kept
