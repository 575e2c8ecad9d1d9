"""The plans of the examples and of a new project are true."""

# ruff: noqa: F811
import anyio
import yaml

import ctrlrt
from ctrlrt._cache.cluster import cluster_internals
from ctrlrt._cli.tool import main
from ctrlrt.api.meta.v1 import ObjectMeta
from ctrlrt.testing import eventually, settled
from e2e.bench.widgets import widget
from examples import database, greeting, mirror, mirror_children, webapp
from tests.examples.test_database import NOW, Scene
from tests.plan.truth import control_plane, truth  # noqa: F401


async def test_greeting(truth, control_plane, client, namespace):
    control_plane.install_crds([ctrlrt.crd_for(greeting.Greeting)])
    metadata = ObjectMeta(name="hello", namespace=namespace)
    await client.create(greeting.Greeting(metadata=metadata, spec=greeting.GreetingSpec(message="hi")))
    plan = await truth.check("examples.greeting:setup", f"--namespace={namespace}")
    assert plan.actions == {("create", "ConfigMap", "hello"), ("update", "Greeting", "hello")}


async def test_mirror_and_its_upgrade_to_children(truth, control_plane, client, namespace):
    control_plane.install_crds([ctrlrt.crd_for(mirror.Widget)])
    parent = mirror.Widget.model_validate(widget(0))
    parent.metadata.namespace, name = namespace, parent.metadata.name
    await client.create(parent)
    plan = await truth.check("examples.mirror:setup", f"--namespace={namespace}")
    assert plan.actions == {("create", "ConfigMap", name), ("update", "Widget", name)}

    crd = ctrlrt.crd_for(mirror_children.Widget)
    path = f"/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{crd['metadata']['name']}"
    control_plane.request("PATCH", path, {"spec": crd["spec"]})

    async def keeps_conditions():
        condition = {"type": "A", "status": "True", "reason": "A", "message": "", "lastTransitionTime": NOW}
        status = f"/apis/{parent.api_version}/namespaces/{namespace}/widgets/{name}/status?dryRun=All"
        return "conditions" in control_plane.request("PATCH", status, {"status": {"conditions": [condition]}})["status"]

    await eventually(keeps_conditions)
    plan = await truth.check("examples.mirror_children:setup", f"--namespace={namespace}")
    assert plan.actions == {("update", "ConfigMap", name), ("update", "Widget", name)}


async def test_webapp_from_creation_to_deletion(truth, control_plane, client, namespace):
    control_plane.install_crds([ctrlrt.crd_for(webapp.WebApp)])
    metadata, arguments = (
        ObjectMeta(name="a", namespace=namespace),
        ("examples.webapp:setup", f"--namespace={namespace}"),
    )
    app = await client.create(webapp.WebApp(metadata=metadata, spec=webapp.WebAppSpec(image="shop:1")))
    plan = await truth.check(*arguments)
    assert plan.actions == {("create", "Deployment", "a"), ("create", "Service", "a"), ("update", "WebApp", "a")}

    await client.patch(app, {"spec": {"image": "shop:2"}}, guarded=False)
    await client.create(webapp.WebApp(metadata=metadata.model_copy(update={"name": "b"}), spec=app.spec))
    assert (await truth.check(*arguments)).change("Deployment", "a")["restartsPods"]

    await client.delete(app)
    assert ("delete", "WebApp", "a") in (await truth.check(*arguments)).actions


async def test_a_new_version_beside_the_live_one_and_under_its_role(truth, start, client, namespace, tmp_path):
    live = await start(webapp.setup, under_role=True)
    metadata = ObjectMeta(name="shop", namespace=namespace)
    await client.create(webapp.WebApp(metadata=metadata, spec=webapp.WebAppSpec(image="shop:1")))
    await settled(live)
    user = cluster_internals(live.cluster).rest.config.impersonate_user
    assert user.startswith("system:serviceaccount:")
    flags = (f"--namespace={namespace}", "--leader-elect", "--leader-election-id=webapp", "--install-crds")
    same = await truth.plan("examples.webapp:setup", *flags, as_user=user)
    assert same.code == 0, same

    source = await anyio.Path(webapp.__file__).read_text()
    source = source.replace('name="web"', 'name="server"').replace("Service(metadata=metadata", "Service(metadata=www")
    (tmp_path / "webapp.py").write_text(f'{source}\nwww = ObjectMeta(name="www")\n')
    target = f"{tmp_path}/webapp.py:setup"

    async def upgrade():
        await start.aclose()
        await truth.run(target, f"--namespace={namespace}")

    plan = await truth.check(target, *flags, run=upgrade, as_user=user)
    assert plan.actions >= {
        ("update", "Deployment", "shop"),
        ("create", "Service", "www"),
        ("delete", "Service", "shop"),
    }


async def test_database_and_its_buckets(truth, control_plane, client, namespace, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    control_plane.install_crds([ctrlrt.crd_for(database.Database)])
    scene, target = Scene(client, namespace), "examples.database:setup"
    db = await scene.create(users={"ann"})
    bucket = tmp_path / "buckets" / db.metadata.uid

    async def check(*, bucket_exists):
        async def run():
            assert bucket.exists() is bucket_exists, "the plan reached outside"
            await truth.run(target)

        return await truth.check(target, run=run)

    plan = await check(bucket_exists=False)
    assert plan.change("Secret", "shop.admin")["after"]["data"] == {"PASSWORD": "(hidden)"}

    await scene.finish_migration()
    await scene.edit(users=["bob"])
    plan = await check(bucket_exists=True)
    assert plan.actions >= {("create", "StatefulSet", "shop"), ("delete", "Secret", "shop.user.ann")}

    await scene.edit(image="db:2")
    plan = await check(bucket_exists=True)
    assert [c["action"] for c in plan.json["changes"] if c["recreate"] and c["kind"] == "Job"] == ["delete", "create"]

    await client.delete(db)
    assert ("delete", "ClusterRole", scene.unique) in (await check(bucket_exists=True)).actions
    assert not bucket.exists()


async def test_a_new_project(truth, client, namespace, tmp_path, monkeypatch):
    assert main(["new", str(tmp_path / "planned-shop")]) == 0
    monkeypatch.chdir(tmp_path / "planned-shop")
    monkeypatch.syspath_prepend(".")
    arguments = ("planned_shop_operator.controller:setup", f"--namespace={namespace}")
    await truth.run(*arguments, "--install-crds")
    sample = yaml.safe_load(await anyio.Path("sample.yaml").read_text())
    sample["metadata"]["namespace"] = namespace
    await client.create(ctrlrt.Unstructured.from_dict(sample))
    plan = await truth.check(*arguments)
    assert plan.actions == {("create", "ConfigMap", "sample"), ("update", "PlannedShop", "sample")}
