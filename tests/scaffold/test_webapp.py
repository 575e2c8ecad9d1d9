from pathlib import Path

import ctrlrt
from ctrlrt.api.core.v1 import Service, ServicePort, ServiceSpec
from ctrlrt.api.meta.v1 import ObjectMeta
from ctrlrt.testing import settled
from examples import webapp


def test_it_fits_in_fifty_lines():
    assert sum(bool(line.strip()) for line in Path(webapp.__file__).read_text().splitlines()) <= 50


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
