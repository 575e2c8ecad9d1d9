"""The plans of the bundled controllers are true. Each is made under the role that `ctrlrt manifests` gives."""

import contextlib
import io

import anyio
import pytest
import yaml

import ctrlrt
from ctrlrt._cli.tool import main
from ctrlrt.api.core.v1 import ConfigMap, Namespace, Secret
from ctrlrt.testing import ControlPlane, eventually, program_path, settled
from ctrlrt_fleet.api import Bundle, Cluster, ImageScan
from ctrlrt_gardener import managed_resource
from ctrlrt_gardener.api import ManagedResource
from ctrlrt_karmada import dependencies, preemption, status
from ctrlrt_karmada.api.config import ResourceInterpreterCustomization, ResourceInterpreterWebhookConfiguration
from ctrlrt_karmada.api.work import ResourceBinding
from ctrlrt_karmada.interpreter.lanes import PATIENCE
from tests.fleet.world import World
from tests.gardener.scene import CONFIG_MAP, DEPLOYMENT, FINALIZER, SECRET, Scene
from tests.karmada.interpreter.server import WebhookServer, patching, rule, webhook
from tests.karmada.preemption.objects import by_pp, pp, selector
from tests.karmada.status.objects import applied, binding, reference, report, work
from tests.plan.truth import control_plane as control_plane
from tests.plan.truth import truth as truth

CONTROLLERS = ("managed-resource", "bundle", "policy-preemption", "binding-status", "dependencies-distributor")


@pytest.fixture(scope="module")
def accounts(control_plane):
    """Installs each controller's CRDs and role, and gives its user name."""
    crds = {}
    for name in CONTROLLERS:
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            assert main(["manifests", name, f"--name={name}", "--only=namespace,crds,rbac"]) == 0
        for obj in yaml.safe_load_all(printed.getvalue()):
            if obj["kind"] == "CustomResourceDefinition":
                crds[obj["metadata"]["name"]] = obj
                continue
            root = "/api/v1" if obj["apiVersion"] == "v1" else f"/apis/{obj['apiVersion']}"
            scope = f"/namespaces/{home}" if (home := obj["metadata"].get("namespace")) else ""
            control_plane.request("POST", f"{root}{scope}/{obj['kind'].lower()}s", obj)
    control_plane.install_crds(crds.values())
    return {name: f"system:serviceaccount:{name}-system:{name}" for name in CONTROLLERS}


@pytest.fixture
def scene(accounts, client, namespace):
    return Scene(client, None, namespace)


@pytest.fixture
def check(truth, accounts, namespace):
    return lambda name, *flags, **options: truth.check(
        name, f"--namespace={namespace}", *flags, as_user=accounts[name], **options
    )


@pytest.fixture
def run_until(control_plane, namespace):
    """A real run that goes on until `done()`, since `settled` waits for neither a `requeue_after` nor a runnable."""

    async def run(controller, done):
        manager = ctrlrt.Manager(ctrlrt.Config.load(control_plane.kubeconfig), namespaces=[namespace])
        controller.setup(manager, controller.Settings())
        async with manager:
            await eventually(done, timeout=60)
            await settled(manager)

    return run


async def test_managed_resource_shows_what_follows_a_deletion(scene, truth, check, run_until, namespace):
    def frozen(value):
        return scene.manifest(CONFIG_MAP, "frozen", immutable=True, data={"v": value})

    same = scene.manifest(CONFIG_MAP, "same")
    await scene.manage(scene.deployment("web"), scene.deployment("old"), frozen("1"), same)
    await truth.run("managed-resource", f"--namespace={namespace}")
    await scene.create(scene.manifest(SECRET, "held", {"finalizers": [FINALIZER]}))
    home = scene.manifest(Namespace.gvk, f"{namespace}-new", {"namespace": None})
    inner = scene.manifest(SECRET, "inner", {"namespace": f"{namespace}-new"}, stringData={"token": "hunter2"})
    await scene.store(scene.deployment("web", cpu="2"), frozen("2"), same, home, inner)

    async def remade():
        await scene.ask_for_a_pass()
        found = await scene.find(CONFIG_MAP, "frozen")
        return found and found["data"] == {"v": "2"}

    plan = await check("managed-resource", run=lambda: run_until(managed_resource, remade))
    assert plan.actions == {
        ("delete", "Deployment", "old"),
        ("update", "Deployment", "web"),
        ("delete", "ConfigMap", "frozen"),
        ("create", "ConfigMap", "frozen"),
        ("create", "Namespace", f"{namespace}-new"),
        ("create", "Secret", "inner"),
        ("update", "Secret", "held"),
        ("update", "ManagedResource", "mr"),
    }
    assert "hunter2" not in plan.stdout + plan.stderr


