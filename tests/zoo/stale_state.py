"""Sieve's stale-state bugs: something is destroyed on the word of a view that is out of date."""

import secrets

import ctrlrt
from ctrlrt.api.core.v1 import PersistentVolumeClaim, Secret
from ctrlrt.api.meta.v1 import ObjectMeta
from tests.zoo.specimen import Specimen, Store, claim, create, delete, edit, named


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

    manager.controller(Store).references(Secret, lambda store: named(store, "admin").name).complete_with_object(
        reconcile
    )


async def choose_password(client, namespace):
    metadata = ObjectMeta(name="shop-admin", namespace=namespace)
    await client.create(Secret(metadata=metadata, string_data={"password": "chosen by the user"}))


def namesakes_claim_deleted(manager, fixed):
    """The clean-up finds claims by the Store's name, which a later Store may have."""
    client = manager.client

    def labels(store):
        return {"store": store.metadata.uid if fixed else store.metadata.name}

    async def reconcile(store):
        metadata = named(store, "data", labels=labels(store))
        if not await client.find(PersistentVolumeClaim, metadata.name, namespace=metadata.namespace):
            await client.create(claim(metadata))

    async def cleanup(store):
        for each in await client.list(PersistentVolumeClaim, namespace=store.metadata.namespace, labels=labels(store)):
            await client.delete(each)

    controller = manager.controller(Store)
    controller.watches(
        PersistentVolumeClaim,
        lambda event: [
            ctrlrt.Request(namespace=event.request.namespace, name=event.request.name.removesuffix("-data"))
        ],
    )
    controller.complete_with_object(reconcile, finalizer=ctrlrt.Finalizer("zoo.example.com/claims", cleanup))


def stale_scale_down(manager, fixed):
    """Claims are deleted for a size that the Store has since outgrown."""
    client = manager.client

    async def reconcile(store):
        namespace = store.metadata.namespace
        if fixed:
            store = await manager.api_reader.get(Store, store.metadata.name, namespace=namespace)
        for each in await client.list(PersistentVolumeClaim, namespace=namespace):
            if int(each.metadata.labels["member"]) >= store.spec.members and not each.metadata.deletion_timestamp:
                await client.delete(each)
        for member in range(store.spec.members):
            await client.ensure(claim(named(store, member, labels={"member": str(member)})), owner=store)

    manager.controller(Store).owns(PersistentVolumeClaim).complete_with_object(reconcile)


SPECIMENS = [
    Specimen(false_orphan, [create(), back_up], "lag", r"monday"),
    Specimen(overwritten_password, [choose_password, create()], "lag", r"shop-admin"),
    Specimen(namesakes_claim_deleted, [create(), delete, create()], "time-travel", r"shop-data"),
    Specimen(stale_scale_down, [create(members=1), edit(members=2)], "time-travel", r"shop-1"),
]
