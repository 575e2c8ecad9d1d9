"""A WebApp runs as a Deployment behind a Service, and says when it is ready."""

import ctrlrt
from ctrlrt.api.apps.v1 import Deployment
from ctrlrt.api.core.v1 import Container, Service, ServicePort, ServiceSpec
from ctrlrt.api.meta.v1 import Condition, ObjectMeta


class WebAppSpec(ctrlrt.Model):
    image: str
    replicas: int = 1
    port: int = 8080


class WebAppStatus(ctrlrt.Model):
    conditions: list[Condition] = []


@ctrlrt.crd(columns=[ctrlrt.PrinterColumn("Ready", '.status.conditions[?(@.type=="Ready")].status')])
class WebApp(ctrlrt.Resource, api_version="example.com/v1"):
    spec: WebAppSpec
    status: WebAppStatus = WebAppStatus()


def setup(manager: ctrlrt.Manager) -> None:
    client, recorder = manager.client, manager.recorder("webapp")

    async def reconcile(app: WebApp) -> None:
        metadata, labels = ObjectMeta(name=app.metadata.name), {"example.com/webapp": app.metadata.name}
        deployment = Deployment(metadata=metadata)
        deployment.spec.replicas = app.spec.replicas
        deployment.spec.selector.match_labels = deployment.spec.template.metadata.labels = labels
        deployment.spec.template.spec.containers = [Container(name="web", image=app.spec.image)]
        live = await client.ensure(deployment, owner=app)
        ports = [ServicePort(port=80, target_port=app.spec.port)]
        await client.ensure(Service(metadata=metadata, spec=ServiceSpec(selector=labels, ports=ports)), owner=app)

        current = live.status.observed_generation == live.metadata.generation
        updated, available = live.status.updated_replicas or 0, live.status.available_replicas or 0
        ready = current and updated == available == (live.status.replicas or 0) == app.spec.replicas
        reason, generation = "Available" if ready else "RollingOut", app.metadata.generation
        ctrlrt.set_condition(app.status.conditions, "Ready", ready, reason, observed_generation=generation)
        await client.patch_status(app)

    async def cleanup(app: WebApp) -> None:
        recorder.normal(app, "Deregistered", "Released what lives outside the cluster")

    manager.crds(WebApp)
    controller = manager.controller(WebApp).owns(Deployment).owns(Service)
    controller.complete_with_object(reconcile, finalizer=ctrlrt.Finalizer("example.com/webapp", cleanup))


if __name__ == "__main__":
    ctrlrt.run(setup)
