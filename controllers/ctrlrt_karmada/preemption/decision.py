"""Which policy gets a template. The answer depends on nothing but the template and the policies as they are now."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from ctrlrt import PartialObjectMetadata
from ctrlrt_karmada.preemption.marks import Claim, Marks, Policy, PolicyName, id_of
from ctrlrt_karmada.preemption.matching import names_exactly, specificity

CLAIMED_BY_LABEL = "resourcetemplate.karmada.io/claimed-by"


@dataclass(frozen=True)
class Rules:
    """`preemption` moves claims to challengers; `claiming` makes, repairs and releases them."""

    preemption: bool = True
    claiming: bool = True


class Preemption(NamedTuple):
    winner: PolicyName
    loser: PolicyName

    def succeeded(self) -> str:
        return _sentence(f"{self.winner} preempted {self.loser} successfully")

    def failed(self, error: Exception) -> str:
        return _sentence(f"{self.winner} failed to preempt {self.loser}: {error}")


class Decision(NamedTuple):
    """What the template's labels and annotations should be, and whether getting there is a preemption."""

    marks: Marks
    preemption: Preemption | None = None


def decide(
    template: PartialObjectMetadata, policies: Iterable[Policy], rules: Rules, waiting: Collection[PolicyName] = ()
) -> Decision:
    """`policies` must include those that match or that the marks name. The `waiting` ones lack an override policy."""
    marks = Marks.of(template.metadata)
    claims = marks.claims()
    existing = {PolicyName.of(policy): policy for policy in policies}
    matching = {name: policy for name, policy in existing.items() if specificity(policy, template)}
    held = next((claim for claim in claims if claim.policy in matching), None)
    challenger = _top_challenger(template, matching.values()) if rules.preemption else None

    if held and challenger and _rank(challenger) < _rank(matching[held.policy]):
        return Decision(marks.claimed_by(challenger), Preemption(PolicyName.of(challenger), held.policy))
    if not rules.claiming:
        abandoned = bool(claims) and not any(claim.policy in existing for claim in claims)
        return Decision(marks.claimed_by(challenger) if challenger and abandoned else marks)
    if held:
        return Decision(_repaired(marks, held, existing))
    winner = _best(template, matching.values())
    if winner is None or PolicyName.of(winner) in waiting:
        return Decision(marks.released())
    return Decision(marks.claimed_by(winner))


def _rank(policy: Policy) -> tuple[bool, int]:
    """Lower is better: namespaced before cluster-wide, then by priority."""
    return not policy.metadata.namespace, -policy.spec.priority


def _top_challenger(template: PartialObjectMetadata, matching: Iterable[Policy]) -> Policy | None:
    if template.metadata.deletion_timestamp or template.metadata.labels.get(CLAIMED_BY_LABEL):
        return None
    challengers = (p for p in matching if p.spec.preemption == "Always" and names_exactly(p, template))
    return min(challengers, key=lambda policy: (_rank(policy), policy.metadata.name), default=None)


def _best(template: PartialObjectMetadata, matching: Iterable[Policy]) -> Policy | None:
    if template.metadata.labels.get(CLAIMED_BY_LABEL):
        return None
    return min(matching, key=lambda p: (_rank(p), -specificity(p, template), p.metadata.name), default=None)


def _repaired(marks: Marks, held: Claim, existing: dict[PolicyName, Policy]) -> Marks:
    holder = existing[held.policy]
    if held.id is not None and (held.id != id_of(holder) or marks.any_of_other_kind(held.policy)):
        return marks.claimed_by(holder)
    for claim in marks.claims():
        # It lost to the holder, but would still keep its policy's finalizer on for ever.
        if claim.policy in existing and existing[claim.policy].metadata.deletion_timestamp:
            marks = marks.without(claim)
    return marks


def _sentence(text: str) -> str:
    return text[0].upper() + text[1:]
