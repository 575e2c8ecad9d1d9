"""A plan's writes, and what the reconciler then reads, on the real API server."""

import asyncio
import dataclasses
import itertools
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import anyio
import pydantic
import pytest
from kubernetes_asyncio import client as generated

import ctrlrt
from ctrlrt import Client, Unstructured
from ctrlrt._client.client import parts_of_client
from ctrlrt._http.diversion import sealed
from ctrlrt._plan.engine import plan, planning_manager
from ctrlrt.api.apps.v1 import Deployment
from ctrlrt.api.autoscaling.v1 import Scale
from ctrlrt.api.core.v1 import ConfigMap, Namespace, Pod, Secret, Service, ServiceAccount
from ctrlrt.api.meta.v1 import ObjectMeta
from ctrlrt.api.rbac.v1 import Role, RoleBinding
from ctrlrt.testing import eventually
from tests.plan.truth import control_plane, truth  # noqa: F401

# ruff: noqa: F811

POD = {"containers": [{"name": "web", "image": "web:1"}]}


def meta(namespace, name, **more):
    return ObjectMeta(namespace=namespace, name=name, **more)


def config_map(namespace, name, **data):
    return ConfigMap(metadata=meta(namespace, name), data=data)


def deployment(namespace, name, app="web", **container):
    pod = {"containers": [POD["containers"][0] | container]}
    spec = {"selector": {"matchLabels": {"app": app}}, "template": {"metadata": {"labels": {"app": app}}, "spec": pod}}
    return Deployment.model_validate({"metadata": {"namespace": namespace, "name": name}, "spec": spec})


def unstructured(api_version, kind, **fields):
    return Unstructured.model_validate({"apiVersion": api_version, "kind": kind, **fields})


def actions(result):
    return [(change.action, change.kind, change.name) for change in result.changes]


@pytest.fixture
def manager(control_plane, namespace):
    return planning_manager(ctrlrt.Config.load(control_plane.kubeconfig), namespaces=[namespace])


@pytest.fixture
async def once(manager, client, namespace):
    """Plans a script, as the only reconcile of a controller, and raises what the script raised."""

    async def run(script):
        await client.create(ServiceAccount(metadata=meta(namespace, "trigger")))
        errors = []

        async def reconcile(request):
            try:
                await script(manager.client)
            except BaseException as error:
                errors.append(error)

        manager.controller(ServiceAccount, name="script", plannable=True).complete(reconcile)
        result = await plan(manager, keys=[f"{namespace}/trigger"])
        if errors:
            raise errors[0]
        assert (result.keys, result.failed, result.unquiet) == (1, [], [])
        return result

    return run


