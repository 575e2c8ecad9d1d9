"""Sieve's intermediate-state bugs: a reconcile that stops halfway leaves a state that the next one does not mend."""

import secrets

import ctrlrt
from ctrlrt import predicates
from ctrlrt.api.batch.v1 import Job
from ctrlrt.api.core.v1 import ConfigMap, Pod, Secret
from ctrlrt.api.meta.v1 import ObjectMeta
from tests.zoo.specimen import Specimen, Store, cloud, create, edit, named, owned


def leaked_config_map(manager, fixed):
    """The status is the only record of a generated name."""
    client = manager.client

    async def reconcile(store):
        namespace, labels = store.metadata.namespace, {"store": store.metadata.name}
        made = await client.list(ConfigMap, namespace=namespace, labels=labels)
        if not fixed:
            made = [each for each in made if each.metadata.name == store.status.config_map]
        if not made:
            metadata = ObjectMeta(generate_name=f"{store.metadata.name}-", namespace=namespace, labels=labels)
            made = [await client.create(owned(ConfigMap(metadata=metadata, data={"config": store.spec.config}), store))]
        store.status.config_map = made[0].metadata.name
        await client.patch_status(store)

    manager.controller(Store).owns(ConfigMap).complete_with_object(reconcile)


def two_buckets(manager, fixed):
    """The status is the only record of an outside resource."""

    async def reconcile(store):
        if store.status.bucket:
            return
        key = store.metadata.namespace, store.metadata.uid
        existing = cloud.find(*key) if fixed else None
        store.status.bucket = existing or cloud.create(*key)
        store.status.ready_since = manager.clock.now().isoformat(timespec="seconds")
        await manager.client.patch_status(store)

    manager.controller(Store).complete_with_object(reconcile)


def missing_second_secret(manager, fixed):
    """One Secret's existence is taken for that of both."""
    client = manager.client

    async def exists(store, user):
        return await client.find(Secret, named(store, user).name, namespace=store.metadata.namespace) is not None

    async def reconcile(store):
        if not fixed and await exists(store, "admin"):
            return
        for user in "admin", "replication":
            if not await exists(store, user):
                issued = {"issued-at": str(int(manager.clock.now().timestamp()))}
                login = Secret(
                    metadata=named(store, user, annotations=issued), string_data={"password": secrets.token_urlsafe()}
                )
                await client.create(owned(login, store))

    manager.controller(Store).owns(Secret).complete_with_object(reconcile)


def config_never_loaded(manager, fixed):
    """The Pod is restarted only by the very reconcile that changed its ConfigMap."""
    client = manager.client

    async def reconcile(store):
        config = store.spec.config
        blank = owned(ConfigMap(metadata=named(store, "config")), store)
        _, outcome = await client.create_or_update(blank, lambda each: each.data.update(config=config))
        metadata = named(store, "server", annotations={"started-with": config})
        if pod := await client.find(Pod, metadata.name, namespace=metadata.namespace):
            outdated = pod.metadata.annotations["started-with"] != config if fixed else outcome == "updated"
            if outdated:
                await client.delete(pod)
        else:
            spec = {"containers": [{"name": "server", "image": "example.com/store:1"}]}
            await client.create(owned(Pod(metadata=metadata, spec=spec), store))

    manager.controller(Store).owns(ConfigMap).owns(Pod).complete_with_object(reconcile)


def job_started_twice(manager, fixed):
    """A create that got no answer is taken to have failed, and is sent again."""
    client = manager.client

    async def reconcile(store):
        namespace, labels = store.metadata.namespace, {"store": store.metadata.name}
        if await client.list(Job, namespace=namespace, labels=labels):
            return
        pod = {"restartPolicy": "Never", "containers": [{"name": "import", "image": "example.com/import:1"}]}
        metadata = ObjectMeta(generate_name="import-", namespace=namespace, labels=labels)
        job = owned(Job(metadata=metadata, spec={"template": {"spec": pod}}), store)
        try:
            await client.create(job)
        except ctrlrt.TransportError:
            if fixed:
                raise
            await client.create(job)

    manager.controller(Store).owns(Job).complete_with_object(reconcile)


def swallowed_conflict(manager, fixed):
    """A Conflict is left to the other writer's event, which the predicate filters out."""

    async def reconcile(store):
        store.metadata.labels["topology"] = "single" if store.spec.members == 1 else "replicated"
        try:
            await manager.client.patch(store)
        except ctrlrt.Conflict:
            if fixed:
                raise

    manager.controller(Store, predicates=[predicates.generation_changed]).complete_with_object(reconcile)


def recreated_on_any_error(manager, fixed):
    """Any refusal is taken for an immutable field. The end state is right, so only the counts show the outage."""
    client = manager.client

    async def reconcile(store):
        wanted = owned(ConfigMap(metadata=named(store, "config"), data={"config": store.spec.config}), store)
        if not (live := await client.find(ConfigMap, wanted.metadata.name, namespace=store.metadata.namespace)):
            await client.create(wanted)
            return
        live.data = wanted.data
        try:
            await client.patch(live)
        except ctrlrt.ApiError as error:
            if fixed and not isinstance(error, ctrlrt.Invalid):
                raise
            await client.delete(live)

    manager.controller(Store).owns(ConfigMap).complete_with_object(reconcile)


def password_in_memory(manager, fixed):
    """Only the process remembers the password, so each restart changes it."""
    passwords = {}

    async def reconcile(store):
        metadata = named(store, "admin")
        if fixed and (saved := await manager.client.find(Secret, metadata.name, namespace=metadata.namespace)):
            passwords[store.metadata.uid] = saved.data["password"]
        password = passwords.setdefault(store.metadata.uid, secrets.token_urlsafe().encode())
        await manager.client.ensure(Secret(metadata=metadata, data={"password": password}), owner=store)

    manager.controller(Store).owns(Secret).complete_with_object(reconcile)


SPECIMENS = [
    Specimen(leaked_config_map, [create()], "crash-after", r"ConfigMap shop-.* exists twice"),
    Specimen(two_buckets, [create()], "crash-before", r"observe.*value: 2", observe=cloud.count),
    Specimen(missing_second_secret, [create()], "crash-after", r"Secret shop-replication is missing"),
    Specimen(config_never_loaded, [create(), edit(config="cache=2")], "crash-after", r"\+ +started-with: cache=1"),
    Specimen(job_started_twice, [create()], "lost-reply", r"Job import-.* exists twice"),
    Specimen(swallowed_conflict, [create()], "conflict", r"- +topology: single"),
    Specimen(recreated_on_any_error, [create(), edit(config="cache=2")], "conflict", r"shop-config was created twice"),
    Specimen(password_in_memory, [create()], "restart", r"patch secrets/shop-admin"),
]
