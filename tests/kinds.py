"""Kinds and small builders that the runtime's tests share."""

from typing import Any

import ctrlrt
from ctrlrt.api.core.v1 import ConfigMap
from ctrlrt.api.meta.v1 import ObjectMeta


class GadgetSpec(ctrlrt.Model):
    size: Any = 0
    color: str = ""


class GadgetStatus(ctrlrt.Model):
    note: str = ""


class Gadget(ctrlrt.Resource, api_version="runtime.example.com/v1"):
    spec: GadgetSpec = GadgetSpec()
    status: GadgetStatus = GadgetStatus()


class GadgetV2(Gadget, api_version="runtime.example.com/v2", kind="Gadget"):
    pass


class StrictSpec(ctrlrt.Model):
    size: int = 0
    color: str = ""


class StrictGadget(Gadget):
    """A model that the server does not hold objects to."""

    spec: StrictSpec = StrictSpec()


def gadget(namespace, name="g", labels=None, finalizers=(), **spec):
    metadata = ObjectMeta(name=name, namespace=namespace, labels=labels or {}, finalizers=list(finalizers))
    return Gadget(metadata=metadata, spec=GadgetSpec(**spec))


def config_map(namespace, name="c", labels=None, **data):
    return ConfigMap(metadata=ObjectMeta(name=name, namespace=namespace, labels=labels or {}), data=data)


def names(objects):
    return [obj.metadata.name for obj in objects]


class Spy:
    """A reconciler that notes its keys, and a handler that notes its events."""

    def __init__(self):
        self.keys, self.events = [], []

    async def reconcile(self, key):
        self.keys.append(key)

    def handle(self, event):
        self.events.append(event)
        return [event.request]

    @property
    def names(self):
        return [key.name for key in self.keys]

    @property
    def history(self):
        return [(event.type, event.request.name) for event in self.events]

    def watch(self, manager, kind, name="spy", **options):
        return manager.controller(None, name=name).watches(kind, self.handle, **options).complete(self.reconcile)
