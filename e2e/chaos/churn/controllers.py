"""Runs beside the fleet_sync example. It uses only the public API, and notes all that follows from a deletion."""

from typing import Any

import anyio

import ctrlrt
from ctrlrt.api.core.v1 import ConfigMap, ServiceAccount
from ctrlrt.api.meta.v1 import ObjectMeta
from e2e.chaos.churn.journal import Journal, Settings

MEMBER_LABEL, PROBE_LABEL, FINALIZER = "chaos.ctrlrt.dev/member", "chaos.ctrlrt.dev/probe", "chaos.ctrlrt.dev/clean-up"


class OrderSpec(ctrlrt.Model):
    message: str
    part: str


class Order(ctrlrt.Resource, api_version="chaos.ctrlrt.dev/v1"):
    spec: OrderSpec
    status: ctrlrt.ReadyStatus = ctrlrt.ReadyStatus()


class Part(ConfigMap):
    """A model of its own, so that its cache settings leave the example's ConfigMaps alone."""


class Witness:
    def __init__(self, journal: Journal) -> None:
        self.note = journal.note

    def deletions(self, event: ctrlrt.Event[Any]) -> bool:
        if event.type == "delete":
            self.note("delete event", event.metadata.name)
        return True

    async def stay(self, name: str, message: str) -> None:
        self.note("task began", name, message)
        try:
            await anyio.sleep_forever()
        finally:
            # Its end takes a moment, in which a successor that did not wait would begin.
            with anyio.CancelScope(shield=True):
                await anyio.sleep(0.1)
            self.note("task ended", name)


def setup(manager: ctrlrt.Manager, settings: Settings) -> None:
    witness = Witness(Journal(settings.journal))
    _serve_orders(manager, witness)
    _serve_probes(manager, witness)


def _serve_orders(manager: ctrlrt.Manager, witness: Witness) -> None:
    """An Order has a child, a task, and a receipt without an owner, which only the finalizer's clean-up removes."""
    client = manager.client

    async def fill(order: Order, children: ctrlrt.Children) -> None:
        receipt = ObjectMeta(name=f"{order.metadata.name}-receipt", namespace=order.metadata.namespace)
        await client.ensure(ServiceAccount(metadata=receipt))
        await children.ensure(Part(metadata=ObjectMeta(name=order.spec.part), data={"message": order.spec.message}))
        await children.prune()

    async def withdraw(order: Order) -> None:
        name, namespace = order.metadata.name, order.metadata.namespace
        witness.note("clean-up", name)
        await client.delete(ServiceAccount, f"{name}-receipt", namespace=namespace, missing_ok=True)

    async def look(request: ctrlrt.Request) -> None:
        if await client.find(Order, request.name, namespace=request.namespace) is None:
            witness.note("read as missing", request.name)

    async def stay(order: Order) -> None:
        await witness.stay(order.metadata.name, order.spec.message)

    manager.crds(Order)
    manager.cache.configure(Order, sharded=True)
    manager.cache.configure(Part, sharded=True)
    (
        manager.controller(Order, name="orders", workers=4, predicates=[witness.deletions])
        .owns(Part, predicates=[witness.deletions])
        .watches(ServiceAccount, lambda _: (), predicates=[witness.deletions])
        .complete_with_children(fill, finalizer=ctrlrt.Finalizer(FINALIZER, withdraw))
    )
    manager.controller(Order, name="order-reads").complete(look)
    manager.controller(Order, name="order-tasks").complete_with_task(stay)


def _serve_probes(manager: ctrlrt.Manager, witness: Witness) -> None:
    """A probe is a labelled ConfigMap in a member. It gets its message back in an annotation, and has a task."""
    members = manager.clusters(ctrlrt.KubeconfigSecrets(labels=MEMBER_LABEL))
    members.cache.configure(ConfigMap, labels=PROBE_LABEL)

    async def answer(probe: ConfigMap) -> None:
        probe.metadata.annotations["answer"] = probe.data["message"]
        await ctrlrt.current_member().client.patch(probe)

    async def look(request: ctrlrt.ClusterRequest) -> None:
        if await members[request.cluster].client.find(ConfigMap, request.name, namespace=request.namespace) is None:
            witness.note("read as missing", request.name)

    async def let_go(probe: ConfigMap) -> None:
        witness.note("clean-up", probe.metadata.name)

    async def stay(probe: ConfigMap) -> None:
        await witness.stay(probe.metadata.name, probe.data["message"])

    probes = manager.controller(ConfigMap, name="probes", cluster=members, predicates=[witness.deletions])
    probes.complete_with_object(answer, finalizer=ctrlrt.Finalizer(FINALIZER, let_go))
    manager.controller(ConfigMap, name="probe-reads", cluster=members).complete(look)
    manager.controller(ConfigMap, name="probe-tasks", cluster=members).complete_with_task(stay)