async def test_no_way_of_writing_stores_anything(control_plane, truth, client, namespace):
    for name in "update", "patch", "apply", "delete", "raw", "all":
        await client.create(ConfigMap(metadata=meta(namespace, name, labels={"name": name})))
    web = await client.create(deployment(namespace, "web"))
    account = await client.create(ServiceAccount(metadata=meta(namespace, "default")))
    pod = await client.create(Pod.model_validate({"metadata": meta(namespace, "pod"), "spec": POD}))
    kubeconfig = control_plane.kubeconfig_for(certificate=control_plane.client_certificate("every-way"))
    election = ctrlrt.LeaderElection(id="lease", namespace=namespace)
    manager = planning_manager(
        ctrlrt.Config.load(kubeconfig), namespaces=[namespace], leader_election=election, install_crds=True
    )
    early, second = Client(manager.config), manager.add_cluster(manager.config)
    recorders = manager.recorder("web"), manager.recorder("web", api="events.k8s.io/v1")
    maps, finished = f"/api/v1/namespaces/{namespace}/configmaps", []

    async def from_thread():
        async with Client(manager.config) as own:
            await own.create(config_map(namespace, "thread"))

    async def reconcile(request):
        ours, rest = manager.client, parts_of_client(manager.client).sender.live.rest
        await ours.create(config_map(namespace, "create"), dry_run=False)
        await ours.update(config_map(namespace, "update", a="1"))
        await ours.patch(config_map(namespace, "patch"), {"data": {"a": "1"}})
        await ours.apply(config_map(namespace, "apply", a="1"))
        await ours.ensure(config_map(namespace, "ensure", a="1"))
        await ours.create_or_update(config_map(namespace, "upsert"), lambda obj: obj.data.update(a="1"))
        await ours.delete(ConfigMap, "delete", namespace=namespace)
        await ours.delete_all(ConfigMap, namespace=namespace, labels="name=all")
        await ours.patch_status(web, {"status": {"replicas": 3}})
        await ours.patch_subresource(web, "scale", Scale, {"spec": {"replicas": 7}})
        await ours.create_subresource(pod, "eviction", unstructured("policy/v1", "Eviction", deleteOptions={}))
        await rest.request("DELETE", f"{maps}/raw?dryRun=", b'{"dryRun": []}')
        await early.create(config_map(namespace, "early"))
        await second.client.create(config_map(namespace, "second"))
        async with Client(dataclasses.replace(manager.config)) as own:
            await own.create(config_map(namespace, "own"))
        for recorder in recorders:
            recorder.normal(web, "Planned", "Hello")
        attributes = {"resourceAttributes": {"verb": "get", "resource": "pods"}}
        review = await ours.create(unstructured("authorization.k8s.io/v1", "SelfSubjectAccessReview", spec=attributes))
        assert review.to_dict()["status"]["allowed"]
        async with ours.api_client() as api:
            core = generated.CoreV1Api(api)
            assert (await core.read_namespaced_config_map("patch", namespace)).metadata.name == "patch"
            with ThreadPoolExecutor() as pool:
                for refused in (
                    lambda: core.delete_namespaced_config_map("patch", namespace),
                    lambda: core.connect_get_namespaced_pod_exec("pod", namespace, command=["true"]),
                    lambda: core.connect_get_namespaced_pod_proxy("pod", namespace),
                    lambda: rest.request("POST", f"/api/v1/namespaces/{namespace}/pods/pod/proxy/reset", b"{}"),
                    lambda: rest.request("GET", f"/api/v1/namespaces/{namespace}/pods/pod/proxy"),
                    lambda: ours.create_subresource(
                        account, "token", unstructured("authentication.k8s.io/v1", "TokenRequest", spec={})
                    ),
                    lambda: anyio.to_thread.run_sync(asyncio.run, from_thread()),
                    lambda: asyncio.wrap_future(pool.submit(asyncio.run, from_thread())),
                ):
                    with pytest.raises(ctrlrt.WiringError, match="so it was not sent"):
                        await refused()
        finished.append(request)

    manager.controller(ServiceAccount, plannable=True).complete(reconcile)
    async with early:
        with sealed():
            result = await plan(manager)
    assert len(finished) == 1
    # The reconciler caught these errors, but a real run would have made the writes.
    assert all("so it was not sent" in problem.message for problem in result.failed)
    for write in f"DELETE {maps}/patch,", f"POST {maps},":
        assert sum(write in problem.message for problem in result.failed) == 1
    assert {
        action: [name for each, _, name in actions(result) if each == action] for action, *_ in actions(result)
    } == {
        "create": ["create", "ensure", "upsert", "early", "second", "own"],
        "update": ["update", "patch", "apply", "web"],
        "delete": ["delete", "all", "pod", "raw"],
    }
    assert '"every-way"' in control_plane.audit_log.read_text()
    assert [each["requestURI"] for each in truth._writes() if each["user"]["username"] == "every-way"] == []
    assert "/events" not in "".join(line for line in control_plane.audit_log.open() if '"every-way"' in line)


