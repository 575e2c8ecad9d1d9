"""Controllers with `cluster=members`. Most members here are one server, so they share UIDs and resourceVersions."""

import gc
import weakref
from collections import Counter

import anyio
import pytest
from structlog.testing import capture_logs

from ctrlrt import (
    Children,
    ClusterProvider,
    ClusterRequest,
    Config,
    Finalizer,
    Manager,
    Request,
    Result,
    current_member,
    handlers,
    triggers,
)
from ctrlrt._clusters.clusters import clusters_internals
from ctrlrt._clusters.member import member_internals
from ctrlrt._controller.history import subject_of
from ctrlrt._manager.manager import manager_internals
from ctrlrt._telemetry.reconciliation import current_reconciliation
from ctrlrt.api.core.v1 import ConfigMap, Event, Namespace, Secret
from ctrlrt.api.meta.v1 import ObjectMeta
from ctrlrt.errors import ClusterUnavailable, WiringError
from ctrlrt.sources import Channel
from ctrlrt.testing import eventually, settled
from ctrlrt.workqueue import ExponentialBackoff
from tests.kinds import Gadget, config_map

NEVER = 1000


@pytest.fixture
def manager(config, namespace):
    return Manager(config, namespaces=[namespace], debug_bind_address="127.0.0.1:0")


@pytest.fixture
def members(manager, provider, config, namespace):
    provider.given |= {"a": config, "b": config}
    return manager.clusters(provider, namespaces=[namespace])


@pytest.fixture
def key(namespace):
    return lambda cluster, name: ClusterRequest(cluster=cluster, namespace=namespace, name=name)


@pytest.fixture
def named(namespace):
    return lambda name, **more: ObjectMeta(name=name, namespace=namespace, **more)


def recording(keys):
    async def reconcile(key):
        keys.append(key)

    return reconcile


async def test_keys_triggers_logs_and_history_name_the_member(manager, members, client, named, key):
    seen = {}

    async def reconcile(request):
        seen[request] = current_member().name, [(each.type, each.cluster) for each in triggers()]

    hides = [lambda event: event.cluster == "a" or event.type == "create"]
    manager.controller(Secret, cluster=members, predicates=hides).complete(reconcile)
    secret = await client.create(Secret(metadata=named("one")))
    async with manager:
        await settled(manager)
        assert seen == {key(name, "one"): (name, [("create", name)]) for name in "ab"}
        await client.patch(secret, {"metadata": {"labels": {"x": "y"}}})
        await settled(manager)
    history = manager_internals(manager).runtime.history
    in_a, in_b = (history.about(subject_of("Secret", key(name, "one")))[-1] for name in "ab")
    assert in_a["triggers"][0]["object"] == f"Secret {key('a', 'one')}"
    assert in_b["dropped"]["object"] == f"Secret {key('b', 'one')}"
    with pytest.raises(WiringError, match="cluster=members"):
        current_member()


async def test_owns_references_and_handlers_stay_in_the_events_member(
    manager, members, provider, second_config, second_client, client, named, key
):
    provider.given["b"], keys = second_config, []
    builder = manager.controller(ConfigMap, cluster=members).owns(Secret)
    builder.references(Secret, lambda config_map: [(config_map.data or {}).get("uses")])
    by_label = handlers.map_metadata(lambda each: [Request(namespace=each.namespace, name=n) for n in each.labels])
    builder.watches(Secret, by_label, cluster=members).complete(recording(keys))
    for each in (client, second_client):
        owner = await each.create(ConfigMap(metadata=named("owner")))
        await each.create(ConfigMap(metadata=named("user"), data={"uses": "secret"}))
    async with manager:
        await settled(manager)
        keys.clear()
        reference = {"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": owner.metadata.uid}
        metadata = named("secret", labels={"mapped": ""}, owner_references=[reference | {"controller": True}])
        await second_client.create(Secret(metadata=metadata))
        await settled(manager)
    assert set(keys) == {key("b", name) for name in ("owner", "user", "mapped")}


async def test_objects_of_the_hub_wake_present_and_future_members(
    manager, members, provider, config, client, named, key
):
    keys, users = [], []
    manager.controller(None, name="spread", cluster=members).watches(
        Secret, lambda event: [key(member.name, event.request.name) for member in members]
    ).complete(recording(keys))
    manager.controller(ConfigMap, cluster=members).references(
        Secret, lambda each: [(each.data or {}).get("uses")], cluster=manager.cluster
    ).complete(recording(users))
    await client.create(ConfigMap(metadata=named("user"), data={"uses": "one"}))
    async with manager:
        await settled(manager)
        users.clear()
        await client.create(Secret(metadata=named("one")))
        await settled(manager)
        assert sorted(users) == [key("a", "user"), key("b", "user")]
        await provider.put("c", config)
        await settled(manager)
    assert sorted(keys) == [key(name, "one") for name in "abc"]


