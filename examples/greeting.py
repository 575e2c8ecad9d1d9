"""Keeps a ConfigMap for each Greeting. Run it with `python examples/greeting.py --install-crds`."""

import ctrlrt
from ctrlrt.api.core.v1 import ConfigMap
from ctrlrt.api.meta.v1 import ObjectMeta


class GreetingSpec(ctrlrt.Model):
    message: str


class GreetingStatus(ctrlrt.Model):
    observed_generation: int | None = None


class Greeting(ctrlrt.Resource, api_version="example.com/v1"):
    spec: GreetingSpec
    status: GreetingStatus = GreetingStatus()


def setup(manager: ctrlrt.Manager) -> None:
    client = manager.client

    async def reconcile(greeting: Greeting) -> None:
        metadata = ObjectMeta(name=greeting.metadata.name)
        await client.ensure(ConfigMap(metadata=metadata, data={"message": greeting.spec.message}), owner=greeting)
        greeting.status.observed_generation = greeting.metadata.generation
        await client.patch_status(greeting)

    manager.crds(Greeting)
    manager.controller(Greeting, workers=4, plannable=True).owns(ConfigMap).complete_with_object(reconcile)


if __name__ == "__main__":
    ctrlrt.run(setup)
