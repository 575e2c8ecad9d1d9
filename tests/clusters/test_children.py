"""Children in member clusters. `east` is a cluster of its own, and `west` is the hub under another address."""

import asyncio
import contextlib
import json

import anyio
import pytest

import ctrlrt
from ctrlrt import MemberConfig
from ctrlrt._cache.cluster import cluster_internals
from ctrlrt.api.core.v1 import ConfigMap, Event, Namespace
from ctrlrt.api.meta.v1 import ObjectMeta
from ctrlrt.testing import eventually, settled
from ctrlrt.workqueue import ExponentialBackoff

RECORD, FINALIZER = "places.ctrlrt.dev/spreader", "children.ctrlrt.dev/spreader"


class SpreadSpec(ctrlrt.Model):
    names: list[str] = []
    selector: str = "tier=a"
    value: str = "first"


class SpreadStatus(ctrlrt.ReadyStatus):
    note: str = ""


class Spread(ctrlrt.Resource, api_version="members.example.com/v1"):
    spec: SpreadSpec = SpreadSpec()
    status: SpreadStatus = SpreadStatus()


class Gizmo(ctrlrt.Resource, api_version="members.example.com/v1"):
    pass


@pytest.fixture(scope="session")
def spreads(control_plane):
    control_plane.install_crds([ctrlrt.crd_for(Spread), ctrlrt.crd_for(Gizmo)])


class Hub:
    def __init__(self, config, namespace, provider, clients, proxies):
        self.config, self.namespace, self.provider = config, namespace, provider
        self.clients, self.proxies, self.client = clients, proxies, clients["west"]
        self.reconcile, self.kinds, self.options = self.declare, [ConfigMap], {}
        for name in proxies:
            provider.given[name] = self.member(name)

    def member(self, name, tier="a"):
        return MemberConfig(ctrlrt.Config.load(self.proxies[name].kubeconfig), {"tier": tier})

    def child(self, name, value="first"):
        return ConfigMap(metadata=ObjectMeta(name=name), data={"value": value})

    async def name_all(self, spread, children):
        for member in self.members.select(spread.spec.selector):
            for name in spread.spec.names:
                await children.ensure(self.child(name, spread.spec.value), cluster=member)

    async def declare(self, spread, children):
        await self.name_all(spread, children)
        await children.prune()

    @contextlib.asynccontextmanager
    async def running(self):
        async def reconcile(spread, children):
            return await self.reconcile(spread, children)

        self.manager = manager = ctrlrt.Manager(self.config, namespaces=[self.namespace])
        self.members = manager.clusters(self.provider, namespaces=[self.namespace])
        options = {"rate_limiter": ExponentialBackoff(0.02, 0.2), **self.options}
        builder = manager.controller(Spread, name="spreader", **options)
        for kind in self.kinds:
            builder.owns(kind, cluster=self.members)
        self.controller = builder.complete_with_children(reconcile)
        async with manager:
            yield

    @contextlib.asynccontextmanager
    async def away(self, name):
        async with self.proxies[name].refusing_connections():
            await eventually(lambda: self.members[name].problem)
            yield

    async def create(self, *names, **spec):
        metadata = ObjectMeta(name="s", namespace=self.namespace)
        return await self.client.create(Spread(metadata=metadata, spec=SpreadSpec(names=list(names), **spec)))

    async def parent(self):
        return await self.client.find(Spread, "s", namespace=self.namespace)

    async def edit(self, **spec):
        await self.client.patch(await self.parent(), {"spec": spec}, guarded=False)

    async def delete(self, **options):
        await self.client.delete(Spread, "s", namespace=self.namespace, **options)

    async def uids(self, name):
        found = await self.clients[name].list(ConfigMap, namespace=self.namespace)
        return {each.metadata.name: each.metadata.uid for each in found}

    async def holds(self, **expected):
        async def check():
            found = {name: "".join(await self.uids(name)) for name in expected}
            assert found == expected, found
            return True

        await eventually(check)

    async def says(self, reason, *words):
        async def check():
            parent = await self.parent()
            ready = ctrlrt.find_condition(parent.status.conditions, "Ready")
            assert ready is not None, parent.status
            assert (ready.reason, ready.observed_generation) == (reason, parent.metadata.generation), ready
            assert all(word in ready.message for word in words), ready
            return ready.message

        return await eventually(check)

    async def records(self, *names):
        async def check():
            record = json.loads((await self.parent()).metadata.annotations.get(RECORD, "{}"))
            assert "uid" in record, record
            assert record.get("clusters", []) == list(names), record
            return True

        await eventually(check)

    async def gone(self):
        async def check():
            assert (parent := await self.parent()) is None, parent.status
            return True

        await eventually(check)

    async def grown(self, *names, **spec):
        await self.create(*names, **spec)
        await self.says("Reconciled")


