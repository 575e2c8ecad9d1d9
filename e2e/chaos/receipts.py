"""Runs beside the mirror example. A Widget's receipt has no owner, so only the finalizer's clean-up removes it."""

import ctrlrt
from ctrlrt.api.core.v1 import ConfigMap
from ctrlrt.api.meta.v1 import ObjectMeta

WIDGET = ctrlrt.GroupVersionKind("bench.ctrlrt.dev", "v1", "Widget")


def setup(manager: ctrlrt.Manager) -> None:
    client = manager.client

    async def issue(widget: ctrlrt.Unstructured) -> None:
        metadata = ObjectMeta(name=f"receipt-{widget.metadata.uid}", namespace=widget.metadata.namespace)
        await client.ensure(ConfigMap(metadata=metadata))

    async def withdraw(widget: ctrlrt.Unstructured) -> None:
        name, namespace = f"receipt-{widget.metadata.uid}", widget.metadata.namespace
        await client.delete(ConfigMap, name, namespace=namespace, missing_ok=True)

    finalizer = ctrlrt.Finalizer("chaos.ctrlrt.dev/receipt", withdraw)
    manager.controller(WIDGET, name="receipts", workers=4).complete_with_object(issue, finalizer=finalizer)
