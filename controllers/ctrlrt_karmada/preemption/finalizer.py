"""Lets a deleted policy go once none of its claims is left."""

from ctrlrt import Event, Manager, NoKindMatch, Request, Result
from ctrlrt.workqueue import ExponentialBackoff
from ctrlrt_karmada.preemption.kinds import TemplateKinds
from ctrlrt_karmada.preemption.marks import Marks, Policy, PolicyName, claim_selectors
from ctrlrt_karmada.preemption.matching import GroupKind, named_kinds
from ctrlrt_karmada.preemption.skipping import is_template_kind
from ctrlrt_karmada.preemption.sweep import Sweep
from ctrlrt_karmada.preemption.templates import Templates

_NAMESPACED = "karmada.io/propagation-policy-controller"
_CLUSTER = "karmada.io/cluster-propagation-policy-controller"


def _finalizer(namespace: str) -> str:
    return _NAMESPACED if namespace else _CLUSTER


def is_held_up(event: Event[Policy]) -> bool:
    metadata = event.metadata
    return bool(metadata.deletion_timestamp) and _finalizer(metadata.namespace) in metadata.finalizers


class PolicyFinalizer:
    """Waits for a policy's claims to go. Each is released by the replica that holds its template's shard."""

    def __init__(self, manager: Manager, kinds: TemplateKinds, templates: Templates, sweep: Sweep) -> None:
        self._client, self._kinds, self._templates, self._sweep = manager.client, kinds, templates, sweep
        self._pauses = ExponentialBackoff(0.1, 2.0)

    async def reconcile(self, request: Request) -> Result | None:
        name, finalizer = PolicyName(request.namespace, request.name), _finalizer(request.namespace)
        policy: Policy | None = await self._client.find(name.model, request)
        if policy and policy.metadata.deletion_timestamp and finalizer in policy.metadata.finalizers:
            if await self._may_have_claims(policy):
                return Result(requeue_after=self._pauses.when(request))
            await self._client.remove_finalizer(policy, finalizer)
        self._pauses.forget(request)
        return None

    async def _may_have_claims(self, policy: Policy) -> bool:
        name = PolicyName.of(policy)
        if not self._sweep.done or self._kinds.loading() or self._templates.claimed_by(name):
            return True
        # The cache may lag behind another replica's claim, or be unable to load one of the policy's own kinds.
        for kind in named_kinds(policy):
            try:
                if await self._has_live_claims(policy, kind):
                    return True
            except NoKindMatch:
                # A CRD keeps its objects, and so their claims, while their version is not served.
                if await self._client.discovery.is_installed(*kind):
                    raise
        return False

    async def _has_live_claims(self, policy: Policy, kind: GroupKind) -> bool:
        resource = await self._client.discovery.preferred(*kind)
        if is_template_kind(resource):
            for labels in claim_selectors(policy):
                found = await self._templates.read_live(resource, labels)
                if any(PolicyName.of(policy) in Marks.of(each.metadata).claimants() for each in found):
                    return True
        return False