@pytest.fixture
async def hub(spreads, proxy, namespace, provider, client, second_client, second_plane, member_proxy, monkeypatch):
    monkeypatch.setattr("ctrlrt._clusters.availability.RETRY_SECONDS", (0.05, 0.1))
    proxies = {"east": await member_proxy(second_plane), "west": await member_proxy()}
    clients = {"east": second_client, "west": client}
    return Hub(ctrlrt.Config.load(proxy.kubeconfig), namespace, provider, clients, proxies)


async def test_children_follow_the_spec_the_labels_and_the_members(hub):
    del hub.provider.given["west"]
    async with hub.running():
        await hub.grown("x", "y")
        await hub.holds(east="xy", west="")
        await hub.provider.put("west", hub.member("west"))
        await hub.holds(east="xy", west="xy")
        await hub.edit(names=["y"])
        await hub.holds(east="y", west="y")
        await hub.clients["east"].delete(ConfigMap, "y", namespace=hub.namespace)
        await hub.holds(east="y")
        await hub.provider.put("west", hub.member("west", tier="b"))
        await hub.holds(east="y", west="")
        await hub.records("east")
        await hub.delete()
        await hub.gone()
        await hub.holds(east="", west="")


async def test_one_edit_costs_one_pass(hub):
    passes = []

    async def reconcile(spread, children):
        passes.append(spread.metadata.generation)
        await hub.declare(spread, children)

    async with hub.running():
        await hub.grown("x")
        await settled(hub.manager)
        hub.reconcile = reconcile
        await hub.edit(names=["y"])
        await hub.holds(east="y", west="y")
        await settled(hub.manager)
        assert passes == [2]


async def test_a_member_that_is_away_holds_up_no_other_and_is_pruned_on_its_return(hub):
    async with hub.running():
        await hub.grown("x")
        async with hub.away("east"):
            await hub.edit(names=["y"])
            await hub.says("ClusterUnavailable", "Cluster east: ")
            await hub.holds(east="x", west="y")
            await hub.provider.put("east", hub.member("east", tier="b"))
            await settled(hub.manager)
            await hub.says("ClusterUnavailable", "Cluster east: ")
        await hub.holds(east="", west="y")
        await hub.says("Reconciled")
        await hub.records("west")


@pytest.mark.parametrize("fault", ["forbidden", "kind", "stranger"])
async def test_a_member_that_refuses_holds_up_no_other(hub, fault):
    async def reconcile(spread, children):
        for member in hub.members:
            if fault == "kind" and spread.spec.value == "second":
                await children.ensure(Gizmo(metadata=ObjectMeta(name="g")), cluster=member)
        await hub.declare(spread, children)

    hub.reconcile, hub.kinds = reconcile, [ConfigMap, Gizmo] if fault == "kind" else [ConfigMap]
    async with hub.running():
        await hub.grown("x")
        why = {"forbidden": "Forbidden", "kind": "Gizmo", "stranger": "already exists"}[fault]
        if fault == "stranger":
            await hub.clients["east"].create(ConfigMap(metadata=ObjectMeta(name="y", namespace=hub.namespace)))
        elif fault == "forbidden":
            hub.proxies["east"].when("PATCH").answer(403)
        await hub.edit(names=["y"], value="second")
        assert "west" not in await hub.says("ReconcileFailed", "Cluster east: ", why)
        await hub.holds(west="y")
        assert "x" in await hub.uids("east")


async def test_a_members_backoff_does_not_put_off_the_pass_that_was_asked_for(hub):
    passes = []

    async def reconcile(spread, children):
        await hub.declare(spread, children)
        passes.append([each.type for each in ctrlrt.triggers()])
        return ctrlrt.Result(requeue_after=0.05)

    hub.reconcile, hub.options = reconcile, {"rate_limiter": ExponentialBackoff(1000, 1000)}
    hub.proxies["east"].when("POST").answer(403)
    async with hub.running():
        await hub.create("x")
        await eventually(lambda: sum("timer" in each for each in passes) > 2)


