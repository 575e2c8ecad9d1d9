"""Acto's bugs: the operator reaches a spec from nothing, but not from the spec before it."""

from ctrlrt.api.apps.v1 import Deployment
from ctrlrt.api.core.v1 import ConfigMap, Service
from tests.zoo.specimen import Specimen, Store, create, edit, named, owned


def label_never_removed(manager, fixed):
    """The spec's labels are merged into the Service's, so one that leaves the spec stays."""

    async def reconcile(store):
        def label(service):
            service.metadata.labels = store.spec.labels if fixed else service.metadata.labels | store.spec.labels

        blank = Service(metadata=named(store, "clients"), spec={"ports": [{"port": 5432}]})
        await manager.client.create_or_update(owned(blank, store), label)

    manager.controller(Store).owns(Service).complete_with_object(reconcile)


def edit_ignored(manager, fixed):
    """A child is created, and never updated."""

    async def reconcile(store, children):
        labels = {"store": store.metadata.name}
        pod = {"containers": [{"name": "server", "image": "example.com/store:1"}]}
        template = {"metadata": {"labels": labels}, "spec": pod}
        spec = {"replicas": store.spec.members, "selector": {"matchLabels": labels}, "template": template}
        write = children.ensure if fixed else children.create_once
        await write(Deployment(metadata=named(store, "server"), spec=spec))
        await children.prune()

    manager.controller(Store).owns(Deployment).complete_with_children(reconcile)


def feature_never_disabled(manager, fixed):
    """Turning a feature off leaves its child behind."""

    async def reconcile(store, children):
        if store.spec.monitored:
            await children.ensure(ConfigMap(metadata=named(store, "alerts"), data={"down": "up == 0"}))
        if fixed:
            await children.prune()

    manager.controller(Store).owns(ConfigMap).complete_with_children(reconcile)


def no_way_back(manager, fixed):
    """A bad spec leads to a phase that a good one does not leave."""

    async def reconcile(store):
        if not fixed and store.status.phase == "Failed":
            return
        if "=" in store.spec.config:
            config = ConfigMap(metadata=named(store, "config"), data={"config": store.spec.config})
            await manager.client.ensure(config, owner=store)
            store.status.phase = "Ready"
        else:
            store.status.phase = "Failed"
        await manager.client.patch_status(store)

    manager.controller(Store).owns(ConfigMap).complete_with_object(reconcile)


SPECIMENS = [
    Specimen(label_never_removed, [create(labels={"tier": "gold"}), edit(labels={})], "last-spec", r"tier: gold"),
    Specimen(edit_ignored, [create(), edit(members=3)], "last-spec", r"replicas: 3"),
    Specimen(feature_never_disabled, [create(monitored=True), edit(monitored=False)], "last-spec", r"shop-alerts"),
    Specimen(no_way_back, [create(config="cache"), edit(config="cache=2")], "last-spec", r"phase: Failed"),
]
