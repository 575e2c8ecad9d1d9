import base64
from contextlib import aclosing

import anyio
import pytest

import ctrlrt
from ctrlrt._cli.tool import main
from ctrlrt._client import listing
from ctrlrt._crds.updating import HISTORY
from ctrlrt._http.rest import Rest
from ctrlrt._manager import migrating
from ctrlrt._telemetry.clock import Clock
from ctrlrt.api.meta.v1 import ObjectMeta
from ctrlrt.testing import eventually


class Spec(ctrlrt.Model):
    a: int | None = None
    b: int | None = None
    c: int | None = None


class World:
    """Three objects that are stored as v1, under a CRD that now stores v2 and no longer serves v1."""

    def __init__(self, plane, config, client, namespace):
        self.plane, self.config, self.client, self.namespace = plane, config, client, namespace
        self.group = f"{namespace}.example.com"
        self.name = f"parts.{self.group}"
        self.path = f"/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{self.name}"
        self.objects = f"/apis/{self.group}/v2/namespaces/{namespace}/parts"
        self.old, self.retired, self.new = self.model("v1"), self.model("v1", served=False), self.model("v2")

    def model(self, version, served=True):
        @ctrlrt.crd(served=served)
        class Part(ctrlrt.Resource, api_version=f"{self.group}/{version}"):
            spec: Spec

        return Part

    def part(self, model, name, **spec):
        return model(metadata=ObjectMeta(name=name, namespace=self.namespace), spec=Spec(**spec))

    async def install(self, *kinds):
        manager = ctrlrt.Manager(self.config, install_crds=True)
        manager.crds(*kinds)
        async with manager:
            pass

    async def command(self, kind=None):
        return await anyio.to_thread.run_sync(
            main, ["migrate", kind or self.name, f"--kubeconfig={self.plane.kubeconfig}"]
        )

    async def migrate(self, progress):
        async with aclosing(Rest(self.config, clock=Clock())) as rest:
            return await migrating.Migration(rest, self.plane.request("GET", self.path), progress).run()

    def stored_versions(self):
        return self.plane.request("GET", self.path)["status"]["storedVersions"]

    def in_etcd(self, name):
        key = base64.b64encode(f"/registry/{self.group}/parts/{self.namespace}/{name}".encode()).decode()
        value = base64.b64decode(self.plane._call_etcd("/v3/kv/range", {"key": key})["kvs"][0]["value"])
        return "v2" if value.startswith(f'{{"apiVersion":"{self.group}/v2"'.encode()) else "v1"


@pytest.fixture
async def world(control_plane, config, client, namespace, monkeypatch):
    monkeypatch.setattr(migrating, "SETTLE", 0)
    monkeypatch.setattr(listing, "PAGE_SIZE", 2)
    world = World(control_plane, config, client, namespace)
    await world.install(world.old)
    for name in "xyz":
        await client.apply(world.part(world.old, name, a=1, b=2), field_manager="user")
    await world.install(world.new, world.retired)
    return world


async def test_a_version_is_retired_with_no_change_of_content_or_owners(world, client, capsys):
    before = world.plane.request("GET", world.objects)["items"]
    assert world.in_etcd("x") == "v1"
    assert await world.command(f"Part.{world.group}") == 0
    assert "3/3 objects" in capsys.readouterr().err
    assert ([world.in_etcd(name) for name in "xyz"], world.stored_versions()) == (["v2"] * 3, ["v2"])
    after = world.plane.request("GET", world.objects)["items"]
    for old, new in zip(before, after, strict=True):
        old["metadata"]["resourceVersion"] = new["metadata"]["resourceVersion"]
        old["metadata"]["managedFields"][0]["apiVersion"] = f"{world.group}/v2"
    assert after == before
    assert await world.command() == 0
    assert world.plane.request("GET", world.objects)["items"] == after

    await world.install(world.new)
    with pytest.raises(ctrlrt.Conflict):
        await client.apply(world.part(world.new, "x", a=5), field_manager="rival")
    assert (await client.apply(world.part(world.new, "x", a=3), field_manager="user")).spec == Spec(a=3)


