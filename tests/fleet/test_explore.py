"""bundle ends in the same state however a run is disturbed."""

from ctrlrt.api.core.v1 import Namespace
from ctrlrt_fleet.api import Bundle
from ctrlrt_fleet.bundle import setup
from tests.fleet.objects import bundle, cluster
from tests.own_plane import control_plane  # noqa: F401


def manifest(name, namespace):
    """Contents are cluster-scoped and named by their digest, so each run needs manifests of its own."""
    return f"{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}, namespace: {namespace}}}}}"


async def create(client, namespace):
    for name in ("stays", "leaves"):
        home = await client.create(Namespace(metadata={"name": f"{namespace}-{name}"}))
        made = await client.create(cluster(name, namespace, labels={"on": "yes"}, home=""))
        await client.patch_status(made, {"status": {"namespace": home.metadata.name}})
    targets = [{"clusterSelector": {"matchLabels": {"on": "yes"}}}]
    for name in ("kept", "deleted"):
        await client.create(bundle(name, namespace, targets=targets, files={"a.yaml": manifest(name, namespace)}))


async def change(client, namespace):
    await client.patch(cluster("leaves", namespace), {"metadata": {"labels": {"on": "no"}}})
    resources = [{"name": "a.yaml", "content": manifest("changed", namespace)}]
    await client.patch(bundle("kept", namespace), {"spec": {"resources": resources}})


async def delete(client, namespace):
    await client.delete(Bundle, "deleted", namespace=namespace)


async def test_bundle(explore, budget):
    # As in Fleet, the Contents of earlier specs are left for another component to delete.
    await explore(setup, create, change, delete, budget=budget, keeps_history=True)
