"""What the contract suite shares. `client` is in turn a live, a cached and a fake one; `wire` has its requests."""

from typing import Annotated, Any

import pytest
from pydantic import Field

import ctrlrt
from ctrlrt.api.apps.v1 import Deployment
from ctrlrt.api.core.v1 import ConfigMap
from ctrlrt.testing import FakeClient
from ctrlrt.testing._starting import Starter


class Part(ctrlrt.Model):
    name: str
    size: int | None = None


class GadgetSpec(ctrlrt.Model):
    color: str | None = None
    replicas: Annotated[int, Field(ge=0)] = 1
    parts: Annotated[list[Part], ctrlrt.ListType("map", "name")] = []
    tags: list[str] = []
    values: dict[str, Any] = {}


class GadgetStatus(ctrlrt.Model):
    phase: str | None = None
    replicas: int | None = None


@ctrlrt.crd(scale=ctrlrt.ScaleSubresource(), selectable_fields=[".spec.color"])
class Gadget(ctrlrt.Resource, api_version="contract.example.com/v1"):
    spec: GadgetSpec = GadgetSpec()
    status: GadgetStatus = GadgetStatus()


class Region(ctrlrt.Resource, api_version="contract.example.com/v1", namespaced=False):
    details: str | None = None


KINDS = [Gadget, Region]


@pytest.fixture(scope="module")
def crds(control_plane):
    control_plane.install_crds(map(ctrlrt.crd_for, KINDS))


@pytest.fixture
async def real(proxy, crds):
    async with ctrlrt.Client(ctrlrt.Config.load(proxy.kubeconfig)) as client:
        yield client


@pytest.fixture
async def cached(proxy, crds, namespace):
    def setup(manager):
        for kind in (ConfigMap, *KINDS):  # So that a cached object equals the reply to its write.
            manager.cache.configure(kind, managed_fields=True)

    starter = Starter(ctrlrt.Config.load(proxy.kubeconfig), namespace)
    yield (await starter(setup)).client
    await starter.aclose()


@pytest.fixture
def fake():
    return FakeClient(kinds=KINDS)


@pytest.fixture(params=["real", "cached", "fake"])
def client(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def wire(request, client):
    return client if isinstance(client, FakeClient) else request.getfixturevalue("proxy")


@pytest.fixture
def new(namespace):
    """Makes an object in the test's namespace, without creating it."""

    def make(kind=ConfigMap, name="a", metadata=None, **fields):
        return kind(metadata={"name": name, "namespace": namespace, **(metadata or {})}, **fields)

    return make


async def read(client, obj):
    return await client.get(type(obj), obj.metadata.name, namespace=obj.metadata.namespace)


async def exists(client, obj):
    return await client.find(type(obj), obj.metadata.name, namespace=obj.metadata.namespace) is not None


async def meddle(client, obj, patch):
    """Somebody else's change, of which `obj` knows nothing."""
    return await client.patch(obj, patch, guarded=False, field_manager="somebody")


def deployment(new, **container):
    labels = {"app": "web"}
    pod = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "web", "image": "web:1", **container}]}}
    return new(Deployment, spec={"selector": {"match_labels": labels}, "template": pod})
