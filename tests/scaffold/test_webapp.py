from pathlib import Path

from ctrlrt.api.apps.v1 import Deployment
from ctrlrt.api.core.v1 import Event, Service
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
        [condition] = (await get(webapp.WebApp)).status.conditions
        return condition.status, condition.observed_generation

    spec = webapp.WebAppSpec(image="shop:1", replicas=2)
    app = await client.create(webapp.WebApp(metadata=ObjectMeta(name="shop", namespace=namespace), spec=spec))
    deployment, service = await get(Deployment), await get(Service)
    assert (deployment.spec.replicas, deployment.spec.template.spec.containers[0].image) == (2, "shop:1")
    assert (service.spec.selector, service.spec.ports[0].target_port) == (deployment.spec.selector.match_labels, 8080)
    assert await ready() == ("False", 1)

    counts = dict.fromkeys(("replicas", "updatedReplicas", "readyReplicas", "availableReplicas"), 2)
    await client.patch_status(deployment, {"status": {"observedGeneration": 1, **counts}})
    assert await ready() == ("True", 1)

    await client.patch(app, {"spec": {"image": "shop:2"}}, guarded=False)
    assert await ready() == ("False", 2)
    assert (await get(Deployment)).spec.template.spec.containers[0].image == "shop:2"

    await client.delete(app)
    await settled(manager)
    assert await client.find(webapp.WebApp, "shop", namespace=namespace) is None
    events = await eventually(lambda: client.list(Event, namespace=namespace, fields={"involvedObject.kind": "WebApp"}))
    assert [event.reason for event in events] == ["Deregistered"]
