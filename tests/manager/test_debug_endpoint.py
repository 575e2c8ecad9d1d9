"""`ctrlrt why` and `ctrlrt inspect`, against a running manager."""

import json
import re
import socket
import sys

import aiohttp
import anyio
import anyio.to_thread
import pytest
import structlog.testing

import ctrlrt
from ctrlrt import predicates
from ctrlrt._cli.tool import main
from ctrlrt._telemetry.logs import configure_logging
from ctrlrt.api.core.v1 import ConfigMap, Namespace, Secret
from ctrlrt.api.meta.v1 import ObjectMeta
from ctrlrt.testing import FaultProxy, eventually, settled
from ctrlrt.workqueue import ExponentialBackoff
from tests.kinds import Gadget, Spy, config_map, gadget


@pytest.fixture
def manager(config, namespace, gadgets):
    configure_logging()  # A reconcileID is made by logging, which another test may have set up otherwise.
    return ctrlrt.Manager(config, namespaces=[namespace], debug_bind_address=":0")


@pytest.fixture
def command(manager, capsys):
    async def run(*arguments, code=0):
        capsys.readouterr()
        address = f"--address=127.0.0.1:{manager._debug_server.port}"
        assert await anyio.to_thread.run_sync(main, [*arguments, address]) == code
        output = capsys.readouterr()
        return output.err if code else output.out

    return run


async def test_why_tells_causes_writes_results_and_drops_but_no_value(manager, command, client, namespace):
    async def reconcile(obj):
        await manager.client.ensure(config_map(namespace, "g", color=obj.spec.color), owner=obj)
        obj.status.note = "hunter2"
        await manager.client.patch_status(obj)
        if obj.spec.size:
            raise ValueError(obj.spec.color)
        return ctrlrt.Result(requeue_after=600)

    builder = manager.controller(
        Gadget, predicates=[predicates.generation_changed], rate_limiter=ExponentialBackoff(300)
    )
    builder.owns(ConfigMap, predicates=[predicates.labels_changed]).complete_with_object(reconcile)
    async with manager:
        obj = await client.create(gadget(namespace))
        await settled(manager)
        assert re.search(
            r"(?s)next     timer after 10m\n.*now  gadget  runs next in 10m\n$",
            await command("why", f"gadget/{namespace}/g"),
        )
        await client.patch(obj, {"spec": {"size": 1, "color": "hunter2"}}, guarded=False)

        async def explained():
            text = await command("why", f"GADGET/{namespace}/G")
            return "labels_changed" in text and "ValueError" in text and text

        text = await eventually(explained)
        as_json = await command("why", f"Gadget/{namespace}/g", "--json")
    for line in (
        f"because  create Gadget {namespace}/g\n  wrote    apply ConfigMap {namespace}/g\n",
        f"wrote    patch Gadget {namespace}/g: status.note\n",
        f"generation_changed dropped update Gadget {namespace}/g: status.note\n",
        f"because  update Gadget {namespace}/g: spec.color, spec.size\n",
        f"labels_changed dropped update ConfigMap {namespace}/g: ",
        "gadget  error: ValueError, waited ",
        "next     retry after 5m\n  logs     reconcileID=",
    ):
        assert line in text
    assert "hunter2" not in text + as_json and json.loads(as_json)["now"][0]["state"] == "queued"


async def test_why_finds_cluster_scoped_keys_and_names_what_it_knows(manager, command, namespace):
    manager.cache.configure(Namespace, fields={"metadata.name": namespace})
    manager.controller(Namespace, name="spaces").complete(Spy().reconcile)
    async with manager:
        await settled(manager)
        for kind in ("Namespace", "spaces"):
            assert f"because  create Namespace {namespace}" in await command("why", f"{kind}/{namespace}")
        assert "Nothing is recorded" in await command("why", "namespace/absent?&")
        assert "If the object has a namespace" in await command("why", "namespace/absent")
        assert "no controller reconciles pod; there are namespace" in await command("why", "pod/a/b", code=1)
        assert "KIND/NAMESPACE/NAME" in await command("why", "pod", code=1)


async def test_why_shows_a_cluster_scoped_owner_its_dropped_events(manager, command, client, namespace):
    manager.cache.configure(Namespace, fields={"metadata.name": namespace})
    manager.controller(Namespace).owns(ConfigMap, predicates=[lambda event: False]).complete(Spy().reconcile)
    async with manager:
        await settled(manager)
        await client.ensure(config_map(namespace), owner=await client.get(Namespace, namespace))
        await settled(manager)
        assert f"dropped create ConfigMap {namespace}/c" in await command("why", f"namespace/{namespace}")


