import json
import subprocess

import pytest

from ctrlrt import ApiError, Resource, crd_for
from ctrlrt.api.core.v1 import ConfigMap, Secret
from ctrlrt.api.meta.v1 import ObjectMeta
from ctrlrt.errors import Error, NotFound
from ctrlrt.testing import ControlPlane, eventually, program_path, settled, simulate_image


def crd(group):
    schema = {"openAPIV3Schema": {"type": "object"}}
    return {
        "metadata": {"name": f"things.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": "Thing", "plural": "things"},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }


def whoami(kubeconfig):
    command = [program_path("kubectl"), "--kubeconfig", kubeconfig, "--cache-dir=", "auth", "whoami", "-o", "json"]
    return json.loads(subprocess.check_output(command))["status"]["userInfo"]


def test_kubectl_is_let_in_by_token_and_by_certificate(control_plane):
    assert whoami(control_plane.kubeconfig)["username"] == "admin"
    user = whoami(control_plane.kubeconfig_for(certificate=control_plane.client_certificate("ada", "readers")))
    assert (user["username"], user["groups"]) == ("ada", ["readers", "system:authenticated"])


def test_a_service_accounts_token_is_accepted(control_plane, namespace):
    accounts = f"/api/v1/namespaces/{namespace}/serviceaccounts"
    control_plane.request("POST", accounts, {"metadata": {"name": "robot"}})
    token = control_plane.request("POST", f"{accounts}/robot/token", {})["status"]["token"]
    assert whoami(control_plane.kubeconfig_for(token=token))["username"] == f"system:serviceaccount:{namespace}:robot"


def test_installed_crds_are_served_at_once_and_may_be_installed_again(control_plane, namespace):
    group = f"{namespace}.example.com"
    for _ in range(2):
        control_plane.install_crds([crd(group)])
        assert control_plane.request("GET", f"/apis/{group}/v1/things")["items"] == []


async def test_the_garbage_collector_runs(control_plane, namespace):
    path = f"/api/v1/namespaces/{namespace}/configmaps"
    uid = control_plane.request("POST", path, {"metadata": {"name": "owner"}})["metadata"]["uid"]
    owner = {"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": uid}
    control_plane.request("POST", path, {"metadata": {"name": "child", "ownerReferences": [owner]}})
    control_plane.request("DELETE", f"{path}/owner")
    await eventually(lambda: not control_plane.request("GET", path)["items"], timeout=90)
    with pytest.raises(NotFound, match='"child" not found'):
        control_plane.request("GET", f"{path}/child")


@pytest.mark.control_plane
def test_a_restore_undoes_later_writes_and_a_bad_snapshot_undoes_nothing(tmp_path):
    path = "/api/v1/namespaces/default/configmaps"
    with ControlPlane() as plane:
        kept = plane.request("POST", path, {"metadata": {"name": "kept"}})
        snapshot = plane.snapshot()
        later = [plane.request("POST", path, {"metadata": {"name": f"later-{number}"}}) for number in range(50)]
        with pytest.raises(Error, match=r"missing\.db"):
            plane.restore(tmp_path / "missing.db")
        assert len(plane.request("GET", path)["items"]) == 51
        plane.restore(snapshot)
        listed = plane.request("GET", path)
    assert [each["metadata"] for each in listed["items"]] == [kept["metadata"]]
    assert int(listed["metadata"]["resourceVersion"]) < int(later[-1]["metadata"]["resourceVersion"])


async def test_the_garbage_collector_follows_a_new_crd_and_settled_waits_for_it(start, client, namespace):
    class Keeper(Resource, api_version="collected.example.com/v1"):
        pass

    manager = await start(lambda manager: manager.crds(Keeper))
    for propagation, left in [("Background", []), ("Foreground", []), ("Orphan", [[]])]:
        owner = await client.create(Keeper(metadata=ObjectMeta(name="owner", namespace=namespace)))
        child = await client.ensure(Secret(metadata=ObjectMeta(name="child")), owner=owner)
        await client.ensure(ConfigMap(metadata=ObjectMeta(name="grandchild")), owner=child)
        await client.delete(owner, propagation=propagation)
        # By itself the garbage collector would take up to 30 s.
        await settled(manager, timeout=20)
        assert await client.list(Keeper, namespace=namespace) == []
        assert [each.metadata.owner_references for each in await client.list(Secret, namespace=namespace)] == left
        assert len(await client.list(ConfigMap, namespace=namespace)) == len(left)


async def test_settled_does_not_wait_for_garbage_that_will_stay(start, client, namespace):
    manager = await start(lambda manager: None)
    for name, kind, finalizers in [("held", "ConfigMap", ["example.com/hold"]), ("unknown", "NotServed", [])]:
        owners = [{"apiVersion": "v1", "kind": kind, "name": "gone", "uid": name}]
        metadata = {"name": name, "namespace": namespace, "ownerReferences": owners, "finalizers": finalizers}
        await client.create(ConfigMap.model_validate({"metadata": metadata}))
    await settled(manager)
    found = await client.list(ConfigMap, namespace=namespace)
    assert [each.metadata.deletion_timestamp is not None for each in found] == [True, False]


async def test_a_kind_that_cannot_be_listed_does_not_keep_it_from_settling(start, client, namespace, control_plane):
    class First(Resource, api_version="unlisted.example.com/v1", kind="Unlisted"):
        pass

    class Second(Resource, api_version="unlisted.example.com/v2", kind="Unlisted"):
        pass

    crd = crd_for(First)
    crd["spec"]["versions"].append(crd_for(Second)["spec"]["versions"][0] | {"storage": False})
    control_plane.install_crds([crd])
    made = await client.create(First(metadata=ObjectMeta(name="it", namespace=namespace)))
    path = f"/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{crd['metadata']['name']}"
    # The Service does not exist, so the API server calls nobody.
    webhook = {"conversionReviewVersions": ["v1"], "clientConfig": {"service": {"namespace": namespace, "name": "no"}}}
    control_plane.request("PATCH", path, {"spec": {"conversion": {"strategy": "Webhook", "webhook": webhook}}})

    async def unlistable():
        try:
            await client.list(Second, namespace=namespace)
        except ApiError:
            return True

    try:
        await eventually(unlistable)
        await settled(await start(lambda manager: None))
    finally:
        control_plane.request("PATCH", path, {"spec": {"conversion": {"strategy": "None", "webhook": None}}})
        await client.delete(made)


async def test_an_image_cannot_be_simulated_without_workloads(client, namespace):
    with pytest.raises(Error, match="--workloads"):
        await simulate_image(client, namespace, "web", "crash")
