"""Decides who holds one template, and writes the claim."""

from ctrlrt import (
    Conflict,
    Error,
    LeaseLost,
    Manager,
    NoKindMatch,
    NotFound,
    PartialObjectMetadata,
    Result,
    ServerError,
    TransportError,
    retry_on_conflict,
)
from ctrlrt_karmada.preemption.decision import Decision, Preemption, Rules, decide
from ctrlrt_karmada.preemption.kinds import TemplateKinds
from ctrlrt_karmada.preemption.marks import Marks, Policy, PolicyName
from ctrlrt_karmada.preemption.policies import Policies
from ctrlrt_karmada.preemption.templates import TemplateKey

_WHILE_CACHE_LAGS = 5.0


class Claimer:
    def __init__(self, manager: Manager, kinds: TemplateKinds, policies: Policies, rules: Rules) -> None:
        self._client, self._live = manager.client, manager.api_reader
        self._kinds, self._policies, self._rules = kinds, policies, rules
        self._events = manager.recorder("resource-detector")
        counter = manager.metrics.counter("policy_preemption_total", "Attempts to preempt, by result.", ["result"])
        self._successes = counter.labels("success")
        self._errors = counter.labels("error")
        # Preemptions whose write got no clear answer. If one turns out to have succeeded, its Event is still due.
        self._in_doubt: dict[TemplateKey, Preemption] = {}

    async def reconcile(self, key: TemplateKey) -> Result | None:
        return await retry_on_conflict(lambda: self._settle(key))

    async def _settle(self, key: TemplateKey) -> Result | None:
        template = await self._kinds.find(key)
        in_doubt = self._in_doubt.pop(key, None)
        if template is None:
            return None
        marks = Marks.of(template.metadata)
        if in_doubt and marks.claimants() == {in_doubt.winner}:
            self._report(template, in_doubt)

        policies = await self._policies.about(template)
        if (await self._decide(template, policies)).marks == marks:
            return None
        # The cache may lag, and a claim that was dropped by mistake would not come back.
        lagging = await self._refresh(policies, template)
        await self._write(key, template, await self._decide(template, policies))
        # No event follows if the policy changes back before the cache has seen the change.
        return Result(requeue_after=_WHILE_CACHE_LAGS) if lagging else None

    async def _decide(self, template: PartialObjectMetadata, policies: dict[PolicyName, Policy]) -> Decision:
        claiming = self._rules.claiming
        waiting = {
            name for name, policy in policies.items() if claiming and await self._policies.lacks_override(policy)
        }
        return decide(template, policies.values(), self._rules, waiting)

    async def _refresh(self, policies: dict[PolicyName, Policy], template: PartialObjectMetadata) -> bool:
        """Put the server's version of each claimant in place of the cache's. Tells whether any differed."""
        lagging = False
        for name in Marks.of(template.metadata).claimants():
            if name.reaches(template) or not self._rules.claiming:
                cached = policies.pop(name, None)
                if live := await self._live.find(name.model, name.name, namespace=name.namespace):
                    policies[name] = live
                lagging |= name.reaches(template) and _version(live) != _version(cached)
        return lagging

    async def _write(self, key: TemplateKey, template: PartialObjectMetadata, decision: Decision) -> None:
        if decision.marks == Marks.of(template.metadata):
            return
        template.metadata.labels, template.metadata.annotations = decision.marks
        try:
            await self._client.patch(template)
        except NotFound:
            return
        except (Conflict, LeaseLost, NoKindMatch):
            raise
        except Error as error:
            if preemption := decision.preemption:
                self._errors.inc()
                self._events.warning(template, "PreemptPolicyFailed", preemption.failed(error))
                if isinstance(error, TransportError | ServerError):
                    self._in_doubt[key] = preemption
            raise
        if decision.preemption:
            self._report(template, decision.preemption)

    def _report(self, template: PartialObjectMetadata, preemption: Preemption) -> None:
        self._successes.inc()
        self._events.normal(template, "PreemptPolicySucceed", preemption.succeeded())


def _version(policy: Policy | None) -> str:
    return policy.metadata.resource_version if policy else ""
