"""Reads and writes attached bindings. Several parents may share one, so every write is guarded."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from weakref import WeakValueDictionary

from ctrlrt import AlreadyExists, Conflict, Manager, NotFound, Reader, Request, Resource, retry_on_conflict
from ctrlrt_karmada.api.work import ResourceBinding
from ctrlrt_karmada.dependencies import attachment
from ctrlrt_karmada.dependencies.attachment import Demands
from ctrlrt_karmada.dependencies.names import DEPENDED_BY_PREFIX, binding_name, depended_by_label

_BY_PARENT = "dependencies-distributor/parent"


class AttachedBindings:
    def __init__(self, manager: Manager) -> None:
        self._client, self._live = manager.client, manager.api_reader
        self._locks: WeakValueDictionary[Request, asyncio.Lock] = WeakValueDictionary()
        manager.cache.add_index(ResourceBinding, _BY_PARENT, _parent_terms)

    async def of(self, parent: ResourceBinding) -> list[ResourceBinding]:
        term = _term(parent.metadata.namespace, *depended_by_label(parent.metadata))
        return await self._client.list(ResourceBinding, namespace=parent.metadata.namespace, index=(_BY_PARENT, term))

    async def attach(self, parent: ResourceBinding, obj: Resource) -> None:
        key = Request(namespace=parent.metadata.namespace, name=binding_name(obj.kind, obj.metadata.name))

        async def write() -> None:
            if (binding := await self._client.find(ResourceBinding, key)) is None:
                try:
                    await self._client.create(attachment.new_binding(parent, obj), field_validation="Warn")
                except AlreadyExists as error:
                    raise Conflict(error.message) from None
            # A parent that demands more says so in its own sync, so a settled binding needs no look at the others.
            elif attachment.attach(binding, parent, obj) or Demands.of([binding]) != Demands.of([parent]):
                await self._save(binding)

        await self._exclusively(key, write)

    async def release(self, parent: ResourceBinding, name: str) -> None:
        key = Request(namespace=parent.metadata.namespace, name=name)

        async def write() -> None:
            with suppress(NotFound):
                binding = await self._client.get(ResourceBinding, key)
                attachment.release(binding, parent)
                await self._save(binding)

        await self._exclusively(key, write)

    async def _exclusively(self, key: Request, write: Callable[[], Awaitable[None]]) -> None:
        """Workers take turns at a shared binding, or one that keeps winning would use up the other's retries."""
        async with self._locks.setdefault(key, asyncio.Lock()):
            await retry_on_conflict(write)

    async def _save(self, binding: ResourceBinding) -> None:
        before = Demands.of([binding])
        await self._patch_with_demands(binding, self._client)
        if Demands.of([binding]).cover(before):
            return

        # A parent may just have taken up the setting that we dropped, and seen no need to write.
        async def confirm() -> None:
            key = Request(namespace=binding.metadata.namespace, name=binding.metadata.name)
            await self._patch_with_demands(await self._client.get(ResourceBinding, key), self._live)

        with suppress(NotFound):
            await retry_on_conflict(confirm)

    async def _patch_with_demands(self, binding: ResourceBinding, reader: Reader) -> None:
        if binding.spec.placement is None:  # With a placement, the binding and its settings belong to a policy.
            parents = [await reader.find(ResourceBinding, key) for key in attachment.parents_of(binding)]
            attachment.meet(binding, Demands.of(filter(None, parents)))
        await self._client.patch(binding, field_validation="Warn")


def _parent_terms(binding: ResourceBinding) -> Iterable[str]:
    namespace, labels = binding.metadata.namespace, binding.metadata.labels
    return (_term(namespace, key, value) for key, value in labels.items() if key.startswith(DEPENDED_BY_PREFIX))


def _term(namespace: str, key: str, value: str) -> str:
    return f"{namespace}/{key.removeprefix(DEPENDED_BY_PREFIX)}={value}"
