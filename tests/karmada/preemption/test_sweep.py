"""The search for claims on kinds that no policy names, which starts again with each Lease that is gained."""

import asyncio
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest

from ctrlrt.api.core.v1 import ConfigMap, Secret
from ctrlrt.testing import ManualClock, eventually
from ctrlrt_karmada.preemption.sweep import Sweep


class Search:
    """A sweep over ConfigMaps and Secrets. The lists of a kind in `slow` never come back."""

    def __init__(self, served):
        async def resources(on_failure):
            return served

        self.clock, self.slow, self.asked = ManualClock(), set(), set()
        client = SimpleNamespace(discovery=SimpleNamespace(resources=resources))
        self.sweep = Sweep(SimpleNamespace(clock=self.clock, client=client), self, self)

    def follows(self, kind):
        return False

    async def read_live(self, resource, label):
        self.asked.add(resource.gvk.kind)
        if resource.gvk.kind in self.slow:
            await asyncio.Event().wait()
        return []

    @asynccontextmanager
    async def run(self, *slow):
        self.slow, self.asked = set(slow), set()
        task = asyncio.create_task(self.sweep.run(None))
        try:
            await eventually(lambda: self.asked)
            yield
        finally:
            task.cancel()
            await asyncio.wait([task])


@pytest.fixture
async def search(client):
    kinds = {("", model.__name__) for model in (ConfigMap, Secret)}
    return Search([await client.discovery.preferred(*kind) for kind in sorted(kinds)])


async def test_gaining_a_shard_searches_again_without_holding_up_finalizers(search):
    async with search.run():
        await eventually(lambda: search.sweep.done)

    async with search.run("Secret"):
        await eventually(lambda: search.asked == {"ConfigMap", "Secret"})
        assert search.sweep.done


async def test_gaining_a_shard_does_not_set_the_first_search_back(search):
    async with search.run("Secret"):
        await eventually(lambda: search.asked == {"ConfigMap", "Secret"})
        assert not search.sweep.done

    async with search.run():
        await eventually(lambda: search.sweep.done)
        assert search.asked == {"Secret"}
        # The shard's last holder may have made a claim since the ConfigMaps were searched.
        await search.clock.advance(2)
        await eventually(lambda: "ConfigMap" in search.asked)
