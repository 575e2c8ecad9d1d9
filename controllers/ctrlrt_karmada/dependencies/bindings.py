"""Reads and writes attached bindings. Several parents may share one, so writes are batched and guarded."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from weakref import WeakValueDictionary

from ctrlrt import AlreadyExists, Conflict, Manager, NotFound, Reader, Request, Resource, retry_on_conflict
from ctrlrt_karmada.api.work import ResourceBinding
from ctrlrt_karmada.dependencies import attachment
from ctrlrt_karmada.dependencies.attachment import Demands
from ctrlrt_karmada.dependencies.batching import Batcher, Turns
from ctrlrt_karmada.dependencies.lookup import BindingsByParent
from ctrlrt_karmada.dependencies.names import binding_name


class AttachedBindings:
    def __init__(self, manager: Manager, turns: Turns) -> None:
        self._client, self._live = manager.client, manager.api_reader
        self._locks: WeakValueDictionary[Request, asyncio.Lock] = WeakValueDictionary()
        self._by_parent = BindingsByParent(manager, turns)
        self._attaching, self._releasing = Batcher(turns, self._attach_all), Batcher(turns, self._release_all)

    async def of(self, parent: ResourceBinding) -> list[ResourceBinding]:
        """The bindings with the parent's label. Do not edit them: other syncs may get the same copies."""
        return await self._by_parent.find(parent)

    async def left_of(self, parent: ResourceBinding) -> list[ResourceBinding]:
        """The attached bindings that `of` missed. This is cheap once the parent has released the others."""
        return await self._by_parent.find_alone(parent)

    async def attach(self, parent: ResourceBinding, obj: Resource) -> None:
        key = Request(namespace=parent.metadata.namespace, name=binding_name(obj.kind, obj.metadata.name))
        # Different objects can have one binding name, and only its owner may be attached.
        await self._attaching.submit((key, obj.metadata.uid), (parent, obj))

    async def release(self, parent: ResourceBinding, name: str) -> None:
        await self._releasing.submit(Request(namespace=parent.metadata.namespace, name=name), parent)

    async def _attach_all(self, target: tuple[Request, str], items: list[tuple[ResourceBinding, Resource]]) -> None:
        key, _ = target
        parents = [parent for parent, _ in items]
        _, obj = items[-1]  # The copy that was read last.

        async def write() -> None:
            if (binding := await self._client.find(ResourceBinding, key)) is None:
                try:
                    await self._client.create(attachment.new_binding(parents, obj), field_validation="Warn")
                except AlreadyExists as error:
                    raise Conflict(error.message) from None
            # Each parent adds its settings in its own sync, so an unchanged binding needs no look at the others.
            elif attachment.attach(binding, parents, obj) or Demands.of([binding]) != Demands.of(parents):
                await self._save(binding)

        await self._exclusively(key, write)

    async def _release_all(self, key: Request, parents: list[ResourceBinding]) -> None:
        async def write() -> None:
            with suppress(NotFound):
                binding = await self._client.get(ResourceBinding, key)
                attachment.release(binding, parents)
                await self._save(binding)

        await self._exclusively(key, write)

    async def _exclusively(self, key: Request, write: Callable[[], Awaitable[None]]) -> None:
        """One batch at a time writes a shared binding, or one that keeps winning would use up the other's retries."""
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