async def several_writes(client, namespace):
    """Each write but the first to an object builds on one that a plan does not store."""
    old = await client.get(Deployment, "old", namespace=namespace)
    await client.add_finalizer(old, "example.com/hold")
    old.status.replicas = 2
    await client.patch_status(old)
    old.spec.replicas = 4
    await client.update(old)
    await client.apply(deployment(namespace, "old", env=[{"name": "A", "value": "1"}]))
    old = await client.get(Deployment, "old", namespace=namespace)
    await client.patch(
        old, {"spec": {"template": {"spec": {"containers": [{"name": "web", "tty": True}]}}}}, strategic=True
    )
    await client.ensure(deployment(namespace, "old", env=[{"name": "B", "value": "2"}]))
    await client.patch_subresource(old, "scale", Scale, {"spec": {"replicas": 5}})

    await client.apply(deployment(namespace, "new", args=["a"]))
    new = await client.ensure(deployment(namespace, "new", ports=[{"containerPort": 80}]))
    await client.patch(new, [{"op": "add", "path": "/spec/paused", "value": True}])

    await client.delete(await client.get(Deployment, "again", namespace=namespace))
    await client.ensure(deployment(namespace, "again", app="other"))

    secret = await client.create(Secret(metadata=meta(namespace, "secret"), string_data={"a": "1"}))
    await client.patch(secret, {"stringData": {"b": "2"}})
    service = await client.create(
        Service.model_validate({"metadata": meta(namespace, "service"), "spec": {"ports": [{"port": 80}]}})
    )
    await client.patch(service, {"metadata": {"labels": {"a": "1"}}})


async def test_later_writes_end_as_they_do_on_the_server(control_plane, once, client, namespace):
    for name in "old", "again":
        await client.ensure(deployment(namespace, name, args=["dropped"]), field_manager="script")
    result = await once(lambda ours: several_writes(ours, namespace))
    await several_writes(client.with_options(field_manager="script"), namespace)

    assert [(action, name) for action, _, name in actions(result)] == [
        ("update", "old"),
        ("create", "new"),
        ("delete", "again"),
        ("create", "again"),
        ("create", "secret"),
        ("create", "service"),
    ]
    assert [change.name for change in result.changes[:5] if change.unverified] == ["old"]
    for change in result.changes:
        if change.after:
            root = "/apis/apps/v1" if change.kind == "Deployment" else "/api/v1"
            path = f"{root}/namespaces/{namespace}/{change.kind.lower()}s/{change.name}"
            real = control_plane.request("GET", path)
            for document in real, change.after:
                for name in "uid", "resourceVersion", "creationTimestamp", "managedFields":
                    document["metadata"].pop(name, None)
                for name in "clusterIP", "clusterIPs":
                    document.get("spec", {}).pop(name, None)
            assert change.after == real


async def test_the_server_refuses_a_bad_second_write(once, client, namespace):
    await client.create(deployment(namespace, "old"))

    async def script(ours):
        old = await ours.patch(deployment(namespace, "old"), {"spec": {"replicas": 2}})
        for each in old, await ours.create(deployment(namespace, "new")):
            with pytest.raises(ctrlrt.Invalid):
                await ours.patch(each, {"spec": {"replicas": -1}})
            await ours.patch(each, {"spec": {"replicas": 3}}, guarded=False)
            each.spec.replicas = 9
            with pytest.raises(ctrlrt.Conflict):
                await ours.update(each)
            with pytest.raises(ctrlrt.Conflict, match="Apply failed"):
                await ours.apply(deployment(namespace, each.metadata.name, image="other"), field_manager="other")
        with pytest.raises(ctrlrt.AlreadyExists):
            await ours.create(deployment(namespace, "new"))

    assert [change.after["spec"]["replicas"] for change in (await once(script)).changes] == [3, 3]