async def test_a_default_that_only_the_new_version_has_is_filled_in_and_gets_no_owner(world, client):
    versions = world.plane.request("GET", world.path)["spec"]["versions"]
    versions[0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]["c"]["default"] = 5
    world.plane.request("PATCH", world.path, {"spec": {"versions": versions}})
    await eventually(lambda: world.plane.request("PATCH", f"{world.objects}/z", {})["spec"].get("c"))
    assert await world.command() == 0
    assert (world.in_etcd("x"), world.stored_versions()) == ("v2", ["v2"])
    assert world.plane.request("GET", f"{world.objects}/x")["spec"] == {"a": 1, "b": 2, "c": 5}
    assert (await client.apply(world.part(world.new, "x", c=6), field_manager="user")).spec == Spec(c=6)


async def test_a_version_cannot_go_while_managed_fields_name_it(world, client):
    await world.install(world.new, world.old)
    for model, patch in [(world.old, {"b": 7}), (world.new, {"c": 8})]:
        await client.patch(await client.get(model, "x", namespace=world.namespace), {"spec": patch})
    assert await world.command() == 0
    assert [world.in_etcd(name) for name in "xyz"] == ["v2"] * 3
    with pytest.raises(ctrlrt.ConfigError, match="v1 would be removed while objects' managedFields"):
        await world.install(world.new)
    # Otherwise the CRD that the fixture installed would count as an earlier release's.
    world.plane.request("PATCH", world.path, {"metadata": {"annotations": {HISTORY: None, "team": "x"}}})
    await world.install(world.new, world.retired)
    assert await world.command() == 0
    await world.install(world.new)
    entries = world.plane.request("GET", f"{world.objects}/x")["metadata"]["managedFields"]
    owned = {entry["manager"]: set(entry["fieldsV1"]["f:spec"]) - {"."} for entry in entries}
    assert owned == {"user": {"f:a"}, "test": {"f:b", "f:c"}}


async def test_objects_may_change_or_go_meanwhile_but_the_crd_may_not(world):
    def disturb(outcome):
        if outcome.done == 0:
            world.plane.request("DELETE", f"{world.objects}/x")
            world.plane.request("PATCH", f"{world.objects}/y", {"spec": {"c": 9}})
            world.plane.request("PATCH", world.path, {"spec": {"names": {"shortNames": ["prt"]}}})

    with pytest.raises(ctrlrt.Error, match="changed meanwhile"):
        await world.migrate(disturb)
    assert world.stored_versions() == ["v1", "v2"]
    assert await world.command() == 0
    assert [item["spec"].get("c") for item in world.plane.request("GET", world.objects)["items"]] == [9, None]


async def test_an_object_that_a_webhook_would_change_or_refuses_keeps_the_old_version_listed(world, start, capsys):
    def setup(manager):
        async def mutate(admission):
            if admission.object.metadata.name == "x":
                admission.object.spec.a = 100
            if admission.object.metadata.name == "y":
                raise ctrlrt.webhook.Denied("frozen")

        manager.webhooks.defaulting(world.new, mutate)

    await start(setup)
    assert await world.command() == 1
    errors = capsys.readouterr().err
    assert "/x: a mutating webhook or policy would change its" in errors
    assert "frozen" in errors
    assert ([world.in_etcd(name) for name in "xyz"], world.stored_versions()) == (["v1", "v1", "v2"], ["v1", "v2"])


async def test_nothing_is_rewritten_into_a_version_that_lacks_a_field(world, capsys):
    versions = world.plane.request("GET", world.path)["spec"]["versions"]
    del versions[0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]["b"]
    world.plane.request("PATCH", world.path, {"spec": {"versions": versions}})
    assert await world.command() == 1
    assert "Part.spec.b would be dropped" in capsys.readouterr().err
    assert world.in_etcd("x") == "v1"
    assert await world.command("Nonesuch") == 1
    assert "no CRD defines the kind 'Nonesuch'" in capsys.readouterr().err
