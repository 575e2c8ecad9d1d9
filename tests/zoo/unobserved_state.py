"""Sieve's unobserved-state bugs: the operator is right only if it sees each state that an object passes through."""

import ctrlrt
from ctrlrt.api.core.v1 import ConfigMap, PersistentVolumeClaim, Service
from tests.zoo.specimen import Specimen, Store, claim, cloud, create, delete, edit, named


def missed_deletion(manager, fixed):
    """The clean-up runs on the delete event, with no finalizer to hold the object for it."""

    async def provide(store):
        key = store.metadata.namespace, store.metadata.name
        if not cloud.find(*key):
            cloud.create(*key)

    async def cleanup(store):
        cloud.delete(store.metadata.namespace, store.metadata.name)

    async def reconcile(request):
        if store := await manager.client.find(Store, request):
            await provide(store)
        else:
            cloud.delete(request.namespace, request.name)

    if fixed:
        finalizer = ctrlrt.Finalizer("zoo.example.com/bucket", cleanup)
        manager.controller(Store).complete_with_object(provide, finalizer=finalizer)
    else:
        manager.controller(Store).complete(reconcile)


def missed_scale_down(manager, fixed):
    """Members leave one at a time, so only the claim of the one that has just left is deleted."""
    client = manager.client

    async def reconcile(store):
        members = store.spec.members
        for each in await client.list(PersistentVolumeClaim, namespace=store.metadata.namespace):
            member = int(each.metadata.labels["member"])
            if (member >= members if fixed else member == members) and not each.metadata.deletion_timestamp:
                await client.delete(each)
        for member in range(members):
            await client.ensure(claim(named(store, member, labels={"member": str(member)})), owner=store)

    manager.controller(Store).owns(PersistentVolumeClaim).complete_with_object(reconcile)


def unwatched_child(manager, fixed):
    """One of two kinds of child is not watched, so its deletion goes unseen."""

    async def reconcile(store):
        config = ConfigMap(metadata=named(store, "config"), data={"config": store.spec.config})
        await manager.client.ensure(config, owner=store)
        service = Service(metadata=named(store, "clients"), spec={"ports": [{"port": 5432}]})
        await manager.client.ensure(service, owner=store)

    controller = manager.controller(Store).owns(ConfigMap)
    if fixed:
        controller.owns(Service)
    controller.complete_with_object(reconcile)


SPECIMENS = [
    Specimen(missed_deletion, [create(), delete], "down", r"observe.*value: 1", observe=cloud.count),
    Specimen(
        missed_scale_down, [create(members=2), edit(members=1), edit(members=0)], "down", r"shop-1 should not exist"
    ),
    Specimen(unwatched_child, [create()], "delete", r"Service shop-clients is missing"),
]