async def test_inspect_shows_queues_informers_and_leases(config, client, namespace, capsys):
    election = ctrlrt.LeaderElection(id="inspected", namespace=namespace)
    manager = ctrlrt.Manager(config, namespaces=[namespace], debug_bind_address=":0", leader_election=election)
    proceed = anyio.Event()

    async def reconcile(request):
        if request.name == "a-failing":
            raise OSError("disk\x1b[2Jfull")
        await proceed.wait()

    async def inspect(*flags):
        command = [sys.executable, "-c", "import ctrlrt._cli.tool as t; t.main()", "inspect", address, *flags]
        async with await anyio.open_process(command) as process:
            output = b""
            async for chunk in process.stdout:
                if (output := output + chunk).count(b'{"controllers"') == 2:
                    process.terminate()
            return output.decode()

    for name in ("a-failing", "b-slow", "c-waiting"):
        await client.create(config_map(namespace, name))
    controller = manager.controller(ConfigMap, rate_limiter=ExponentialBackoff(300)).complete(reconcile)
    async with manager:
        address = f"--address=localhost:{manager._debug_server.port}"
        await eventually(lambda: controller._internals.workers.failing and controller._internals.workers.running)
        tables, live = await inspect(), await inspect("--watch", "--json")
        proceed.set()
    for row in (
        r"configmap +1 +1 +1 +1 +1 +1",
        rf"configmap +{namespace}/b-slow +\d.*",
        rf"configmap +{namespace}/a-failing +1 +5m +OSError: disk\\x1b\[2Jfull",
        r"v1 ConfigMap +yes +3 +0 +\S+ +-",
        rf"{namespace}/inspected +0 .*",
    ):
        assert re.search(f"^{row}$", tables, re.MULTILINE), tables
    assert json.loads(live.splitlines()[0])["informers"][0]["objects"] == 3


@pytest.mark.parametrize("kind", ["self", "fight"])
async def test_a_hot_loop_gets_one_warning_that_names_its_fields(manager, command, client, namespace, kind):
    runs = []

    async def reconcile(obj):
        runs.append(obj)
        if len(runs) < 30 or kind == "fight":
            obj.spec.color = str(len(runs)) if kind == "self" else "red"
            await manager.client.patch(obj)

    manager.controller(Gadget).complete_with_object(reconcile)
    with structlog.testing.capture_logs() as logs:
        async with manager:
            obj = await client.create(gadget(namespace))
            for _ in range(20 * (kind == "fight")):
                await settled(manager)
                await client.patch(obj, {"spec": {"color": "blue"}}, guarded=False)
            await settled(manager)
            text = await command("why", f"gadget/{namespace}/g")
    (warning,) = [line for line in logs if line["event"].startswith("Hot loop")]
    assert (warning["fields"], warning["object"]) == (["spec.color"], f"Gadget {namespace}/g")
    assert manager.metrics.get_sample_value("ctrlrt_hot_loops_total", {"controller": "gadget", "type": kind}) == 1
    assert text.count("gadget  success") == 10 and f"wrote    patch Gadget {namespace}/g: spec.color" in text


async def test_following_a_busy_user_is_no_hot_loop(manager, client, namespace):
    async def reconcile(obj):
        await manager.client.ensure(config_map(namespace, size=str(obj.spec.size)), owner=obj)
        obj.status.note = str(obj.spec.size)
        await manager.client.patch_status(obj)

    manager.controller(Gadget).owns(ConfigMap).complete_with_object(reconcile)
    with structlog.testing.capture_logs() as logs:
        async with manager:
            obj = await client.create(gadget(namespace))
            for size in range(25):
                await client.patch(obj, {"spec": {"size": size}}, guarded=False)
                await settled(manager)
    assert not [line for line in logs if line["event"].startswith("Hot loop")]


async def test_the_endpoint_is_for_loopback_only(manager):
    with pytest.raises(ctrlrt.ConfigError, match="must be on loopback"):
        ctrlrt.Manager(debug_bind_address="0.0.0.0:8082")
    async with manager, aiohttp.ClientSession(headers={"Host": "example.com"}) as http:
        assert (await http.get(f"http://127.0.0.1:{manager._debug_server.port}/inspect")).status == 403


