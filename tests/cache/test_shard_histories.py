"""Seeded histories on the real server: shards join and leave among writes, while watches lag and expire."""

import random

import anyio
import pytest

from ctrlrt.api.core.v1 import ConfigMap
from ctrlrt.testing import eventually, settled
from tests.cache.replicas import SHARDS, controlled_by, name_in, shard, start_replica
from tests.kinds import Gadget, config_map, gadget

ROUNDS, STEPS = 8, 20


class History:
    """Knows what the server has, since every write goes through it."""

    def __init__(self, seed, namespace, other, proxy):
        self.dice, self.namespace, self.other, self.proxy = random.Random(seed), namespace, other, proxy
        self.objects, self.deleted, self.parents = {}, set(), []
        #: The version that this replica must read, of each object that it was the last to write. None if deleted.
        self.promised = {}
        self.faults, self.reconciled, self.lag = [], {}, None

    def setup(self, manager):
        for kind in (Gadget, ConfigMap):
            manager.cache.configure(kind, sharded=True)
        builder = manager.controller(Gadget, predicates=[self.hear], workers=4)
        builder.owns(ConfigMap, predicates=[self.hear]).complete(self.reconcile)

    def hear(self, event):
        if event.type == "delete" and event.metadata.uid not in self.deleted:
            self.faults.append(f"{event} is not true")
        return True

    async def reconcile(self, request):
        """Notes the family as the cache has it. The last note of each key must be the truth."""
        store = self.replica.informer(ConfigMap).partitions[0].store
        children = {entry.name: entry.version for entry in store.entries() if f'"{request.name}"'.encode() in entry.raw}
        parent = await self.replica.client.find(Gadget, request.name, namespace=self.namespace)
        if parent is None and self.promised.get((Gadget, request.name)):
            self.faults.append(f"the reconcile of {request.name} did not find it")
        self.reconciled[request.name] = parent and parent.metadata.resource_version, children

    def owner_of(self, obj):
        if isinstance(obj, Gadget):
            return obj.metadata.name
        return next((each.name for each in obj.metadata.owner_references), None)

    def expected(self, kind, keep):
        objects = (obj for obj in self.objects.values() if isinstance(obj, kind) and (self.owner_of(obj)))
        return {obj.metadata.name: obj.metadata.resource_version for obj in objects if keep(self.owner_of(obj))}

    def is_held(self, name):
        return shard(self.namespace, name) in self.replica.shards.leased

    async def write(self):
        dice = self.dice
        client = self.replica.client if (ours := dice.random() < 0.5) else self.other
        kind, name = key = dice.choice([(ConfigMap, f"c{dice.randrange(8)}")] * 2 + [(Gadget, f"g{dice.randrange(5)}")])
        owners = [controlled_by(dice.choice(self.parents))] if kind is ConfigMap and dice.random() < 0.85 else []
        self.promised.pop(key, None)
        if (obj := self.objects.get(key)) is None:
            obj = (gadget if kind is Gadget else config_map)(self.namespace, name)
            obj.metadata.owner_references = owners
            self.objects[key] = await client.create(obj)
        elif dice.random() < 0.25:
            self.deleted.add(self.objects.pop(key).metadata.uid)
            await client.delete(obj)
        else:
            change = {"labels": {"step": str(dice.getrandbits(40))}}
            if kind is ConfigMap and dice.random() < 0.6:
                change["ownerReferences"] = [each.to_dict() for each in owners]
            self.objects[key] = await client.patch(obj, {"metadata": change})
        if ours:
            self.promised[key] = self.objects.get(key) and self.objects[key].metadata.resource_version

    async def read(self):
        for (kind, name), version in self.dice.sample(list(self.promised.items()), min(3, len(self.promised))):
            found = await self.replica.client.find(kind, name, namespace=self.namespace)
            assert (found and found.metadata.resource_version) == version, name

    async def move(self):
        number = self.dice.randrange(SHARDS)
        if number in self.replica.shards.leased:
            self.replica.lose(number)
        elif self.dice.random() < 0.6:
            self.replica.win(number)
        else:
            await self.replica.gain(number)
            # Whatever its last holder wrote shows now, however far the watches lag.
            for key, obj in self.objects.items():
                if (owner := self.owner_of(obj)) and shard(self.namespace, owner) == number:
                    entry = self.replica.informer(key[0]).partitions[0].store.get(self.namespace, key[1])
                    assert entry and entry.version == obj.metadata.resource_version, key

    async def disturb(self):
        if self.lag is not None:
            self.lag = self.lag.end()
        elif self.dice.random() < 0.7:
            self.lag = self.proxy.when(watch=True).hold()
        else:
            self.proxy.when(watch=True, times=2).expire()

    async def pause(self):
        await anyio.sleep(self.dice.random() * 0.1)


@pytest.mark.parametrize("seed", range(3))
async def test_shards_join_and_leave_among_writes(proxy, start, client, namespace, gadgets, seed):
    history = History(seed, namespace, client, proxy)
    for number in range(SHARDS):
        history.parents.append(parent := await client.create(gadget(namespace, name_in(number, namespace))))
        history.objects[Gadget, parent.metadata.name] = parent
        history.promised[Gadget, parent.metadata.name] = parent.metadata.resource_version
    replica = history.replica = await start_replica(start, proxy, history.setup)
    steps = [history.write, history.read, history.move, history.disturb, history.pause]
    for _ in range(ROUNDS):
        for step in history.dice.choices(steps, [10, 5, 2, 1, 2], k=STEPS):
            await step()
        await check_at_rest(history, replica)


async def check_at_rest(history, replica):
    if history.lag is not None:
        history.lag = history.lag.end()
    if not list(replica.shards.leased):
        replica.win(0)
    await eventually(lambda: set(replica.shards.held) == set(replica.shards.leased))
    await settled(replica.manager)

    assert not history.faults
    for kind in (Gadget, ConfigMap):
        assert replica.holds(kind) == history.expected(kind, history.is_held)
    for name, version in history.expected(Gadget, history.is_held).items():
        assert history.reconciled[name] == (version, history.expected(ConfigMap, name.__eq__)), name
