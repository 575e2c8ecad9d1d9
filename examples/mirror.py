"""Mirrors each Widget into a ConfigMap. This is the operator that the benchmark measures."""

import ctrlrt
from ctrlrt.api.core.v1 import ConfigMap
from ctrlrt.api.meta.v1 import ObjectMeta


class Env(ctrlrt.Model):
    name: str
    value: str


class Part(ctrlrt.Model):
    name: str
    image: str
    replicas: int
    args: list[str] = []
    env: list[Env] = []


class WidgetSpec(ctrlrt.Model):
    message: str
    parts: list[Part] = []


class WidgetStatus(ctrlrt.Model):
    observed_generation: int | None = None


class Widget(ctrlrt.Resource, api_version="bench.ctrlrt.dev/v1"):
    spec: WidgetSpec
    status: WidgetStatus = WidgetStatus()


def setup(manager: ctrlrt.Manager) -> None:
    client = manager.client

    async def reconcile(widget: Widget) -> None:
        data = {"message": widget.spec.message, "replicas": str(sum(part.replicas for part in widget.spec.parts))}
        await client.ensure(ConfigMap(metadata=ObjectMeta(name=widget.metadata.name), data=data), owner=widget)
        widget.status.observed_generation = widget.metadata.generation
        await client.patch_status(widget)

    manager.crds(Widget)
    manager.controller(Widget, workers=16, plannable=True).owns(ConfigMap).complete_with_object(reconcile)


if __name__ == "__main__":
    ctrlrt.run(setup)