async def test_every_read_sees_the_plan_and_only_net_changes_count(once, manager, client, namespace):
    for name in "kept", "gone":
        await client.create(config_map(namespace, name, a="1"))
    manager.cache.add_index(ConfigMap, "a", lambda obj: [obj.data.get("a", "")])

    async def script(ours):
        await ours.patch(config_map(namespace, "kept"), {"data": {"a": "2"}})
        await ours.delete(ConfigMap, "gone", namespace=namespace)
        await ours.create(config_map(namespace, "brief", a="2"))
        await ours.create(config_map(namespace, "dry"), dry_run=True)
        for reader in ours, manager.api_reader:
            for options in {}, {"metadata_only": True}:
                listed = await reader.list(ConfigMap, namespace=namespace, **options)
                assert [each.metadata.name for each in listed] == ["brief", "kept"]
            assert await reader.find(ConfigMap, "gone", namespace=namespace) is None
            assert (await reader.get(ConfigMap, "kept", namespace=namespace)).data == {"a": "2"}
        assert len(await ours.list(ConfigMap, index=("a", "2"))) == 2
        await ours.patch(config_map(namespace, "kept"), {"data": {"a": "1"}})
        await ours.delete(ConfigMap, "brief", namespace=namespace)

    assert actions(await once(script)) == [("delete", "ConfigMap", "gone")]