async def test_a_write_that_the_reconciler_gives_up_on_spares_only_that_member(hub):
    async def reconcile(spread, children):
        for member in hub.members:
            with anyio.CancelScope() as scope:
                if member.name == "east":
                    scope.cancel()
                await children.ensure(hub.child("y"), cluster=member)
        await children.prune()

    async with hub.running():
        await hub.grown("x")
        hub.reconcile = reconcile
        await hub.edit(value="second")
        await hub.says("ReconcileFailed", "Cluster east: ", "cancelled")
        await hub.holds(west="y")
        assert "x" in await hub.uids("east")


@pytest.mark.parametrize("change", ["joins", "relabelled", "returns"])
async def test_a_member_that_comes_into_the_selection_during_a_pass_is_not_pruned(hub, change):
    named, changed = asyncio.Event(), asyncio.Event()

    async def reconcile(spread, children):
        for member in hub.members.select("tier=a"):
            if member.problem is None:
                await children.ensure(hub.child("x"), cluster=member)
        named.set()
        await changed.wait()
        await children.prune()

    async with hub.running(), contextlib.AsyncExitStack() as outage:
        await hub.grown("x")
        await settled(hub.manager)
        before, hub.reconcile = await hub.uids("east"), reconcile
        if change == "joins":
            await hub.provider.remove("east")
        elif change == "relabelled":
            await hub.provider.put("east", hub.member("east", tier="b"))
        else:
            await outage.enter_async_context(hub.away("east"))
        await named.wait()
        await outage.aclose()
        await hub.provider.put("east", hub.member("east"))
        await eventually(lambda: hub.members["east"].problem is None)
        await hub.members["east"].client.get(ConfigMap, "x", namespace=hub.namespace)
        changed.set()
        await settled(hub.manager)
        assert await hub.uids("east") == before


async def test_a_former_member_keeps_its_children_and_holds_up_the_deletion(hub):
    async with hub.running():
        await hub.grown("x")
        await hub.provider.remove("east")
        await hub.says("Reconciled", "no longer members: east")
        await hub.delete()
        await hub.says("Deleting", "Cluster east may hold children, and is no longer a member", FINALIZER)
        await hub.holds(east="x", west="")
        await hub.provider.put("east", hub.member("east", tier="b"))
        await hub.gone()
        await hub.holds(east="")


async def test_an_admin_can_strike_a_former_member_from_the_record(hub):
    async with hub.running():
        await hub.grown("x")
        await hub.provider.remove("east")
        await hub.delete()
        await hub.records("east")
        parent = await hub.parent()
        record = json.dumps({"uid": parent.metadata.uid})
        await hub.client.patch(parent, {"metadata": {"annotations": {RECORD: record}}}, guarded=False)
        await hub.gone()
        await hub.holds(east="x", west="")


async def test_a_deletion_waits_for_a_member_that_is_away_across_a_restart(hub):
    async with contextlib.AsyncExitStack() as outage:
        async with hub.running():
            await hub.grown("x")
            await outage.enter_async_context(hub.away("east"))
            await hub.delete()
            await hub.says("Deleting", "Cluster east: ", "may hold children")
            await hub.holds(east="x", west="")
            await hub.records("east")
        # What has been cleaned up is not waited for again.
        async with hub.proxies["west"].refusing_connections(), hub.running():
            await eventually(lambda: hub.members["east"].problem)
            await settled(hub.manager)
            assert await hub.parent() is not None
            await outage.aclose()
            await hub.gone()
    await hub.holds(east="")


async def test_a_member_that_never_got_a_child_does_not_hold_up_the_deletion(hub):
    async with hub.running(), hub.away("east"):
        await hub.create("x")
        await hub.says("ClusterUnavailable", "east")
        await hub.records("west")
        await hub.delete()
        await hub.gone()
        await hub.holds(west="")


async def test_a_member_that_lacks_the_namespace_is_not_put_on_record(hub, second_plane):
    path = f"/api/v1/namespaces/{hub.namespace}"
    second_plane.request("DELETE", path)
    second_plane.request("PUT", f"{path}/finalize", {"metadata": {"name": hub.namespace}, "spec": {"finalizers": []}})
    async with hub.running():
        await hub.create("x")
        await hub.says("ReconcileFailed", f"Cluster east: ConfigMap {hub.namespace}/x: ", "namespace")
        await hub.holds(west="x")
        await hub.records("west")
        events = await eventually(lambda: hub.client.list(Event, namespace=hub.namespace))
        assert events[0].message.startswith(f"Cluster east: ConfigMap {hub.namespace}/x: "), events[0].message


