"""A parent kind, and what the tests of its status and its echoes share."""

import ctrlrt
from ctrlrt.api.core.v1 import ConfigMap
from ctrlrt.api.meta.v1 import ObjectMeta


class ShopSpec(ctrlrt.Model):
    size: int = 1
    region: str = "north"


class ShopStatus(ctrlrt.ReadyStatus):
    bucket: str = ""


class Shop(ctrlrt.Resource, api_version="status.example.com/v1"):
    spec: ShopSpec = ShopSpec()
    status: ShopStatus = ShopStatus()


def shop(namespace, **spec):
    return Shop(metadata=ObjectMeta(name="s", namespace=namespace), spec=ShopSpec(**spec))


def settings(name="c", **data):
    return ConfigMap(metadata=ObjectMeta(name=name), data=data)


async def edit(client, namespace, **spec):
    return await client.patch(shop(namespace), {"spec": spec}, guarded=False)


async def read(client, namespace):
    return await client.get(Shop, "s", namespace=namespace)


def states(parent):
    return {each.type: each.status for each in parent.status.conditions}


def ready(parent):
    return ctrlrt.find_condition(parent.status.conditions, "Ready")