async def test_what_cannot_be_dry_run_is_unverified(once, client, namespace):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    crd = {
        "group": "plan.example.com",
        "scope": "Namespaced",
        "names": {"kind": "Gadget", "plural": "gadgets"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }

    async def script(ours):
        await ours.create(Namespace(metadata=ObjectMeta(name="planned")))
        await ours.ensure(config_map("planned", "inside", a="1"))
        await ours.ensure(config_map("planned", "inside", a="1"), field_manager="second")
        with pytest.raises(ctrlrt.NotFound):
            await ours.create(config_map("absent", "inside"))
        name = {"name": "gadgets.plan.example.com"}
        await ours.create(unstructured("apiextensions.k8s.io/v1", "CustomResourceDefinition", metadata=name, spec=crd))
        await ours.ensure(unstructured("plan.example.com/v1", "Gadget", metadata=meta(namespace, "gadget"), size=1))
        await ours.patch_status(await ours.create(deployment(namespace, "web")), {"status": {"replicas": 1}})

    assert {change.name: change.unverified for change in (await once(script)).changes} == {
        "planned": "",
        "inside": "it needs the Namespace planned, which is only planned",
        "gadgets.plan.example.com": "",
        "gadget": "the CRD of Gadget is not installed yet",
        "web": "the object does not exist yet, so the server could not check its status",
    }


async def test_planned_writes_wake_other_controllers_through_a_deletion(manager, client, namespace):
    await client.create(ServiceAccount(metadata=meta(namespace, "a")))
    await client.create(ConfigMap(metadata=meta(namespace, "held", finalizers=["example.com/hold"])))

    async def delete(request):
        await manager.client.delete(ConfigMap, "held", namespace=namespace, missing_ok=True)

    async def release(request):
        held = await manager.client.find(ConfigMap, request.name, namespace=namespace)
        if held is None:
            await manager.client.create(Secret(metadata=meta(namespace, "farewell")))
        elif held.metadata.deletion_timestamp:
            await manager.client.remove_finalizer(held, "example.com/hold")

    manager.controller(ServiceAccount, plannable=True).complete(delete)
    manager.controller(ConfigMap, plannable=True).complete(release)
    result = await plan(manager, keys=[f"{namespace}/a"])
    assert actions(result) == [("delete", "ConfigMap", "held"), ("create", "Secret", "farewell")]
    assert (result.changes[0].after, result.changes[0].controllers) == (None, ("serviceaccount", "configmap"))


async def test_each_key_ends_quiet_failed_or_unquiet(manager, client, namespace):
    for name in "periodic", "flaky", "broken", "terminal", "restless":
        await client.create(config_map(namespace, name))
    numbers, tries, reports = itertools.count(), itertools.count(), []

    async def reconcile(request):
        if request.name == "broken" or (request.name == "flaky" and next(tries) < 2):
            raise ctrlrt.Error("no luck")
        if request.name == "terminal":
            raise ctrlrt.TerminalError("never")
        if request.name == "restless":
            await manager.client.patch(config_map(namespace, "restless"), {"data": {"n": str(next(numbers))}})
        return ctrlrt.Result(requeue_after=3600)

    manager.controller(ConfigMap, plannable=True).complete(reconcile)
    result = await plan(manager, progress=reports.append)
    assert [problem[1:] for problem in result.failed] == [
        (f"{namespace}/broken", "no luck"),
        (f"{namespace}/terminal", "never"),
    ]
    assert [problem.key for problem in result.unquiet] == [f"{namespace}/restless"]
    assert reports[-1] == (5, 5)


async def test_only_what_is_plannable_runs(manager, client, namespace):
    ran, channel = [], ctrlrt.Channel[ConfigMap]()

    async def migrate():
        ran.append("migrate")

    async def load():
        ran.append("load")

    async def helper():
        await channel.send(config_map(namespace, "sent"))
        await anyio.sleep_forever()

    async def tick(enqueue):
        while True:
            enqueue(ctrlrt.Request(namespace=namespace, name="tick"))
            await anyio.sleep(0.005)

    async def reconcile(request):
        ran.append(request.name)

    manager.on_start(migrate)
    manager.on_start(load, plannable=True)
    manager.add(migrate)
    manager.add(helper, plannable=True)
    manager.controller(Namespace, name="outside").watches(channel).complete(reconcile)
    builder = manager.controller(None, name="inside", plannable=True)
    builder.watches(channel).watches(ctrlrt.sources.Function(tick)).complete(reconcile)
    result = await plan(manager)
    assert (ran[0], set(ran)) == ("load", {"load", "sent", "tick"})
    assert (result.controllers, result.skipped, result.unquiet) == (["inside"], ["outside"], [])
    assert [note.partition(" did not run")[0] for note in result.notes] == [
        "The start function migrate",
        "The runnable migrate",
    ]


async def test_others_edits_neither_stop_a_plan_nor_show_in_it(control_plane, manager, client, namespace):
    await client.create(config_map(namespace, "busy", theirs="0"))
    path, done = f"/api/v1/namespaces/{namespace}/configmaps/busy", threading.Event()

    def edit():
        for number in itertools.takewhile(lambda _: not done.is_set(), itertools.count()):
            control_plane.request("PUT", path, {"metadata": {"name": "busy"}, "data": {"theirs": str(number)}})

    async def reconcile(request):
        busy = await manager.client.get(ConfigMap, "busy", namespace=namespace)
        busy.data["ours"] = "1"
        await manager.client.patch(busy)
        busy.data["too"] = "1"
        await manager.client.update(busy)

    manager.controller(ConfigMap, plannable=True).complete(reconcile)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(anyio.to_thread.run_sync, edit)
        try:
            result = await plan(manager)
        finally:
            done.set()
    (change,) = result.changes
    assert (result.failed, result.unquiet) == ([], [])
    assert change.after["data"] == change.before["data"] | {"ours": "1", "too": "1"}


async def test_narrowing(control_plane, client, namespace):
    for name in "a", "b":
        await client.create(config_map(namespace, name))

    async def planned(**narrowing):
        manager = planning_manager(ctrlrt.Config.load(control_plane.kubeconfig))

        async def reconcile(request):
            await manager.client.patch(config_map(request.namespace, request.name), {"data": {"a": "1"}})

        manager.controller(ConfigMap, plannable=True).complete(reconcile)
        result = await plan(manager, **narrowing)
        return [change.name for change in result.changes], [problem.key for problem in result.failed]

    assert await planned(namespaces=[namespace]) == (["a", "b"], [])
    assert await planned(keys=[f"{namespace}/b", "mistyped"]) == (["b"], ["mistyped"])


async def test_a_plan_needs_the_verbs_of_the_real_run_and_no_others(control_plane, client, namespace):
    rules = [
        {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["list", "watch", "patch"]},
        {"apiGroups": [""], "resources": ["secrets"], "verbs": ["create"]},
        {"apiGroups": ["apps"], "resources": ["deployments/status"], "verbs": ["patch"]},
    ]
    await client.create(Role.model_validate({"metadata": meta(namespace, "role"), "rules": rules}))
    binding = {"roleRef": {"kind": "Role", "name": "role"}, "subjects": [{"kind": "User", "name": "narrow"}]}
    await client.create(RoleBinding.model_validate({"metadata": meta(namespace, "role"), **binding}))
    await client.create(config_map(namespace, "a"))
    await client.create(deployment(namespace, "web"))
    config = dataclasses.replace(ctrlrt.Config.load(control_plane.kubeconfig), impersonate_user="narrow")
    manager, refused = planning_manager(config, namespaces=[namespace]), []

    async def reconcile(obj):
        if obj.data:
            return
        for name in "one", "two":
            await manager.client.patch(obj, {"data": {name: "1"}})
            await manager.client.patch_status(deployment(namespace, "web"), {"status": {"replicas": len(obj.data)}})
        secret = await manager.client.create(Secret(metadata=meta(namespace, "made")))
        for write in (
            lambda: manager.client.update(obj),
            lambda: manager.client.delete(obj),
            lambda: manager.client.patch(secret, {"type": "Opaque"}),
            lambda: manager.client.delete(secret),
        ):
            with pytest.raises(ctrlrt.Forbidden):
                await write()
            refused.append(write)

    manager.controller(ConfigMap, plannable=True).complete_with_object(reconcile)
    result = await plan(manager)
    assert (result.failed, len(refused)) == ([], 4)
    assert [(change.name, change.unverified) for change in result.changes] == [("a", ""), ("web", ""), ("made", "")]
    assert result.changes[1].after["status"] == {"replicas": 2}


async def test_a_failing_webhook_leaves_a_change_unverified(once, client, namespace):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        hook = {
            "name": "down.example.com",
            "clientConfig": {"url": f"https://127.0.0.1:{unused.getsockname()[1]}"},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["*"], "resources": ["secrets"]}],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }
        kind = "admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration"
        await client.create(unstructured(*kind, metadata={"name": namespace}, webhooks=[hook]))
        secret = Secret(metadata=meta(namespace, "checked"), string_data={"a": "1"})

        async def is_in_force():
            try:
                await client.create(secret, dry_run=True)
            except ctrlrt.ServerError:
                return True

        await eventually(is_in_force)
        (change,) = (await once(lambda ours: ours.ensure(secret))).changes
    assert (change.unverified, change.after["data"]) == ("the webhook down.example.com failed", {"a": "MQ=="})