async def test_managed_resource_shows_the_end_of_a_deleted_one(scene, truth, check, run_until, namespace):
    held = scene.manifest(CONFIG_MAP, "held", {"finalizers": ["example.com/cleanup"]})
    await scene.manage(scene.deployment("web"), held)
    await truth.run("managed-resource", f"--namespace={namespace}")
    await scene.delete(ManagedResource, "mr")

    async def gone():
        if (found := await scene.find(CONFIG_MAP, "held")) and found.metadata.deletion_timestamp:
            await scene.patch(CONFIG_MAP, "held", {"metadata": {"finalizers": None}})
        await scene.ask_for_a_pass()
        return await scene.resource() is None

    plan = await check("managed-resource", run=lambda: run_until(managed_resource, gone))
    assert plan.actions == {
        ("delete", "Deployment", "web"),
        ("delete", "ConfigMap", "held"),
        ("delete", "ManagedResource", "mr"),
    }


async def test_managed_resource_stores_nothing_in_its_target_cluster(scene, truth, namespace):
    def settings(name, value):
        return scene.manifest(CONFIG_MAP, name, {"namespace": "default"}, data={"v": value})

    with ControlPlane() as target:
        flags = f"--namespace={namespace}", f"--target-kubeconfig={target.kubeconfig}"

        def stored():
            items = target.request("GET", "/api/v1/namespaces/default/configmaps")["items"]
            return {each["metadata"]["name"]: each["data"]["v"] for each in items}

        async def run():
            assert stored() == {"a": "1", "old": "1"}
            await truth.run("managed-resource", *flags)
            await truth.run("managed-resource", *flags)  # The first waits to see that `old` has gone.

        await scene.manage(settings("a", "1"), settings("old", "1"))
        await truth.run("managed-resource", *flags)
        await scene.store(settings("a", "2"), settings("new", "1"))
        changes = (await truth.plan("managed-resource", *flags)).json["changes"]
        await run()
        assert stored() == {"a": "2", "new": "1"}
        assert {(each["action"], each["name"], bool(each["cluster"])) for each in changes} == {
            ("update", "a", True),
            ("delete", "old", True),
            ("create", "new", True),
            ("update", "mr", False),
        }
        assert (await truth.plan("managed-resource", *flags)).code == 0


async def test_bundle(client, truth, check, namespace):
    world, helm = World(client, namespace, None, None), f"--helm-binary={program_path('helm')}"
    for name in ("stays", "leaves"):
        await world.cluster(name, labels={"on": "yes"})
    targets = [{"clusterSelector": {"matchLabels": {"on": "yes"}}}]
    await world.bundle(targets=targets, files={"a.yaml": "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}"})
    await truth.run("bundle", f"--namespace={namespace}", helm)
    await world.cluster("joins", labels={"on": "yes"})
    await world.edit(Cluster, "leaves", {"metadata": {"labels": {"on": "no"}}})
    files = {
        "Chart.yaml": "{apiVersion: v2, name: app, version: 1.0.0}",
        "templates/b.yaml": "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: from-chart}\n",
    }
    resources = [{"name": name, "content": content} for name, content in files.items()]
    values = {"cluster": "${ .ClusterName }"}
    await world.edit(Bundle, "app", {"spec": {"resources": resources, "helm": {"values": values}}})
    await world.create(ImageScan, "orphan", spec={"gitrepoName": "gone", "image": "app"})

    plan = await check("bundle", helm)
    changes = {(each["action"], each["kind"], each["namespace"] or "") for each in plan.json["changes"]}
    assert changes == {
        ("create", "Content", ""),
        ("create", "BundleDeployment", world.homes["joins"]),
        ("update", "BundleDeployment", world.homes["stays"]),
        ("delete", "BundleDeployment", world.homes["leaves"]),
        ("update", "Bundle", namespace),
        ("delete", "ImageScan", namespace),
    }
    assert [key["name"] for key in plan.change("Bundle", "app")["after"]["status"]["resourceKey"]] == ["from-chart"]


async def test_policy_preemption(scene, client, check, run_until, namespace):
    def naming(*names):
        return [selector(namespace=namespace, name=name) for name in names]

    await client.create(pp("holder", *naming("taken", "kept", "new"), namespace=namespace, priority=1))
    await client.create(pp("high", *naming("taken"), namespace=namespace, priority=9, preemption="Always"))
    held = {"finalizers": ["karmada.io/propagation-policy-controller"]}
    doomed = await client.create(pp("doomed", *naming("freed"), namespace=namespace, metadata=held))
    await client.delete(doomed)
    for name, holder in {"taken": "holder", "kept": "holder", "freed": "doomed", "new": None}.items():
        await scene.create(scene.manifest(CONFIG_MAP, name, holder and by_pp(holder, namespace)))
    # No policy names Secrets, so only the sweep finds this one.
    await scene.create(scene.manifest(SECRET, "forgotten", by_pp("gone", namespace)))

    async def let_go():
        return await scene.find(doomed.gvk, "doomed") is None

    plan = await check("policy-preemption", run=lambda: run_until(preemption, let_go))
    assert plan.actions == {
        *(("update", "ConfigMap", name) for name in ("taken", "freed", "new")),
        ("update", "Secret", "forgotten"),
        ("delete", "PropagationPolicy", "doomed"),
    }


