"""A FleetSync in the hub is copied to each member cluster that it selects. Run `python -m examples.fleet_sync`.

A member is a Secret with the label fleet.example.com/member and a kubeconfig under the key `kubeconfig`. The copy is a
ConfigMap, and a Deployment that reads it if there is an image. Both get the FleetSync's name and namespace, which must
exist in each member.
"""

import hashlib

from pydantic import Field

import ctrlrt
from ctrlrt.api.apps.v1 import Deployment
from ctrlrt.api.core.v1 import ConfigMap, ConfigMapEnvSource, Container, EnvFromSource
from ctrlrt.api.meta.v1 import ObjectMeta


class FleetSyncSpec(ctrlrt.Model):
    selector: dict[str, str] = Field(min_length=1)  # The labels that a member's Secret must have.
    data: dict[str, str] = {}
    image: str = ""


class FleetSyncStatus(ctrlrt.ReadyStatus):
    selected: int = 0
    ready: int = 0


@ctrlrt.crd(
    columns=[
        ctrlrt.PrinterColumn("Selected", ".status.selected", type="integer"),
        ctrlrt.PrinterColumn("Ready", ".status.ready", type="integer"),
    ]
)
class FleetSync(ctrlrt.Resource, api_version="fleet.example.com/v1"):
    spec: FleetSyncSpec
    status: FleetSyncStatus = FleetSyncStatus()


def copies_of(sync: FleetSync) -> list[ctrlrt.Resource]:
    name = sync.metadata.name
    config_map = ConfigMap(metadata=ObjectMeta(name=name), data=sync.spec.data)
    if not sync.spec.image:
        return [config_map]
    deployment = Deployment(metadata=ObjectMeta(name=name))
    deployment.spec.selector.match_labels = deployment.spec.template.metadata.labels = {"fleet.example.com/sync": name}
    digest = hashlib.sha256(repr(sorted(sync.spec.data.items())).encode()).hexdigest()
    deployment.spec.template.metadata.annotations = {"fleet.example.com/digest": digest}  # A change rolls Pods.
    settings = EnvFromSource(config_map_ref=ConfigMapEnvSource(name=name))
    deployment.spec.template.spec.containers = [Container(name="app", image=sync.spec.image, env_from=[settings])]
    return [config_map, deployment]


def setup(manager: ctrlrt.Manager) -> None:
    members = manager.clusters(ctrlrt.KubeconfigSecrets(labels="fleet.example.com/member"))

    async def reconcile(sync: FleetSync, children: ctrlrt.Children) -> None:
        selected, copies, ready = members.select(sync.spec.selector), copies_of(sync), 0
        for member in selected:
            # A member that fails gives None, and the Ready condition tells why.
            live = [await children.ensure(copy, cluster=member) for copy in copies]
            ready += all(each is not None and ctrlrt.health(each).ready for each in live)
        await children.prune()
        sync.status.selected, sync.status.ready = len(selected), ready

    manager.crds(FleetSync)
    controller = manager.controller(FleetSync, workers=4)
    controller.owns(ConfigMap, cluster=members).owns(Deployment, cluster=members).complete_with_children(reconcile)


if __name__ == "__main__":
    ctrlrt.run(setup)