async def test_orphaning_waits_for_no_member(hub):
    async with hub.running():
        await hub.grown("x")
        async with hub.away("east"):
            await hub.delete(propagation="Orphan")

            async def released():
                return (parent := await hub.parent()) is None or FINALIZER not in parent.metadata.finalizers

            await eventually(released)
        await hub.holds(east="x", west="x")


async def test_nothing_is_written_in_a_member_until_the_parent_has_it_on_record(hub, proxy):
    await hub.create("x", selector="tier=none")
    async with hub.running():
        await hub.records()
        with proxy.when("PATCH", "*/spreads/s").answer(403):
            await hub.edit(selector="tier=a")
            assert "Cluster" not in await hub.says("ReconcileFailed")
            await hub.holds(east="", west="")
        await hub.holds(east="x", west="x")


@pytest.mark.parametrize("edit", ["dropped", "garbled", "outdated"])
async def test_a_record_that_was_edited_by_hand_errs_on_the_safe_side(hub, edit):
    async with hub.running():
        await hub.grown("x")
    parent = await hub.parent()
    if edit == "dropped":
        parent.metadata.annotations, parent.metadata.finalizers = {}, []
    else:
        outdated = json.dumps({"uid": parent.metadata.uid, "clusters": ["west"]})
        parent.metadata.annotations[RECORD] = outdated if edit == "outdated" else "[" * 5000
    await hub.client.update(parent)
    # Neither member can show the operator a child.
    async with contextlib.AsyncExitStack() as outage:
        for each in hub.proxies.values():
            await outage.enter_async_context(each.refusing_connections())
        async with hub.running():
            await hub.says("ClusterUnavailable")
            await hub.delete()
            await hub.says("Deleting", "Cluster east: ")
            await outage.aclose()
            await hub.gone()
    await hub.holds(east="", west="")


async def test_a_member_that_is_renamed_keeps_its_children(hub):
    async with hub.running():
        await hub.grown("x")
        before = await hub.uids("east")
        await hub.provider.put("orient", hub.member("east"))
        await settled(hub.manager)
        await hub.says("Reconciled")
        await hub.records("east", "west")
        assert [each.method for each in hub.proxies["east"].writes()].count("PATCH") == 1
        await hub.provider.remove("east")
        await hub.records("orient", "west")
        # This name comes first in a pass, and so takes the child from one that is still a member.
        await hub.provider.put("dawn", hub.member("east"))
        await hub.records("dawn", "west")
        assert await hub.uids("east") == before
        await hub.delete()
        await hub.gone()
        await hub.holds(east="")


async def test_two_names_for_one_cluster_do_not_fight_over_a_child(hub):
    async def reconcile(spread, children):
        for member in hub.members:
            await children.ensure(hub.child("x", member.name), cluster=member)
        await children.prune()

    hub.reconcile, hub.provider.given["orient"] = reconcile, hub.member("east")
    async with hub.running():
        await hub.create()
        await hub.says("ReconcileFailed", "Cluster orient: ", "in the cluster east, which is the same server")
        assert (await hub.clients["east"].get(ConfigMap, "x", namespace=hub.namespace)).data == {"value": "east"}


async def test_many_members_on_one_server_cost_few_writes_and_a_short_message(hub, proxy):
    async def reconcile(spread, children):
        spread.status.note = "set before the parent was written"
        for member in hub.members.select("tier=a"):
            await children.ensure(hub.child(member.name), cluster=member)
        await children.prune()

    names = [f"m{number}" for number in range(6)]
    broken = {f"{'long' * 40}{number}": MemberConfig(ctrlrt.ConfigError("bad"), {"tier": "a"}) for number in range(200)}
    hub.reconcile = reconcile
    hub.provider.given = {name: hub.member("east") for name in names} | {"other": hub.member("east", tier="b")} | broken
    async with hub.running():
        await hub.create()
        assert len(await hub.says("ClusterUnavailable", "and 197 more")) <= 1024
        await hub.records(*names)
        assert (await hub.parent()).status.note
        assert len(proxy.writes("*/spreads/s/status")) == 1
        # The empty record, the first member, the finalizer, the others, and the one that was recorded in vain.
        assert len(proxy.writes("*/spreads/s")) == 5
        await hub.provider.remove("m0")
        await hub.provider.put("m1", hub.member("east", tier="b"))
        await hub.holds(east="m0m2m3m4m5")
        await hub.records("m0", *names[2:])