async def test_a_hub_event_that_names_no_member_is_reported(manager, members, client, named):
    keys = []
    manager.controller(None, name="c", cluster=members).watches(Secret, handlers.for_object).complete(recording(keys))
    await client.create(Secret(metadata=named("one")))
    with capture_logs() as logs:
        async with manager:
            await eventually(lambda: any("ClusterRequest(cluster=" in line.get("error", "") for line in logs))
    assert not keys


def test_wiring_that_cannot_name_a_member_is_refused(manager, members):
    builder = manager.controller(ConfigMap, cluster=members)
    for wire, message in [
        (lambda: builder.watches(Secret), "returns ClusterRequests"),
        (lambda: builder.watches(Channel(), cluster=members), "returns ClusterRequests"),
        (lambda: builder.owns(Secret, cluster=manager.cluster), "own member"),
        (lambda: manager.controller(None, name="x", key=str, cluster=members), "leave out key="),
        (lambda: manager.controller(None, name="x", key=ClusterRequest), "cluster=members"),
        (lambda: manager.controller(Secret, cluster="a"), "not a str"),
    ]:
        with pytest.raises(WiringError, match=message):
            wire()


async def test_finalizers_and_failure_events_are_in_the_member(
    manager, members, provider, second_config, second_client, client, named, namespace
):
    provider.given, cleaned = {"b": second_config}, []
    members.cache.configure(Secret, labels={"ours": "yes"})

    async def reconcile(secret):
        raise RuntimeError("no good")

    async def cleanup(secret):
        cleaned.append((current_member().name, secret.metadata.name))

    builder = manager.controller(Secret, cluster=members, rate_limiter=ExponentialBackoff(NEVER))
    builder.complete_with_object(reconcile, finalizer=Finalizer("example.com/cleanup", cleanup))
    stays, strays = [await second_client.create(Secret(metadata=named(n, labels={"ours": "yes"}))) for n in "xy"]

    async def both_failed():
        return len(await second_client.list(Event, namespace=namespace)) == 2

    async with manager:
        await eventually(both_failed)
        await second_client.patch(strays, {"metadata": {"labels": None}}, guarded=False)
        for secret in (stays, strays):
            await second_client.delete(await second_client.get(Secret, secret.metadata.name, namespace=namespace))
        await eventually(lambda: len(set(cleaned)) == 2)
        await settled(manager)
    assert set(cleaned) == {("b", "x"), ("b", "y")}
    assert not await second_client.list(Secret, namespace=namespace)
    assert not await client.list(Event, namespace=namespace)


async def test_children_are_kept_in_their_parents_member(
    manager, members, provider, second_config, second_client, client, named, namespace
):
    provider.given["b"], passes = second_config, Counter()

    async def reconcile(parent: Secret, children: Children):
        passes[name := current_member().name] += 1
        await children.ensure(ConfigMap(metadata=named("child"), data={"member": name}))

    manager.controller(Secret, cluster=members).owns(ConfigMap).complete_with_children(reconcile)
    for each in (client, second_client):
        await each.create(Secret(metadata=named("parent")))
    async with manager:
        await settled(manager)
        await second_client.delete(await second_client.get(ConfigMap, "child", namespace=namespace))
        await settled(manager)
        assert passes == {"a": 1, "b": 2}
        await provider.remove("b")
        assert [each[0].name for each in manager_internals(manager).runtime.reporters] == ["a"]
    for name, each in ("a", client), ("b", second_client):
        assert (await each.get(ConfigMap, "child", namespace=namespace)).data == {"member": name}


