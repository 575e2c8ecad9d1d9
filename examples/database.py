"""Runs a made-up database. Start it with `ctrlrt-manager --controllers examples/database.py:setup --install-crds`."""

import hashlib
import secrets
from functools import partial

import anyio

import ctrlrt
from ctrlrt.api.apps.v1 import StatefulSet
from ctrlrt.api.batch.v1 import Job, JobSpec
from ctrlrt.api.core import v1 as core
from ctrlrt.api.meta.v1 import ObjectMeta
from ctrlrt.api.policy.v1 import PodDisruptionBudget, PodDisruptionBudgetSpec
from ctrlrt.api.rbac.v1 import ClusterRole, PolicyRule

BUCKETS = anyio.Path("buckets")  # A folder stands in for a cloud's object store, where the data lives.


class DatabaseSpec(ctrlrt.Model):
    image: str
    tls_secret: str
    replicas: int = 1
    min_available: int | None = None
    settings: dict[str, str] = {}
    users: set[str] = set()


class Database(ctrlrt.Resource, api_version="example.com/v1"):
    spec: DatabaseSpec
    status: ctrlrt.ReadyStatus = ctrlrt.ReadyStatus()


def password(name: str) -> core.Secret:
    return core.Secret(metadata=ObjectMeta(name=name), string_data={"PASSWORD": secrets.token_urlsafe()})


def pod(db: Database, command: str, restart_policy: str) -> core.PodTemplateSpec:
    container = core.Container(name="database", image=db.spec.image, args=[command, f"--bucket={db.metadata.uid}"])
    container.env_from.append(core.EnvFromSource(config_map_ref=core.ConfigMapEnvSource(name=db.metadata.name)))
    container.env_from.append(core.EnvFromSource(secret_ref=core.SecretEnvSource(name=f"{db.metadata.name}.admin")))
    return core.PodTemplateSpec(spec=core.PodSpec(containers=[container], restart_policy=restart_policy))


def stateful_set(db: Database, labels: dict[str, str], tls: core.Secret) -> StatefulSet:
    template = pod(db, "serve", "Always")
    template.spec.volumes = [core.Volume(name="tls", secret=core.SecretVolumeSource(secret_name=tls.metadata.name))]
    template.spec.containers[0].volume_mounts = [core.VolumeMount(name="tls", mount_path="/tls")]
    digest = hashlib.sha256(repr((sorted(db.spec.settings.items()), tls.data["tls.crt"])).encode()).hexdigest()
    template.metadata = ObjectMeta(labels=labels, annotations={"example.com/digest": digest})  # A change rolls Pods.
    servers = StatefulSet(metadata=ObjectMeta(name=db.metadata.name))
    servers.spec.replicas, servers.spec.service_name = db.spec.replicas, db.metadata.name
    servers.spec.selector.match_labels, servers.spec.template = labels, template
    return servers


async def reconcile(db: Database, children: ctrlrt.Children, planning: bool = False) -> None:
    name, namespace = db.metadata.name, db.metadata.namespace
    metadata, labels = ObjectMeta(name=name), {"example.com/database": name}
    # The UID is the idempotency key: a retry finds the same bucket, and a later Database of this name gets another.
    if not planning:  # `ctrlrt plan` cannot hold back a call to the outside.
        await (BUCKETS / db.metadata.uid).mkdir(parents=True, exist_ok=True)
    for account in ["admin", *(f"user.{user}" for user in sorted(db.spec.users))]:
        await children.create_once(password(f"{name}.{account}"))
    await children.ensure(core.ConfigMap(metadata=metadata, data=db.spec.settings))
    headless = core.ServiceSpec(cluster_ip="None", selector=labels, ports=[core.ServicePort(port=5432)])
    await children.ensure(core.Service(metadata=metadata, spec=headless))

    unique = f"database.{namespace}.{name}"  # A namespace has no dot, so no other Database gets this name.
    address = {"host": f"{name}.{namespace}.svc"}
    await children.ensure(core.ConfigMap(metadata=ObjectMeta(name=unique, namespace="kube-public"), data=address))
    read_nodes = PolicyRule(api_groups=[""], resources=["nodes"], verbs=["get"])
    await children.ensure(ClusterRole(metadata=ObjectMeta(name=unique), rules=[read_nodes]))

    migration = Job(metadata=metadata, spec=JobSpec(template=pod(db, "migrate", "Never")))
    if not ctrlrt.health(await children.ensure(migration, recreate=True)).ready:  # A new image needs a new Job.
        return  # Nothing is pruned, so the old Pods keep serving.
    tls = await children.client.get(core.Secret, db.spec.tls_secret, namespace=namespace)
    servers = await children.ensure(stateful_set(db, labels, tls))
    if db.spec.min_available is not None:
        budget = PodDisruptionBudgetSpec(min_available=db.spec.min_available, selector=servers.spec.selector)
        await children.ensure(PodDisruptionBudget(metadata=metadata, spec=budget))
    await children.prune()


async def delete_bucket(db: Database, planning: bool) -> None:
    if not planning and await (bucket := BUCKETS / db.metadata.uid).exists():
        await bucket.rmdir()  # Like an object store, it refuses while the bucket holds data.


def setup(manager: ctrlrt.Manager) -> None:
    manager.crds(Database)
    manager.permissions(core.Node, verbs=["get"])  # RBAC lets an operator grant only what it may do itself.
    controller = manager.controller(Database, workers=4, plannable=True)
    controller.references(core.Secret, lambda db: [db.spec.tls_secret])
    for kind in (core.Secret, core.ConfigMap, core.Service, ClusterRole, Job, StatefulSet, PodDisruptionBudget):
        controller.owns(kind)
    finalizer = ctrlrt.Finalizer("example.com/bucket", partial(delete_bucket, planning=manager.planning))
    controller.complete_with_children(partial(reconcile, planning=manager.planning), finalizer=finalizer)
