"""mirror.py, written with children: it also prunes and reports `Ready`. Run `python -m examples.mirror_children`."""

import ctrlrt
from ctrlrt.api.core.v1 import ConfigMap
from ctrlrt.api.meta.v1 import ObjectMeta
from examples.mirror import WidgetSpec


class Widget(ctrlrt.Resource, api_version="bench.ctrlrt.dev/v1"):
    spec: WidgetSpec
    status: ctrlrt.ReadyStatus = ctrlrt.ReadyStatus()


async def reconcile(widget: Widget, children: ctrlrt.Children) -> None:
    data = {"message": widget.spec.message, "replicas": str(sum(part.replicas for part in widget.spec.parts))}
    await children.ensure(ConfigMap(metadata=ObjectMeta(name=widget.metadata.name), data=data))
    await children.prune()


def setup(manager: ctrlrt.Manager) -> None:
    manager.crds(Widget)
    manager.controller(Widget, workers=16, plannable=True).owns(ConfigMap).complete_with_children(reconcile)


if __name__ == "__main__":
    ctrlrt.run(setup)
