"""Sieve's stale-state bugs: something is destroyed on the word of a view that is out of date."""

import secrets

import ctrlrt
from ctrlrt import handlers
from ctrlrt.api.core.v1 import PersistentVolumeClaim, Secret
from ctrlrt.api.meta.v1 import ObjectMeta
from tests.zoo.specimen import Specimen, Store, claim, create, edit, named


def false_orphan(manager, fixed):
    """A backup is deleted as an orphan because its Store is not in the cache yet."""

    async def sweep(backup):
        reader = manager.api_reader if fixed else manager.client
        name = backup.metadata.labels.get("backup-of")
        if name and not await reader.find(Store, name, namespace=backup.metadata.namespace):
            await manager.client.delete(backup)

    async def reconcile(store):
        store.status.phase = "Ready"
        await manager.client.patch_status(store)

    manager.controller(Store).complete_with_object(reconcile)
    manager.controller(Secret).complete_with_object(sweep)


async def back_up(client, namespace):
    metadata = ObjectMeta(name="monday", namespace=namespace, labels={"backup-of": "shop"})
    await client.create(Secret(metadata=metadata, string_data={"dump": "orders"}))


def overwritten_password(manager, fixed):
    """A default password replaces the user's, which is not in the cache yet."""
    client = manager.client

    async def reconcile(store):
        metadata = named(store, "admin")
        if not await client.find(Secret, metadata.name, namespace=metadata.namespace):
            default = Secret(metadata=metadata, string_data={"password": secrets.token_urlsafe()})
            await (client.create(default) if fixed else client.apply(default, force=True))
        store.status.phase = "Ready"
        await client.patch_status(store)

    controller = manager.controller(Store).references(Secret, lambda store: named(store, "admin").name)
    controller.complete_with_object(reconcile)


async def choose_password(client, namespace):
    metadata = ObjectMeta(name="shop-admin", namespace=namespace)
    await client.create(Secret(metadata=metadata, string_data={"password": "chosen by the user"}))


def stale_scale_down(manager, fixed):
    """A new member's claim is deleted as surplus to a size that the Store has since outgrown."""
    client = manager.client

    async def reconcile(store):
        name, namespace = store.metadata.name, store.metadata.namespace
        claims = await client.list(PersistentVolumeClaim, namespace=namespace, labels={"store": name})
        if fixed:
            store = await manager.api_reader.get(Store, name, namespace=namespace)
        for each in claims:
            if int(each.metadata.labels["member"]) >= store.spec.members:
                await client.delete(each)
        store.status.phase = "Ready"
        await client.patch_status(store)

    def its_store(metadata):
        return [ctrlrt.Request(namespace=metadata.namespace, name=metadata.labels["store"])]

    controller = manager.controller(Store).watches(PersistentVolumeClaim, handlers.map_metadata(its_store))
    controller.complete_with_object(reconcile)


async def add_claim(client, namespace):
    """As a StatefulSet does for its second Pod."""
    await client.create(claim(ObjectMeta(name="shop-1", namespace=namespace, labels={"store": "shop", "member": "1"})))


SPECIMENS = [
    Specimen(false_orphan, [create(), back_up], "lag", r"Secret monday was deleted"),
    Specimen(overwritten_password, [choose_password, create()], "lag", r"Secret shop-admin differs.*password"),
    Specimen(stale_scale_down, [create(members=1), edit(members=2), add_claim], "lag", r"shop-1 was deleted"),
]
