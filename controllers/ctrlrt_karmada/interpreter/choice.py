"""Chooses who answers for a kind and an operation: scripts, a webhook, the third-party rules or the native ones."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import structlog

from ctrlrt import GroupVersionKind, Manager
from ctrlrt.api.core.v1 import Service
from ctrlrt_karmada.api.config import (
    CustomizationRules,
    ResourceInterpreterCustomization,
    ResourceInterpreterWebhookConfiguration,
    Script,
)
from ctrlrt_karmada.interpreter import scripts
from ctrlrt_karmada.interpreter.fields import Json
from ctrlrt_karmada.interpreter.lanes import Lanes
from ctrlrt_karmada.interpreter.lua import Sandbox
from ctrlrt_karmada.interpreter.lua.extra import require_lupa
from ctrlrt_karmada.interpreter.native import dependencies as native_dependencies
from ctrlrt_karmada.interpreter.native import status as native_status
from ctrlrt_karmada.interpreter.references import Dependencies
from ctrlrt_karmada.interpreter.thirdparty import dependencies as thirdparty_dependencies
from ctrlrt_karmada.interpreter.thirdparty import status as thirdparty_status
from ctrlrt_karmada.interpreter.webhooks import AGGREGATE_STATUS, INTERPRET_DEPENDENCY, Hook, Webhooks, first_hook

Aggregator: TypeAlias = Callable[[Json, Sequence[Json] | None], Awaitable[Any]]
"""From a template and its binding's items to its new status. Scripts can tell None from no items; None is no status."""

log = structlog.get_logger()

_BY_TARGET = "karmada-interpreter-target"
_SCRIPT_CALLS_PER_KIND = 2
_WEBHOOK_CALLS_PER_KIND = 8


class Interpreter:
    """Every answer may instead be an `InterpreterError` about that one object, or `InterpreterBusy`."""

    def __init__(self, manager: Manager) -> None:
        self._client, self._clock = manager.client, manager.clock
        self._sandbox = Sandbox()
        self._webhooks = Webhooks(manager.api_reader, manager.clock)
        self._script_lanes = Lanes(manager.clock, width=_SCRIPT_CALLS_PER_KIND, patient=manager.planning)
        self._webhook_lanes = Lanes(manager.clock, width=_WEBHOOK_CALLS_PER_KIND, patient=manager.planning)
        self._logged: set[tuple[GroupVersionKind, str]] = set()

        kinds = ResourceInterpreterCustomization, ResourceInterpreterWebhookConfiguration
        manager.crds(*kinds)
        manager.permissions(*kinds, verbs=["get", "list", "watch"])
        manager.permissions(Service, verbs=["get"])
        for kind in kinds:
            manager.cache.configure(kind, optional=True)
        manager.cache.add_index(ResourceInterpreterCustomization, _BY_TARGET, _target)
        # At the start and not here, so that `ctrlrt manifests` works without lupa.
        manager.on_start(require_lupa, plannable=True)
        manager.add(self._run_scripts, needs_lease=False, plannable=True)
        # A webhook only answers questions, and a plan without its answers would not be true.
        manager.add(self._call_webhooks, needs_lease=False, plannable=True)

    async def dependencies(self, workload: Json) -> Dependencies | None:
        """The objects that the workload needs, or None if nobody knows about its kind."""
        gvk = GroupVersionKind.parse(workload["apiVersion"], workload["kind"])
        if found := await self._scripts(gvk, lambda rules: rules.dependency_interpretation):
            return await self._script_lanes.ask(gvk, partial(scripts.dependencies, self._sandbox), found, workload)
        if hook := await self._hook(gvk, INTERPRET_DEPENDENCY):
            return await self._webhook_lanes.ask(gvk, self._webhooks.dependencies, hook, workload)
        for builtin in (thirdparty_dependencies, native_dependencies):
            if (gvk.api_version, gvk.kind) in builtin.RULES:
                answer: Dependencies = builtin.dependencies(workload)
                return answer
        self._log_missing(
            gvk, INTERPRET_DEPENDENCY, "no interpreter for this kind: its dependencies are not propagated"
        )
        return None

    async def aggregator(self, gvk: GroupVersionKind) -> Aggregator | None:
        """What adds up the reports about templates of this kind, or None if nobody knows how."""
        if found := await self._scripts(gvk, lambda rules: rules.status_aggregation):
            run = partial(scripts.status, self._sandbox)
            return lambda template, items: self._script_lanes.ask(gvk, run, found[0], template, items)
        if hook := await self._hook(gvk, AGGREGATE_STATUS):
            return lambda template, items: self._webhook_lanes.ask(gvk, self._webhooks.status, hook, template, items)
        if (gvk.api_version, gvk.kind) in thirdparty_status.RULES:
            return self._thirdparty_status
        if (gvk.api_version, gvk.kind) in native_status.RULES:
            return self._native_status
        self._log_missing(gvk, AGGREGATE_STATUS, "no interpreter for this kind: its templates get no status")
        return None

    def _log_missing(self, gvk: GroupVersionKind, operation: str, message: str) -> None:
        # This is not a warning, since many kinds, such as ConfigMap, need no interpreter.
        if (gvk, operation) not in self._logged:
            self._logged.add((gvk, operation))
            log.info(message, template_kind=str(gvk), operation=operation)

    async def _thirdparty_status(self, template: Json, items: Sequence[Json] | None) -> Json | None:
        return thirdparty_status.aggregate(template, items, self._clock.now())

    async def _native_status(self, template: Json, items: Sequence[Json] | None) -> Json:
        return native_status.aggregate(template, items, self._clock.now())

    async def _scripts(
        self, gvk: GroupVersionKind, pick: Callable[[CustomizationRules], Script | None]
    ) -> list[scripts.Customization]:
        """In the order of their names. A read waits for the cache, so no rule is used in a script's place at start."""
        return [
            scripts.Customization(each.metadata.name, script.lua_script)
            for each in await self._client.list(ResourceInterpreterCustomization, index=(_BY_TARGET, str(gvk)))
            if (script := pick(each.spec.customizations)) and script.lua_script
        ]

    async def _hook(self, gvk: GroupVersionKind, operation: str) -> Hook | None:
        return first_hook(await self._client.list(ResourceInterpreterWebhookConfiguration), gvk, operation)

    async def _run_scripts(self) -> None:
        async with self._sandbox:
            await self._script_lanes.run()

    async def _call_webhooks(self) -> None:
        async with self._webhooks:
            await self._webhook_lanes.run()


def _target(customization: ResourceInterpreterCustomization) -> list[str]:
    target = customization.spec.target
    return [f"{target.api_version} {target.kind}"]
