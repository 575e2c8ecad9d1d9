"""policy-preemption: decides which propagation policy holds the claim on each template."""

from ctrlrt import Controller, DynamicWatches, Event, GroupVersionKind, Manager, PartialObjectMetadata, Watch
from ctrlrt.sources import Function
from ctrlrt_karmada.api.policy import (
    CLUSTER_OVERRIDE_POLICY,
    OVERRIDE_POLICY,
    ClusterPropagationPolicy,
    PropagationPolicy,
)
from ctrlrt_karmada.preemption.finalizer import PolicyFinalizer, is_held_up
from ctrlrt_karmada.preemption.kinds import TemplateKinds
from ctrlrt_karmada.preemption.marks import Policy, PolicyName
from ctrlrt_karmada.preemption.matching import named_kinds
from ctrlrt_karmada.preemption.policies import Policies
from ctrlrt_karmada.preemption.reconciler import Claimer
from ctrlrt_karmada.preemption.settings import Settings
from ctrlrt_karmada.preemption.sweep import Sweep
from ctrlrt_karmada.preemption.templates import TemplateKey, Templates

__all__ = ["Settings", "setup"]

_WORKERS = 5
# Seconds to wait so that objects applied together all arrive, each by its own watch, before a lasting claim is made.
_GATHER = 0.05


def setup(manager: Manager, settings: Settings) -> None:
    """Add the policy-preemption controller, with its kinds and permissions, to the manager."""
    rules = settings.rules()
    manager.crds(PropagationPolicy, ClusterPropagationPolicy)
    # A template can be of any kind. This covers the policies' finalizers too.
    manager.permissions("*.*", verbs=["get", "list", "watch", "patch"])

    async def watch(gvk: GroupVersionKind) -> Watch:
        return await controller.watch(gvk, templates.observe, metadata_only=True, optional=True, delay=_GATHER)

    def affected_by_policy(event: Event[Policy]) -> set[TemplateKey]:
        policy, old = event.object, event.old
        for kind in named_kinds(policy):
            kinds.follow(kind)
        keys = templates.claimed_by(PolicyName.of(policy)) | templates.selected_by(policy)
        # A template that it no longer selects may have been waiting for its overrides.
        return keys | templates.selected_by(old) if old else keys

    async def affected_by_override(event: Event[PartialObjectMetadata]) -> set[TemplateKey]:
        waiting = await policies.depending_on(event.metadata.namespace, event.metadata.name)
        return {key for policy in waiting for key in templates.selected_by(policy)}

    policies = Policies(manager)
    templates = Templates(manager, settings.skipped_propagating_namespaces)
    kinds = TemplateKinds(manager, policies, templates, DynamicWatches(manager.cluster, watch, manager.clock))
    manager.add(kinds.run, needs_lease=False, plannable=True)
    claims = (
        manager.controller(None, name="policy-preemption", key=TemplateKey, workers=_WORKERS, plannable=True)
        .watches(PropagationPolicy, affected_by_policy, delay=_GATHER)
        .watches(ClusterPropagationPolicy, affected_by_policy, delay=_GATHER)
    )
    if rules.claiming:
        sweep = Sweep(manager, kinds, templates)
        if manager.planning:
            manager.on_start(sweep.run_once, plannable=True)
        else:
            claims.watches(Function(sweep.run))
        for override in (OVERRIDE_POLICY, CLUSTER_OVERRIDE_POLICY):
            claims.watches(override, affected_by_override, metadata_only=True, optional=True)
        (
            manager.controller(None, name="policy-finalizer", workers=_WORKERS, plannable=True)
            .watches(PropagationPolicy, predicates=[is_held_up])
            .watches(ClusterPropagationPolicy, predicates=[is_held_up])
            .complete(PolicyFinalizer(manager, kinds, templates, sweep).reconcile)
        )
    if manager.planning:
        # A plan ends when the keys are quiet, so it must know them all first, however slow the server is.
        manager.on_start(kinds.load, plannable=True)
    controller: Controller[TemplateKey] = claims.complete(Claimer(manager, kinds, policies, rules).reconcile)
