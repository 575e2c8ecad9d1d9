"""The troubleshooting guide's cure for a fight with an autoscaler keeps the replicas."""

import pytest

from ctrlrt import Conflict
from ctrlrt.api.apps.v1 import Deployment
from ctrlrt.api.core.v1 import ConfigMap, Container
from ctrlrt.api.meta.v1 import ObjectMeta
from tests.test_docs import load

ensure_autoscaled = load("docs/troubleshooting.md", None).ensure_autoscaled


def web(replicas=None, image="web:1"):
    deployment = Deployment(metadata=ObjectMeta(name="web"))
    deployment.spec.replicas = replicas
    deployment.spec.selector.match_labels = deployment.spec.template.metadata.labels = {"app": "web"}
    deployment.spec.template.spec.containers = [Container(name="web", image=image)]
    return deployment


@pytest.fixture
async def owner(client, namespace):
    return await client.create(ConfigMap(metadata=ObjectMeta(name="owner", namespace=namespace)))


@pytest.fixture
def autoscale(control_plane, namespace):
    def scale(replicas):
        path = f"/apis/apps/v1/namespaces/{namespace}/deployments/web/scale"
        wanted = control_plane.request("GET", path) | {"spec": {"replicas": replicas}}
        control_plane.request("PUT", f"{path}?fieldManager=autoscaler", wanted)

    return scale


async def test_only_dropping_the_field_resets_it(client, owner):
    await client.ensure(web(9), owner=owner)

    assert (await client.ensure(web(), owner=owner)).spec.replicas == 1


@pytest.mark.parametrize("last_writer", ["operator", "autoscaler"])
@pytest.mark.parametrize("created", [False, True])
async def test_the_replicas_stay_and_the_autoscaler_has_them(client, owner, namespace, autoscale, last_writer, created):
    if created:
        made = web(9)
        made.metadata.namespace = namespace
        await client.create(made)
    # The second round follows an operator that took the field back.
    for _ in range(2):
        await client.ensure(web(9 if last_writer == "operator" else 3), owner=owner)
        if last_writer == "autoscaler":
            autoscale(9)

        live = await ensure_autoscaled(client, web(), owner)
        again = await ensure_autoscaled(client, web(), owner)
        assert (live.spec.replicas, again.metadata.resource_version) == (9, live.metadata.resource_version)
        assert (await ensure_autoscaled(client, web(image="web:2"), owner)).spec.replicas == 9
        autoscale(12)
        assert (await ensure_autoscaled(client, web(image="web:3"), owner)).spec.replicas == 12


async def test_a_stale_read_does_not_undo_the_autoscaler(client, owner, autoscale, monkeypatch):
    await client.ensure(web(3), owner=owner)
    find = client.find

    async def find_then_scale(*arguments, **options):
        found = await find(*arguments, **options)
        autoscale(9)
        return found

    with monkeypatch.context() as patch:
        patch.setattr(client, "find", find_then_scale)
        with pytest.raises(Conflict):
            await ensure_autoscaled(client, web(), owner)

    assert (await ensure_autoscaled(client, web(), owner)).spec.replicas == 9