class WidgetStatus(ctrlrt.Model):
    size: int = pydantic.Field(default=0, le=5)


class Widget(ctrlrt.Resource, api_version="engine.example.com/v1"):
    status: WidgetStatus = WidgetStatus()


def later_widget():
    class LaterStatus(WidgetStatus):
        size: int = 0
        colour: str = ""

    class Widget(ctrlrt.Resource, api_version="engine.example.com/v1"):
        status: LaterStatus = LaterStatus()

    return Widget


async def test_a_declared_crd_may_be_missing_or_lack_a_field(control_plane, client, namespace, monkeypatch):
    config = ctrlrt.Config.load(control_plane.kubeconfig)

    async def planned(kind, **status):
        manager = planning_manager(config, namespaces=[namespace])
        manager.crds(kind)

        async def reconcile(widget):
            await manager.client.patch_status(widget, {"status": status})

        manager.controller(kind, plannable=True).complete_with_object(reconcile)
        result = await plan(manager)
        assert result.failed == []
        return [(change.after["status"], change.unverified) for change in result.changes if change.kind == "Widget"]

    assert await planned(Widget) == []
    installer = ctrlrt.Manager(config, install_crds=True)
    installer.crds(Widget)
    async with installer:
        await installer.client.create(Widget(metadata=meta(namespace, "a")))
    assert await planned(Widget, size=1) == [({"size": 1}, "")]
    ((status, reason),) = await planned(later_widget(), colour="red")
    assert (status["colour"], "CRD" in reason) == ("red", True)
    assert await planned(later_widget(), size=9) == [({"size": 9}, "its CRD has a change that is only planned")]

    # Discovery is all that tells a CRD's kind from that of an aggregated API.
    monkeypatch.setattr("ctrlrt._plan.kinds.came_from_crd", lambda discovery, gvk: False)
    sent = control_plane.audit_log.read_text().count("/widgets/a/status")
    ((_, reason),) = await planned(Widget, size=1)
    assert "aggregated" in reason
    assert control_plane.audit_log.read_text().count("/widgets/a/status") == sent


