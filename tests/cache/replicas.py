"""A replica whose shards a test gives and takes, in place of an election."""

import anyio

import ctrlrt
from ctrlrt._cache.cluster import cluster_internals
from ctrlrt._controller.shards import shard_of
from ctrlrt._manager.manager import manager_internals
from ctrlrt._objects.kind_view import view_of
from ctrlrt.api.meta.v1 import OwnerReference
from ctrlrt.testing import eventually

SHARDS = 4


class Replica:
    def __init__(self, manager):
        self.manager, self.client = manager, manager.client
        self.shards = manager_internals(manager).runtime.shards
        self._callbacks = manager_internals(manager).lifecycle._callbacks

    def win(self, *shards):
        for shard in shards:
            self._callbacks.gained(shard, lambda: None)

    async def gain(self, *shards):
        self.win(*shards)
        await eventually(lambda: set(shards) <= set(self.shards.held))

    def lose(self, *shards):
        for shard in shards:
            self._callbacks.lost(shard)

    def informer(self, kind, metadata_only=False):
        return cluster_internals(self.manager.cluster).informers.existing(view_of(kind, metadata_only))

    def holds(self, kind, metadata_only=False):
        """The resourceVersion of each object that the watch keeps, by name."""
        partitions = self.informer(kind, metadata_only).partitions
        return {entry.name: entry.version for each in partitions for entry in each.store.all_watched()}


async def start_replica(start, proxy, setup, **options):
    def wire(manager):
        setup(manager)
        manager_internals(manager).lifecycle.coordinator.run = anyio.sleep_forever

    election = ctrlrt.LeaderElection(id="demo", namespace="default", shards=SHARDS)
    manager = await start(wire, config=ctrlrt.Config.load(proxy.kubeconfig), leader_election=election, **options)
    await manager_internals(manager).lifecycle.synced.wait()
    return Replica(manager)


def shard(namespace, name):
    return shard_of(f"{namespace}/{name}", SHARDS)


def name_in(wanted, namespace, prefix="p"):
    return next(name for number in range(1000) if shard(namespace, name := f"{prefix}{number}") == wanted)


def controlled_by(parent):
    metadata = parent.metadata
    return OwnerReference(
        api_version=parent.api_version, kind=parent.kind, name=metadata.name, uid=metadata.uid, controller=True
    )
