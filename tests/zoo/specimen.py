"""What the zoo's operators share: one custom kind, the steps that edit it, and a cloud."""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import ctrlrt
from ctrlrt.api.core.v1 import PersistentVolumeClaim
from ctrlrt.api.meta.v1 import ObjectMeta


class StoreSpec(ctrlrt.Model):
    members: int = 1
    config: str = "cache=1"
    labels: dict[str, str] = {}
    monitored: bool = False


class StoreStatus(ctrlrt.ReadyStatus):
    phase: str = ""
    config_map: str = ""
    bucket: str = ""
    ready_since: str = ""


class Store(ctrlrt.Resource, api_version="zoo.example.com/v1"):
    spec: StoreSpec = StoreSpec()
    status: StoreStatus = StoreStatus()


class Cloud:
    """Buckets outside Kubernetes. Each namespace has an account of its own."""

    def __init__(self):
        self._buckets = {}

    def create(self, account, tag):
        bucket = f"bucket-{secrets.token_hex(6)}"
        self._buckets[bucket] = (account, tag)
        return bucket

    def find(self, account, tag):
        return next((bucket for bucket, key in self._buckets.items() if key == (account, tag)), None)

    def delete(self, account, tag):
        self._buckets.pop(self.find(account, tag), None)

    def count(self, account):
        return sum(owner == account for owner, _ in self._buckets.values())


cloud = Cloud()


@dataclass(frozen=True)
class Specimen:
    """An operator with one bug. `operator(manager, fixed=True)` wires its corrected twin."""

    operator: Callable
    steps: Sequence[Callable]
    found_by: str
    """The sort of disturbance that must show the bug."""
    symptom: str
    """A regular expression for the difference that the failure must name."""
    observe: Callable | None = None


def create(**spec):
    async def create(client, namespace):
        await client.create(Store(metadata=ObjectMeta(name="shop", namespace=namespace), spec=StoreSpec(**spec)))

    return create


def edit(**spec):
    async def edit(client, namespace):
        store = await client.get(Store, "shop", namespace=namespace)
        for name, value in spec.items():
            setattr(store.spec, name, value)
        await client.patch(store, guarded=False)

    return edit


async def delete(client, namespace):
    await client.delete(Store, "shop", namespace=namespace)


def named(store, suffix, **fields):
    return ObjectMeta(name=f"{store.metadata.name}-{suffix}", namespace=store.metadata.namespace, **fields)


def owned(obj, store):
    ctrlrt.set_controller_reference(obj, owner=store)
    return obj


def claim(metadata):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    return PersistentVolumeClaim(metadata=metadata, spec=spec)
