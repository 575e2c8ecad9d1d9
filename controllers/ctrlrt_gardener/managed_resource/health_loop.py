"""Keeps the conditions ResourcesHealthy and ResourcesProgressing true to the listed objects."""

from collections.abc import Iterable
from contextlib import suppress

import ctrlrt
from ctrlrt_gardener.api import ManagedResource
from ctrlrt_gardener.managed_resource import conditions, health, messages, target, triggers
from ctrlrt_gardener.managed_resource.classes import ResourceClass
from ctrlrt_gardener.managed_resource.conditions import HEALTHY, PROGRESSING, State
from ctrlrt_gardener.managed_resource.identity import Ref
from ctrlrt_gardener.managed_resource.observer import Observer
from ctrlrt_gardener.managed_resource.plan import refs_of
from ctrlrt_gardener.managed_resource.trees import Json


class HealthLoop:
    def __init__(
        self, manager: ctrlrt.Manager, cluster: ctrlrt.Cluster, observer: Observer, ours: ResourceClass, period: float
    ) -> None:
        self._manager, self._cluster, self._observer, self._ours, self._period = (
            manager,
            cluster,
            observer,
            ours,
            period,
        )

    async def reconcile(self, request: ctrlrt.Request) -> ctrlrt.Result | None:
        return await ctrlrt.retry_on_conflict(lambda: self._check(request))

    async def _check(self, request: ctrlrt.Request) -> ctrlrt.Result | None:
        self._observer.forget(request)
        resource = await self._manager.client.find(ManagedResource, request)
        if resource is None or not self._ours.is_responsible(resource) or triggers.is_ignored(resource):
            self._observer.release(request)
            return None
        if resource.metadata.deletion_timestamp is not None:
            self._observer.release(request)
            await self._save(resource, conditions.TERMINATING)
            return None
        if conditions.state_of(resource, conditions.APPLIED).status in ("", "False", "Progressing"):
            return None
        states = await self._judge(request, refs_of(resource.status.resources))
        self._observer.release(request)
        await self._save(resource, states)
        return ctrlrt.Result(requeue_after=self._period)

    async def _judge(self, request: ctrlrt.Request, refs: Iterable[Ref]) -> list[State]:
        """Check all objects. If one cannot be read, a condition is Unknown unless another object has a problem."""
        objects: dict[Ref, Json | None] = {}
        unserved: list[Ref] = []
        for ref in refs:
            try:
                objects[ref] = await self._observer.read(request, ref)
            except ctrlrt.NoKindMatch:
                unserved.append(ref)
        states = [await self._health(request, objects), await self._progress(request, objects)]
        if not unserved:
            return states
        ref = unserved[0]
        message = f'{ref.kind} "{ref}" cannot be checked, as no version of its kind is served'
        return [
            State(state.type, "Unknown", f"{ref.kind}NotServed", message)
            if state in (conditions.ALL_HEALTHY, conditions.ROLLED_OUT)
            else state
            for state in states
        ]

    async def _health(self, request: ctrlrt.Request, objects: dict[Ref, Json | None]) -> State:
        for ref, obj in objects.items():
            if obj is None:
                return State(HEALTHY, "False", f"{ref.kind}Missing", f'{ref.kind} "{ref}" is missing')
            if detail := health.unhealthy(ref.group_kind, obj):
                message = messages.shorten(f'{ref.kind} "{ref}" is unhealthy: {detail}')
                if ref.group_kind == health.SERVICE:
                    await self._observer.follow_warnings(request, ref)
                    message += await target.warnings_about(self._cluster.api_reader, ref, self._manager.clock)
                return State(HEALTHY, "False", f"{ref.kind}Unhealthy", message)
        return conditions.ALL_HEALTHY

    async def _progress(self, request: ctrlrt.Request, objects: dict[Ref, Json | None]) -> State:
        for ref, obj in objects.items():
            if obj is None or health.is_exempt(obj):
                continue
            detail = health.progressing(ref.group_kind, obj)
            if not detail and ref.group_kind == health.DEPLOYMENT:
                detail = health.pods_in_flux(obj, await self._observer.pods_of(request, obj))
            if detail:
                message = messages.shorten(f'{ref.kind} "{ref}" is progressing: {detail}')
                return State(PROGRESSING, "True", f"{ref.kind}Progressing", message)
        return conditions.ROLLED_OUT

    async def _save(self, resource: ManagedResource, states: Iterable[State]) -> None:
        """The write is guarded, so a check of an earlier set of objects cannot overwrite a pass's `Unknown`."""
        conditions.set_states(resource, states, self._manager.clock.now())
        with suppress(ctrlrt.NotFound):
            await self._manager.client.patch_status(resource, field_validation="Warn")