async def test_predicates_still_choose_which_parents_a_member_wakes(hub):
    hub.options = {"predicates": [lambda event: "ours" in event.metadata.labels]}
    async with hub.running():
        await hub.create("x")
        await hub.provider.put("west", hub.member("west", tier="b"))
        await settled(hub.manager)
        await hub.holds(east="")


async def test_a_unit_tests_children_raise_a_members_failure(hub):
    async with hub.running():
        parent = await hub.client.create(Gizmo(metadata=ObjectMeta(name="g", namespace=hub.namespace)))
        for name in "xy":
            children = ctrlrt.Children(hub.client, parent, owns=[(ConfigMap, hub.members)])
            await children.ensure(hub.child(name), cluster=hub.members["east"])
            await children.prune()
        await hub.holds(east="y")
        async with hub.away("east"):
            with pytest.raises(ctrlrt.ClusterUnavailable):
                await ctrlrt.Children(hub.client, parent, owns=[(ConfigMap, hub.members["east"])]).ensure(
                    hub.child("z"), cluster=hub.members["east"]
                )


async def test_children_in_the_members_of_two_providers_are_refused(config, provider):
    manager = ctrlrt.Manager(config)
    builder = manager.controller(Spread).owns(ConfigMap, cluster=manager.clusters(provider))

    async def reconcile(spread, children):
        await children.prune()

    with pytest.raises(ctrlrt.WiringError, match=r"only one manager\.clusters"):
        builder.owns(Namespace, cluster=manager.clusters(type(provider)())).complete_with_children(reconcile)


async def test_members_that_go_silent_together_are_found_together(hub, monkeypatch):
    """Only the first costs the pass a wait of its own: the last is known to be away before its turn."""
    problems, names = [], ["m0", "m1", "m2"]

    async def reconcile(spread, children):
        for member in hub.members:
            if member.name == names[-1] and spread.spec.value == "second":
                with contextlib.suppress(AssertionError):
                    await eventually(lambda member=member: member.problem, timeout=10)
                problems.append(member.problem)
            await children.ensure(hub.child(member.name, spread.spec.value), cluster=member)
        await children.prune()

    silent = hub.proxies["east"]
    hub.reconcile, hub.provider.given = reconcile, {name: hub.member("east") for name in names}
    async with hub.running():
        await hub.grown()
        await settled(hub.manager)
        monkeypatch.setattr("ctrlrt._clusters.connection.HANG_SECONDS", 0.1)
        monkeypatch.setattr("ctrlrt._clusters.connection.PROBE_SECONDS", 0.3)
        with silent.when().silence():
            await hub.edit(value="second")
            await hub.says("ClusterUnavailable", *names)
        assert isinstance(problems[0], ctrlrt.ClusterUnavailable)


async def test_members_that_return_together_are_caught_up_together(hub):
    """The server takes a while to vouch for each, so a member that is slow to do so must not hold up the next."""

    async def reconcile(spread, children):
        for member in hub.members:
            cluster_internals(member).informers.doubt()
        await children.prune()

    async with hub.running():
        await hub.grown("x")
        await settled(hub.manager)
        hub.reconcile = reconcile
        with contextlib.ExitStack() as stack:
            delays = [stack.enter_context(each.when("GET", "*/configmaps").delay()) for each in hub.proxies.values()]
            await hub.edit(value="second")
            await eventually(lambda: all(each.hits for each in delays), timeout=10)
        await hub.holds(east="", west="")


async def test_a_handler_that_keeps_failing_for_one_parent_does_not_keep_the_others_asleep(hub, monkeypatch):
    def for_object(event):
        if event.metadata.name == "broken":
            raise OSError("no key")
        return [event.request]

    async with hub.running():
        await hub.grown("x")
        monkeypatch.setattr(hub.controller._internals.watches[0].subscription._pipeline, "_handler", for_object)
        await hub.client.create(Spread(metadata=ObjectMeta(name="broken", namespace=hub.namespace)))
        await hub.provider.put("west", hub.member("west", tier="b"))
        await hub.records("east")
        await hub.provider.put("west", hub.member("west"))
        await hub.holds(west="x")
