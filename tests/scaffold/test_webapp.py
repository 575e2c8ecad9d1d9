from pathlib import Path

import ctrlrt
from ctrlrt.api.apps.v1 import Deployment
from ctrlrt.api.core.v1 import Event, Service, ServicePort, ServiceSpec
from ctrlrt.api.meta.v1 import ObjectMeta
from ctrlrt.testing import eventually, settled
from examples import webapp


def test_it_fits_in_fifty_lines():
    assert sum(bool(line.strip()) for line in Path(webapp.__file__).read_text().splitlines()) <= 50


async def test_a_web_app_rolls_out_becomes_ready_and_cleans_up(start, client, namespace):
    manager = await start(webapp.setup, under_role=True)

    async def get(kind):
        await settled(manager)
        return await client.get(kind, "shop", namespace=namespace)

    async def ready():
        condition = ctrlrt.find_condition((await get(webapp.WebApp)).status.conditions, "Ready")
        return condition.status, condition.observed_generation

    spec = webapp.WebAppSpec(image="shop:1", replicas=2)
    app = await client.create(webapp.WebApp(metadata=ObjectMeta(name="shop", namespace=namespace), spec=spec))
    deployment, service = await get(Deployment), await get(Service)
    assert (deployment.spec.replicas, deployment.spec.template.spec.containers[0].image) == (2, "shop:1")
    assert (service.spec.selector, service.spec.ports[0].target_port) == (deployment.spec.selector.match_labels, 8080)
    assert await ready() == ("False", 1)

    counts = dict.fromkeys(("replicas", "updatedReplicas", "readyReplicas", "availableReplicas"), 2)
    conditions = [
        {"type": "Available", "status": "True"},
        {"type": "Progressing", "status": "True", "reason": "NewReplicaSetAvailable"},
    ]
    await client.patch_status(deployment, {"status": {"observedGeneration": 1, "conditions": conditions, **counts}})
    assert await ready() == ("True", 1)

    await client.patch(app, {"spec": {"image": "shop:2"}}, guarded=False)
    assert await ready() == ("False", 2)
    assert (await get(Deployment)).spec.template.spec.containers[0].image == "shop:2"

    await client.delete(app)
    await settled(manager)
    assert await client.find(webapp.WebApp, "shop", namespace=namespace) is None
    events = await eventually(lambda: client.list(Event, namespace=namespace, fields={"involvedObject.kind": "WebApp"}))
    assert [event.reason for event in events] == ["Deregistered"]


async def test_a_web_app_does_not_look_ready_before_it_is_reconciled(control_plane, client, namespace):
    control_plane.install_crds([ctrlrt.crd_for(webapp.WebApp)])
    spec = webapp.WebAppSpec(image="shop:1")
    app = await client.create(webapp.WebApp(metadata=ObjectMeta(name="shop", namespace=namespace), spec=spec))
    assert app.to_dict()["status"]["observedGeneration"] == -1
    assert not ctrlrt.health(app).ready


async def test_web_apps_of_the_first_release_keep_their_children_and_can_be_deleted(
    start, control_plane, client, namespace
):
    control_plane.install_crds([ctrlrt.crd_for(webapp.WebApp)])
    apps = []
    for name in ("running", "terminating"):
        metadata = ObjectMeta(name=name, namespace=namespace, finalizers=["example.com/webapp"])
        apps.append(await client.create(webapp.WebApp(metadata=metadata, spec=webapp.WebAppSpec(image="shop:1"))))
    service = Service(metadata=ObjectMeta(name="running"), spec=ServiceSpec(ports=[ServicePort(port=80)]))
    service = await client.ensure(service, owner=apps[0])
    await client.delete(apps[1])

    manager = await start(webapp.setup, under_role=True)
    await settled(manager)
    assert [app.metadata.name for app in await client.list(webapp.WebApp, namespace=namespace)] == ["running"]
    joined = await client.get(Service, "running", namespace=namespace)
    assert (joined.metadata.uid, joined.spec.selector) == (service.metadata.uid, {"example.com/webapp": "running"})

    await client.delete(apps[0])
    await settled(manager)
    assert await client.list(webapp.WebApp, namespace=namespace) == []