async def test_binding_status_asks_scripts_and_waits_for_a_slow_webhook(scene, client, check, run_until, namespace):
    await client.create(Namespace(metadata={"name": "karmada-es-east"}))
    for kind, name in (("Deployment", "native"), ("StatefulSet", "scripted"), ("ReplicaSet", "hooked")):
        await scene.create(scene.deployment(name) | {"kind": kind})
        resource = reference(f"apps/v1 {kind}", namespace, name)
        await client.create(binding(resource, ["east"]))
        made = await client.create(work(resource, "east"))
        await client.patch_status(made, {"status": applied(report(resource, {"replicas": 2}))})
    lua = "function AggregateStatus(obj, items) obj.status = {replicas = items[1].status.replicas * 10} return obj end"
    await client.create(script("StatefulSet", "statusAggregation", lua))

    async with WebhookServer() as server:
        server.answer = patching({"op": "add", "path": "/status", "value": {"replicas": 7}})
        hook = webhook(clientConfig=server.client_config, rules=[rule(kind="ReplicaSet", operation="AggregateStatus")])
        await client.create(ResourceInterpreterWebhookConfiguration(metadata={"name": "hook"}, webhooks=[hook]))

        async def replicas(kind, name):
            found = await scene.find(DEPLOYMENT._replace(kind=kind), name)
            return found["status"]["replicas"]

        async def answered():
            return await replicas("StatefulSet", "scripted") and await replicas("ReplicaSet", "hooked")

        server.gate = SlowGate()
        plan = await check("binding-status", run=lambda: run_until(status, answered))
    planned = {
        each["name"]: each["after"]["status"]["replicas"]
        for each in plan.json["changes"]
        if each["apiVersion"] == "apps/v1"
    }
    assert planned == {"native": 2, "scripted": 20, "hooked": 7}


class SlowGate:
    async def wait(self):
        await anyio.sleep(2 * PATIENCE)


def script(kind, operation, lua):
    spec = {"target": {"apiVersion": "apps/v1", "kind": kind}, "customizations": {operation: {"luaScript": lua}}}
    return ResourceInterpreterCustomization.from_dict({"metadata": {"name": operation.lower()}, "spec": spec})


async def test_dependencies_distributor(scene, client, check, truth, run_until, namespace):
    async def workload(name, *needs, kind="Deployment"):
        manifest = scene.deployment(name) | {"kind": kind}
        manifest["spec"]["template"]["spec"]["volumes"] = [{"name": n, "configMap": {"name": n}} for n in needs]
        await scene.create(manifest)
        await client.create(binding(reference(f"apps/v1 {kind}", namespace, name), ["east"], propagateDeps=True))

    for name in ("shared", "dropped", "fresh"):
        await client.create(ConfigMap(metadata={"name": name, "namespace": namespace}))
    await client.create(Secret(metadata={"name": "token", "namespace": namespace}))
    await workload("stays", "shared")
    await workload("goes", "shared", "dropped")
    await truth.run("dependencies-distributor", f"--namespace={namespace}")
    await scene.delete(ResourceBinding, "goes")
    for name in "abc":
        await workload(name, "fresh")
    lua = """function GetDependencies(obj)
        return {{apiVersion = "v1", kind = "Secret", namespace = obj.metadata.namespace, name = "token"}}
    end"""
    await client.create(script("StatefulSet", "dependencyInterpretation", lua))
    await workload("scripted", kind="StatefulSet")

    plan = await check(
        "dependencies-distributor",
        run=lambda: run_until(dependencies, lambda: scene.find(ResourceBinding, "token-secret")),
        unordered=["requiredBy"],  # As in Karmada, parents are appended in the order in which their syncs end.
    )
    assert {(action, name) for action, _, name in plan.actions} == {
        ("delete", "goes"),
        *(("update", name) for name in ("a", "b", "c", "scripted", "shared-configmap", "dropped-configmap")),
        ("create", "fresh-configmap"),
        ("create", "token-secret"),
    }
    assert len(plan.change("ResourceBinding", "fresh-configmap")["after"]["spec"]["requiredBy"]) == 3
