"""Keeps a watch on each kind that policies name, in the version that discovery prefers."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

import anyio
import structlog

from ctrlrt import APIResource, DynamicWatches, Error, GroupVersionKind, Manager, NoKindMatch, PartialObjectMetadata
from ctrlrt.workqueue import ExponentialBackoff
from ctrlrt_karmada.preemption.matching import GroupKind
from ctrlrt_karmada.preemption.policies import Policies
from ctrlrt_karmada.preemption.skipping import is_template_kind
from ctrlrt_karmada.preemption.templates import TemplateKey, Templates

#: How long a kind that does not answer may hold up the deletion of policies that do not name it.
PATIENCE = 10.0
_FIRST_RETRY = 0.25
_WHILE_MISSING = 2.0
_WHILE_SERVED = 30.0

log = structlog.get_logger()


@dataclass
class _Followed:
    since: float
    gvk: GroupVersionKind | None = None
    looked_up: bool = False
    wanted: bool = False


class TemplateKinds:
    """Each kind has a task of its own, so one that fails holds up no other. It runs on every replica."""

    def __init__(self, manager: Manager, policies: Policies, templates: Templates, watches: DynamicWatches) -> None:
        self._client, self._clock = manager.client, manager.clock
        self._policies, self._templates, self._watches = policies, templates, watches
        self._followed: dict[GroupKind, _Followed] = {}
        self._new = asyncio.Queue[GroupKind]()

    def follow(self, kind: GroupKind) -> None:
        """Have the kind watched, without waiting for it. The watch then reports every object of the kind."""
        if kind not in self._followed:
            self._followed[kind] = _Followed(since=self._clock.monotonic())
            self._new.put_nowait(kind)
        self._followed[kind].wanted = True

    def follows(self, kind: GroupKind) -> bool:
        return kind in self._followed

    async def find(self, key: TemplateKey) -> PartialObjectMetadata | None:
        gvk = self._followed[key.kind].gvk
        assert gvk, "keys come from watches"
        return await self._client.find(gvk, key.name, namespace=key.namespace, metadata_only=True)

    def loading(self) -> bool:
        """Whether a kind that is new to us may yet turn out to hold claims."""
        recently = self._clock.monotonic() - PATIENCE
        return any(
            each.since > recently and not (self._watches.synced(each.gvk) if each.gvk else each.looked_up)
            for each in self._followed.values()
        )

    async def _look_up(self, kind: GroupKind) -> APIResource | None:
        """The kind's preferred version, or None if it is not served or its objects cannot be templates."""
        try:
            resource = await self._client.discovery.preferred(*kind)
        except NoKindMatch:
            return None
        return resource if is_template_kind(resource) else None

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            while True:
                tasks.start_soon(self._keep_watching, await self._new.get())

    async def load(self) -> None:
        """Watch the followed kinds and those that policies name, and give them time to sync. Call it before `run`."""
        for kind in await self._policies.kinds_named():
            self.follow(kind)
        for kind, followed in list(self._followed.items()):
            await self._update(kind, followed)
        for gvk in self._watches.kinds:
            with suppress(TimeoutError):  # Its watch goes on trying, and says why it fails.
                await self._watches.wait_synced(gvk, timeout=PATIENCE)

    async def _keep_watching(self, kind: GroupKind) -> None:
        followed, backoff = self._followed[kind], ExponentialBackoff(_FIRST_RETRY, _WHILE_SERVED)
        while True:
            followed.wanted = False
            try:
                await self._update(kind, followed)
                # A misspelt kind is given up once its policy is corrected. Another may name it while we ask.
                if not (followed.gvk or await self._policies.any_names(kind) or followed.wanted):
                    del self._followed[kind]
                    return
                backoff.forget(kind)
                pause = _WHILE_SERVED if followed.gvk else _WHILE_MISSING
            except Error as error:
                log.warning("Cannot look up a kind of template", group=kind.group, kind=kind.kind, error=str(error))
                pause = backoff.when(kind)
            await self._clock.sleep(pause)
            if followed.gvk:
                self._client.discovery.forget(followed.gvk)

    async def _update(self, kind: GroupKind, followed: _Followed) -> None:
        resource = await self._look_up(kind)
        if resource and resource.gvk != followed.gvk:
            if followed.gvk:
                self._watches.release(kind)
                self._templates.forget(kind)
            await self._watches.need(resource.gvk, by=kind)
            followed.gvk, followed.since = resource.gvk, self._clock.monotonic()
        followed.looked_up = True