async def test_a_kind_that_cannot_be_listed_fails_only_its_controller(manager, client, namespace, monkeypatch):
    monkeypatch.setattr("ctrlrt._plan.engine._OBSTACLE_SECONDS", 0.5)
    await client.create(config_map(namespace, "a"))

    async def reconcile(request):
        await manager.client.patch(config_map(namespace, "a"), {"data": {"a": "1"}})

    manager.controller(ctrlrt.GroupVersionKind("absent.example.com", "v1", "Absent"), plannable=True).complete(
        reconcile
    )
    manager.controller(ConfigMap, plannable=True).complete(reconcile)
    result = await plan(manager)
    assert actions(result) == [("update", "ConfigMap", "a")]
    assert [(problem.controller, "no kind Absent" in problem.message) for problem in result.failed] == [
        ("absent", True)
    ]


async def test_a_chain_of_new_keys_ends(manager, client, namespace, monkeypatch):
    monkeypatch.setattr("ctrlrt._plan.scheduler._FOLLOWERS", 0)
    await client.create(config_map(namespace, "a"))

    async def reconcile(request):
        await manager.client.create(ConfigMap(metadata=ObjectMeta(namespace=namespace, generate_name="next-")))

    manager.controller(ConfigMap, plannable=True).complete(reconcile)
    result = await plan(manager)
    assert [problem.message for problem in result.unquiet] == ["planned objects keep becoming new keys"]
    assert [change.generated_name for change in result.changes] == [True] * 21


async def test_kinds_whose_create_fills_in_what_a_second_create_refuses(once, client, namespace):
    def service(**spec):
        return Service.model_validate({"metadata": meta(namespace, "web"), "spec": {"ports": [{"port": 80}], **spec}})

    old = await client.create(service(type="NodePort"))
    template = {"spec": POD | {"restartPolicy": "Never"}}

    async def script(ours):
        await ours.delete(old)
        await ours.ensure(service(type="NodePort", clusterIP=old.spec.cluster_ip))
        await ours.patch(service(), {"metadata": {"labels": {"a": "1"}}})
        job = await ours.create(
            unstructured("batch/v1", "Job", metadata=meta(namespace, "job"), spec={"template": template})
        )
        await ours.patch(job, {"spec": {"suspend": True}})

    deleted, again, job = (await once(script)).changes
    assert (deleted.action, again.action, again.after["metadata"]["labels"]) == ("delete", "create", {"a": "1"})
    assert again.after["spec"]["clusterIP"] == old.spec.cluster_ip
    assert (job.after["spec"]["suspend"], job.after["spec"]["backoffLimit"]) == (True, 6)


async def test_a_key_that_polls_for_the_work_of_another_runs_again_after_it(manager, client, namespace):
    await client.create(ServiceAccount(metadata=meta(namespace, "trigger")))
    polled = asyncio.Event()

    async def wait(request):
        if await manager.api_reader.find(ConfigMap, "first", namespace=namespace) is None:
            polled.set()
            return ctrlrt.Result(requeue_after=1)
        await manager.client.create(config_map(namespace, "second"))
        return None

    async def work(request):
        await polled.wait()
        await manager.client.create(config_map(namespace, "first"))

    manager.controller(ServiceAccount, name="waiter", plannable=True).complete(wait)
    manager.controller(ServiceAccount, name="worker", plannable=True).complete(work)
    assert actions(await plan(manager)) == [("create", "ConfigMap", "first"), ("create", "ConfigMap", "second")]
