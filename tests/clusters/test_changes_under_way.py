"""Work that is under way when a member leaves, crashes or changes must be neither lost nor carried on."""

import asyncio

import anyio
import pytest
from structlog.testing import capture_logs

from ctrlrt import ClusterRequest, Config, Finalizer, Manager, MemberConfig, current_member
from ctrlrt._cache.reflector import Reflector
from ctrlrt._clusters.clusters import clusters_internals
from ctrlrt._clusters.member import member_internals
from ctrlrt._http.connection import Connection
from ctrlrt.api.core.v1 import ConfigMap, Secret
from ctrlrt.api.meta.v1 import ObjectMeta
from ctrlrt.errors import ClusterUnavailable
from ctrlrt.testing import eventually, settled
from tests.kinds import Gadget


@pytest.fixture
def manager(config, namespace):
    return Manager(config, namespaces=[namespace])


@pytest.fixture
def members(manager, provider, config, namespace):
    provider.given |= {"a": config, "b": config}
    return manager.clusters(provider, namespaces=[namespace])


@pytest.fixture
async def secret(client, namespace):
    return await client.create(Secret(metadata=ObjectMeta(name="one", namespace=namespace)))


@pytest.fixture(params=["leaves", "gets new credentials"])
def disturb(request, provider, member_proxy):
    async def disturb(name):
        if request.param == "leaves":
            await provider.remove(name)
        else:
            await provider.put(name, Config.load((await member_proxy()).kubeconfig))

    return disturb


@pytest.fixture
def visit_all(members, disturb):
    """Reads each member in turn. The first time, `a` changes between its look-up and its read."""
    pending = ["a"]

    async def visit_all():
        for member in members:
            if pending:
                await disturb(pending.pop())
            await member.client.list(ConfigMap)

    return visit_all


async def test_a_reconcile_that_loses_one_member_still_serves_the_others(manager, secret, visit_all):
    done = []

    async def reconcile(key):
        await visit_all()
        done.append(key.name)

    manager.controller(Secret).complete(reconcile)
    with capture_logs() as logs:
        async with manager:
            await settled(manager)
    assert done == ["one"]
    assert not [line for line in logs if line["log_level"] == "error"]


async def test_a_handler_that_loses_one_member_still_gives_its_keys(manager, secret, visit_all):
    done = []

    async def handler(event):
        await visit_all()
        return [event.request]

    async def reconcile(key):
        done.append(key.name)

    manager.controller(None, name="hub").watches(Secret, handler).complete(reconcile)
    async with manager:
        await settled(manager)
    assert done == ["one"]


async def test_a_cancelled_reconcile_sends_no_write(manager, members, provider, client, secret, namespace):
    """The read leaves an idle connection, on which a write could go out before anything is awaited."""
    waiting, ended = set(), set()

    async def reconcile(key):
        await manager.api_reader.list(ConfigMap, namespace=namespace)
        waiting.add(key.cluster)
        try:
            await anyio.sleep_forever()
        finally:
            ended.add(key.cluster)
            await manager.client.create(ConfigMap(metadata=ObjectMeta(name="late", namespace=namespace)))

    del provider.given["b"]
    sent, send = [], Connection.send
    manager.controller(Secret, cluster=members).complete(reconcile)
    async with manager:
        await eventually(lambda: waiting)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Connection, "send", lambda *args, **more: (sent.append(args[1]), send(*args, **more)))
            await provider.remove("a")
            await eventually(lambda: ended)
    assert not [message for message in sent if message.startswith(b"POST")]


async def test_new_labels_run_a_members_keys_again(manager, members, provider, config, secret):
    tiers, chosen = [], []

    async def note_tier(obj, children):
        tiers.append((current_member().name, current_member().labels.get("tier")))

    async def note_choice(key):
        chosen.append(key.cluster)

    def selected(event):
        return [ClusterRequest(cluster=member.name, name="x") for member in members.select("tier=edge")]

    manager.controller(Secret, cluster=members).owns(ConfigMap).complete_with_children(note_tier)
    manager.controller(None, name="chosen", cluster=members).watches(Secret, selected).complete(note_choice)
    async with manager:
        await settled(manager)
        tiers.clear()
        await provider.put("a", MemberConfig(config, {"tier": "edge"}))
        await settled(manager)
    assert tiers == [("a", "edge")] and chosen == ["a"]