async def test_a_member_that_leaves_is_forgotten_and_not_cleaned_up(manager, members, provider, client, named, key):
    runs, cancelled, cleaned, tasks, limiter = Counter(), [], [], set(), ExponentialBackoff(NEVER)

    async def reconcile(secret):
        name = secret.metadata.name
        runs[current_member().name, name] += 1
        if name == "fails":
            raise RuntimeError("no good")
        if name != "polls":
            try:
                await anyio.sleep_forever()
            finally:
                cancelled.append((current_member().name, name))
                if name == "raises":
                    raise RuntimeError("in its finally block")
        return Result(requeue_after=NEVER)

    async def cleanup(secret):
        cleaned.append(secret)

    async def task(secret):
        tasks.add(mine := (current_member().name, secret.metadata.name))
        try:
            await anyio.sleep_forever()
        finally:
            tasks.remove(mine)

    builder = manager.controller(Secret, cluster=members, workers=4, rate_limiter=limiter)
    controller = builder.complete_with_object(reconcile, finalizer=Finalizer("example.com/cleanup", cleanup))._internals
    manager.controller(Secret, name="tasks", cluster=members).complete_with_task(task)
    for name in ("fails", "polls", "hangs", "raises"):
        await client.create(Secret(metadata=named(name, finalizers=["example.com/cleanup"])))
    async with manager:
        await eventually(lambda: len(runs) == len(tasks) == 8 and len(controller.workers.failing) == 2)
        gone = weakref.ref(members["a"])
        await provider.remove("a")
        await eventually(lambda: len(cancelled) == 2 and len(tasks) == 4 and len(controller.workers.running) == 2)
        assert {name for name, _ in cancelled} == {"a"} and {name for name, _ in tasks} == {"b"}
        assert {each.cluster for each in {*controller.scheduler.known_keys(), *controller.workers.failing}} == {"b"}
        assert [limiter.failures(key(name, "fails")) for name in "ab"] == [0, 1]
        assert limiter.failures(key("a", "raises")) == 0
        controller.enqueue(key("a", "polls"))
        assert controller.scheduler.queue.due(key("a", "polls")) is None
        await eventually(lambda: gc.collect() >= 0 and gone() is None)
        await provider.remove("b")
    assert not cleaned and set(runs.values()) == {1}


async def test_new_credentials_run_the_keys_again_with_the_indexes(
    manager, members, provider, member_proxy, client, named, key
):
    runs = []
    members.cache.add_index(Secret, "initial", lambda secret: [secret.metadata.name[0]])

    async def reconcile(request):
        member = current_member()
        found = await member.client.list(Secret, namespace=request.namespace, index=("initial", "o"))
        runs.append((request, member, len(found)))
        if request.name == "no-object" and member is old:
            await anyio.sleep_forever()

    controller = manager.controller(Secret, cluster=members).complete(reconcile)
    await client.create(Secret(metadata=named("one")))
    async with manager:
        old = members["a"]
        await settled(manager)
        controller.enqueue(key("a", "no-object"))
        await eventually(lambda: len(runs) == 3)
        await provider.put("a", Config.load((await member_proxy()).kubeconfig))
        await settled(manager)
        assert set(runs[3:]) == {(key("a", name), members["a"], 1) for name in ("one", "no-object")}


async def test_keys_that_met_an_outage_run_at_the_recovery_and_log_no_error(manager, members, client, named):
    away, done = {"a", "b"}, []

    async def reconcile(request):
        if (name := getattr(request, "cluster", "a")) in away:
            raise ClusterUnavailable(f"{name} is away")
        done.append(str(request).partition(":")[0])

    controllers = [
        manager.controller(Secret, name=name, cluster=cluster, rate_limiter=ExponentialBackoff(NEVER))
        .complete(reconcile)
        ._internals
        for name, cluster in (("members", members), ("hub", None))
    ]
    await client.create(Secret(metadata=named("one")))
    with capture_logs() as logs:
        async with manager:
            await eventually(lambda: sum(len(each.workers.failing) for each in controllers) == 3)
            away.remove("a")
            for tell in clusters_internals(members).on_change:
                tell(members["a"])
            await eventually(lambda: len(done) == 2 and "a" in done)
    assert not [line for line in logs if line["log_level"] in ("warning", "error")]


async def test_workers_count_for_each_member(manager, members, provider, config, client, named):
    provider.given |= {f"silent-{number}": config for number in range(5)}
    running, done = Counter(), []

    async def reconcile(request):
        if request.cluster.startswith("silent"):
            running[request.cluster] += 1
            await anyio.sleep_forever()
        done.append(request)

    manager.controller(Secret, cluster=members, workers=2).complete(reconcile)
    async with manager:
        for name in "wxyz":
            await client.create(Secret(metadata=named(name)))
        await eventually(lambda: len(done) == 8 and running.total() >= 10)
        assert set(running.values()) == {2}
        for name in running:
            await provider.remove(name)


async def test_settled_names_the_member_that_does_not_answer(manager, members, provider, member_proxy):
    proxy = await member_proxy()
    provider.given["b"] = Config.load(proxy.kubeconfig)
    manager.controller(Secret, cluster=members).complete(recording([]))
    async with manager:
        await settled(manager)
        proxy.when().silence()
        with pytest.raises(AssertionError, match="the member b"):
            await settled(manager, timeout=1)


