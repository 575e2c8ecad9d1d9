"""A WebApp runs as a Deployment behind a Service, and says when it is ready."""

import ctrlrt
from ctrlrt.api.apps.v1 import Deployment
from ctrlrt.api.core.v1 import Container, Service, ServicePort, ServiceSpec
from ctrlrt.api.meta.v1 import ObjectMeta


class WebAppSpec(ctrlrt.Model):
    image: str
    replicas: int = 1
    port: int = 8080


@ctrlrt.crd(columns=[ctrlrt.PrinterColumn("Ready", '.status.conditions[?(@.type=="Ready")].status')])
class WebApp(ctrlrt.Resource, api_version="example.com/v1"):
    spec: WebAppSpec
    status: ctrlrt.ReadyStatus = ctrlrt.ReadyStatus()


async def reconcile(app: WebApp, children: ctrlrt.Children) -> None:
    metadata, labels = ObjectMeta(name=app.metadata.name), {"example.com/webapp": app.metadata.name}
    deployment = Deployment(metadata=metadata)
    deployment.spec.replicas = app.spec.replicas
    deployment.spec.selector.match_labels = deployment.spec.template.metadata.labels = labels
    deployment.spec.template.spec.containers = [Container(name="web", image=app.spec.image)]
    await children.ensure(deployment)
    ports = [ServicePort(port=80, target_port=app.spec.port)]
    await children.ensure(Service(metadata=metadata, spec=ServiceSpec(selector=labels, ports=ports)))
    await children.prune()


def setup(manager: ctrlrt.Manager) -> None:
    recorder = manager.recorder("webapp")

    async def cleanup(app: WebApp) -> None:
        recorder.normal(app, "Deregistered", "Released what lives outside the cluster")

    manager.crds(WebApp)
    controller = manager.controller(WebApp, plannable=True).owns(Deployment).owns(Service)
    controller.complete_with_children(reconcile, finalizer=ctrlrt.Finalizer("example.com/webapp", cleanup))


if __name__ == "__main__":
    ctrlrt.run(setup)