async def test_a_call_that_a_crash_ends_is_retried(manager, members, monkeypatch):
    monkeypatch.setattr("ctrlrt._clusters.clusters.RESTART_SECONDS", 0)
    run, errors, done = Reflector.run, [], []

    async def crash(reflector):
        monkeypatch.setattr(Reflector, "run", run)
        raise OverflowError

    async def reconcile(name):
        try:
            done.append(await members[name].client.list(Secret))
        except Exception as error:
            errors.append(type(error))
            raise

    controller = manager.controller(None, name="census", key=str).watches(Secret, lambda event: []).complete(reconcile)
    async with manager:
        monkeypatch.setattr(Reflector, "run", crash)
        controller.enqueue("a")
        await eventually(lambda: done or (errors and errors[0] is not ClusterUnavailable))
    assert done and set(errors) == {ClusterUnavailable}


async def test_a_reader_is_not_robbed_of_its_list_again_and_again(manager, members, provider, member_proxy):
    proxy = await member_proxy()
    provider.given["a"] = Config.load(proxy.kubeconfig)
    async with manager:
        internals, slow = member_internals(members["a"]), proxy.when().delay()
        reading = asyncio.create_task(members["a"].client.list(Secret))
        await eventually(lambda: [*internals.informers])
        clusters_internals(members).release_unwatched(0)
        informers = await eventually(lambda: [*internals.informers])
        internals.review()
        kept = [*internals.informers]
        slow.end()
        assert await reading == []
    assert kept == informers


async def test_a_member_that_is_given_up_leaves_no_memory_of_its_objects(manager, members, namespace):
    async with manager:
        internals = member_internals(members["a"])
        await members["a"].client.ensure(ConfigMap(metadata=ObjectMeta(name="one", namespace=namespace)))
        assert any(internals.informers.ensured.settled.values())
        internals.release()
        assert not any(internals.informers.ensured.settled.values())


async def test_members_that_come_and_go_leave_no_settings_behind(manager, members, provider):
    async def nothing(obj):
        pass

    members.cache.configure(Secret, labels="a=b", optional=True)
    manager.controller(Secret, cluster=members).complete_with_object(nothing, finalizer=Finalizer("a.b/c", nothing))
    optional = clusters_internals(members).template._internals.informers.optional
    before = set(optional)
    async with manager:
        await settled(manager)
    assert optional == before


async def test_a_stream_counts_as_use_so_that_its_outage_is_not_forgotten(manager, members, provider, member_proxy):
    proxy = await member_proxy()
    provider.given["a"] = Config.load(proxy.kubeconfig)
    async with manager, proxy.refusing_connections():
        internals = member_internals(members["a"])
        with pytest.raises(ClusterUnavailable):
            async with internals.rest.stream("/api/v1/pods?watch=true", read_timeout=30):
                pass
        internals.review()
        assert members["a"].problem


async def test_a_member_without_the_crd_has_no_objects_and_no_clean_up(
    manager, members, provider, second_config, namespace, monkeypatch, gadgets
):
    monkeypatch.setattr("ctrlrt._clusters.clusters.REVIEW_SECONDS", 0.05)
    provider.given["b"], calls = second_config, []

    async def note(obj):
        calls.append(obj)

    builder = manager.controller(Gadget, cluster=members)
    controller = builder.complete_with_object(note, finalizer=Finalizer("example.com/cleanup", note))
    async with manager:
        controller.enqueue(ClusterRequest(cluster="b", namespace=namespace, name="one"))
        await settled(manager)
        assert [*member_internals(members["b"]).reports.kinds] == [Gadget.gvk]
    assert controller._internals.workers.finished == 1 and not calls