def test_an_address_where_nothing_listens_gets_advice(capsys):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert main(["inspect", f"--address=127.0.0.1:{closed.getsockname()[1]}"]) == 1
    assert "--debug-bind-address" in capsys.readouterr().err


async def test_why_shows_no_drops_of_a_finalizers_second_watch(manager, command, client, namespace):
    async def nothing(obj):
        pass

    manager.cache.configure(ConfigMap, labels="mine")
    manager.controller(ConfigMap).complete_with_object(nothing, finalizer=ctrlrt.Finalizer("a.io/b", nothing))
    async with manager:
        await client.create(config_map(namespace, labels={"mine": "y"}))
        await settled(manager)
        text = await command("why", f"configmap/{namespace}/c")
    assert "because  create" in text and "dropped" not in text


async def test_why_and_inspect_tell_what_tasks_do(manager, command, client, namespace):
    async def run(obj):
        if obj.metadata.name == "failing":
            raise ValueError("hunter2")
        if obj.metadata.name == "running":
            await anyio.sleep_forever()

    async def says(name, text):
        return text in await command("why", f"configmap/{namespace}/{name}")

    manager.controller(ConfigMap).complete_with_task(run)
    async with manager:
        for name in ("running", "returned"):
            await client.create(config_map(namespace, name))
        await settled(manager)
        assert await says("running", "has a task that is running")
        assert await says("returned", "had a task, which has ended")
        assert re.search(r"RUNNING TASKS\nconfigmap +1\n", await command("inspect"))
        await client.delete(ConfigMap, "running", namespace=namespace)
        await settled(manager)
        assert not await says("running", "a task")
        await client.create(config_map(namespace, "failing"))
        await eventually(lambda: says("failing", "has a task that failed"))


async def test_why_tells_of_a_key_that_is_out_of_view(manager, command, control_plane, client, namespace):
    members = manager.clusters(ctrlrt.KubeconfigSecrets(labels="member"), namespaces=[namespace])
    manager.controller(ConfigMap, cluster=members).complete(Spy().reconcile)
    manager.controller(Gadget).complete(Spy().reconcile)
    async with FaultProxy(control_plane) as proxy:
        metadata = ObjectMeta(name="edge", namespace=namespace, labels={"member": ""})
        await client.create(Secret(metadata=metadata, string_data={"kubeconfig": proxy.kubeconfig.read_text()}))
        async with manager:
            await settled(manager)
            for key in (f"{namespace}/c", f"edge:{namespace}/c"):
                text = await command("why", f"configmap/{key}")
                assert text.endswith(f"Members: {namespace}/edge\n") and "Nothing is recorded" not in text
            assert "does not watch the namespace other" in await command("why", "gadget/other/g")
            in_member = f"configmap/{namespace}/edge:{namespace}/c"
            assert "when an event wakes it" in await command("why", in_member)
            async with proxy.refusing_connections():
                await settled(manager)
                for subject in (in_member, f"gadget/{namespace}/g"):
                    assert f"the cluster {namespace}/edge is unavailable" in await command("why", subject)
            await settled(manager)
            assert members[f"{namespace}/edge"].problem is None


async def test_a_selected_namespace_that_is_forbidden_shows(control_plane, client, namespace, capsys):
    await client.patch(await client.get(Namespace, namespace), {"metadata": {"labels": {"chosen": namespace}}})
    async with FaultProxy(control_plane) as proxy:
        refusal = {"kind": "Status", "code": 403, "reason": "Forbidden", "message": "configmaps is forbidden"}
        proxy.when("GET", f"*/namespaces/{namespace}/configmaps*").answer(403, json.dumps(refusal).encode())
        config = ctrlrt.Config.load(proxy.kubeconfig)
        manager = ctrlrt.Manager(config, namespace_selector={"chosen": namespace}, debug_bind_address=":0")
        manager.controller(ConfigMap).complete(Spy().reconcile)
        async with manager:
            address = f"--address=127.0.0.1:{manager._debug_server.port}"
            for arguments in (["inspect"], ["why", f"configmap/{namespace}/c"]):
                assert await anyio.to_thread.run_sync(main, [*arguments, address]) == 0
    output = capsys.readouterr().out
    assert re.search(f"FORBIDDEN NAMESPACE +PROBLEM\n{namespace} ", output)
    assert f"does not watch the namespace {namespace}" in output