async def test_a_real_outage_is_waited_out_by_keys_and_not_by_settled(
    manager, members, provider, member_proxy, client, named, key, monkeypatch
):
    monkeypatch.setattr("ctrlrt._clusters.availability.RETRY_SECONDS", (0.05, 0.1))
    proxy, done = await member_proxy(), []
    provider.given["b"] = Config.load(proxy.kubeconfig)

    async def reconcile(secret):
        done.append(current_member().name)

    builder = manager.controller(Secret, cluster=members, rate_limiter=ExponentialBackoff(NEVER))
    controller = builder.complete_with_object(reconcile)
    await client.create(Secret(metadata=named("one")))
    async with manager:
        await settled(manager)
        async with proxy.refusing_connections():
            await eventually(lambda: members["b"].problem)
            await settled(manager)
            controller.enqueue(key("b", "one"))
            with pytest.raises(AssertionError, match="The member b is away"):
                await settled(manager, timeout=0.3)
            done.clear()
        await settled(manager)
        assert done == ["b"]


@pytest.mark.usefixtures("gadgets")
async def test_a_member_without_the_kind_holds_up_nobody(
    manager, members, provider, second_config, client, namespace, monkeypatch
):
    monkeypatch.setattr("ctrlrt._clusters.clusters.REVIEW_SECONDS", 0.05)
    provider.given["b"], keys = second_config, []
    manager.controller(Gadget, cluster=members).complete(recording(keys))
    await client.create(Gadget(metadata=ObjectMeta(name="one", namespace=namespace)))
    async with manager:
        await settled(manager)
    assert [each.cluster for each in keys] == ["a"]


async def test_only_the_writers_own_member_has_the_echo(manager, members, client, named, key):
    """A failing key waits out its backoff despite its echo. The same change in another member is somebody's edit."""
    runs = Counter()

    async def reconcile(request):
        runs[name := current_reconciliation.get().controller] += 1
        if runs[name] == 1:
            secret = await members["a"].client.get(Secret, name, namespace=request.namespace)
            await members["a"].client.patch(secret, {"metadata": {"labels": {"x": "y"}}})
        raise RuntimeError("no good")

    def updates(name, cluster):
        def handler(event):
            if event.type == "update" and event.request.name == name:
                heard.append((name, event.cluster))
                return [event.request] if event.cluster == cluster else []
            return []

        return handler

    heard, controllers = [], {}
    for name, cluster in ("own", "a"), ("other", "b"):
        await client.create(Secret(metadata=named(name)))
        builder = manager.controller(None, name=name, rate_limiter=ExponentialBackoff(NEVER))
        controllers[name] = builder.watches(Secret, updates(name, cluster), cluster=members).complete(reconcile)
    async with manager:
        await settled(manager)

        for name, controller in controllers.items():
            controller.enqueue(Request(namespace=key("a", name).namespace, name=name))
        await eventually(lambda: len(heard) == 4 and runs["other"] == 2)
        await eventually(lambda: controllers["own"]._internals.scheduler.queue.idle)
    assert runs == {"own": 1, "other": 2}


@pytest.mark.usefixtures("gadgets")
async def test_explore_takes_members_and_a_namespace_selector(explore, config):
    class Itself(ClusterProvider):
        async def members(self, manager):
            yield {"a": config}

    def setup(manager):
        members = manager.clusters(Itself(), namespaces=["kube-public"])
        manager.controller(Secret, cluster=members).complete(recording([]))

        async def reconcile(gadget):
            await manager.client.ensure(config_map(gadget.metadata.namespace, "copy"))

        manager.controller(Gadget).complete_with_object(reconcile)

    async def create(client, namespace):
        labels = {"metadata": {"labels": {"explored": "yes"}}}
        await client.patch(await client.get(Namespace, namespace), labels, guarded=False)
        await client.create(Gadget(metadata=ObjectMeta(name="one", namespace=namespace)))

    report = await explore(setup, create, only=["crash-after"], namespace_selector="explored=yes")
    assert report.ran


async def test_a_watch_that_is_added_while_running_covers_the_members_until_it_stops(
    manager, members, client, named, key
):
    keys = []
    controller = manager.controller(ConfigMap, cluster=members).complete(recording(keys))
    await client.create(Secret(metadata=named("one")))
    async with manager:
        watch = await controller.watch(Secret, cluster=members)
        await settled(manager)
        watch.stop()
        await client.create(Secret(metadata=named("two")))
        await eventually(lambda: all(len([*member_internals(each).informers]) == 1 for each in members))
        await settled(manager)
    assert sorted(keys) == [key("a", "one"), key("b", "one")]
