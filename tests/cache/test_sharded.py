"""`cache.configure(Kind, sharded=True)`."""

from dataclasses import replace

import pytest

import ctrlrt
from ctrlrt._cache.cache import Cache, ViewUsers
from ctrlrt._cache.informers import Informers
from ctrlrt._cache.rewinds import Rewound
from ctrlrt._cache.scope import Scope
from ctrlrt._client import listing
from ctrlrt._manager.manager import manager_internals
from ctrlrt._objects.kind_view import view_of
from ctrlrt._plan.engine import plan, planning_manager
from ctrlrt.api.core.v1 import ConfigMap, Namespace, Secret
from ctrlrt.testing import eventually, settled
from ctrlrt.testing._faults import Selection
from tests.cache.replicas import SHARDS, Replica, controlled_by, name_in, start_replica
from tests.kinds import Gadget, Spy, config_map, gadget, names


class Family(Spy):
    """In each shard, one parent with one child."""

    def __init__(self, namespace):
        super().__init__()
        self.namespace, self.parents, self.children = namespace, [], []

    def setup(self, manager):
        for kind in (Gadget, ConfigMap):
            manager.cache.configure(kind, sharded=True)
        builder = manager.controller(Gadget, predicates=[self.hear]).owns(ConfigMap, predicates=[self.hear])
        self.controller = builder.complete(self.reconcile)

    def hear(self, event):
        return bool(self.handle(event))

    def name(self, number):
        return self.parents[number].metadata.name

    @property
    def deletions(self):
        return [name for type_, name in self.history if type_ == "delete"]


@pytest.fixture
async def family(client, namespace, gadgets):
    family = Family(namespace)
    for number in range(SHARDS):
        family.parents.append(parent := await client.create(gadget(namespace, name_in(number, namespace))))
        child = config_map(namespace, f"c{number}", labels={"even": str(number % 2 == 0)})
        child.metadata.owner_references = [controlled_by(parent)]
        family.children.append(await client.create(child))
    return family


@pytest.fixture
def replica(proxy, start):
    return lambda setup, **options: start_replica(start, proxy, setup, **options)


def is_download(request):
    whole = "fieldSelector" not in request.query and request.query.get("limit") != "1"
    listing = not request.watch or "sendInitialEvents" in request.query
    return request.method == "GET" and request.path.endswith("/configmaps") and whole and listing


def downloads(proxy):
    return [each for each in proxy.requests if is_download(each)]


async def test_shards_that_arrive_together_cost_one_list_and_those_that_leave_are_freed(family, replica, proxy):
    one = await replica(family.setup)
    assert not downloads(proxy)
    await one.gain(0, 1, 2)
    await settled(one.manager)
    assert set(one.holds(Gadget)) == set(family.names) == {family.name(number) for number in range(3)}
    proxy.requests.clear()
    one.lose(0, 1)
    await eventually(lambda: set(one.holds(ConfigMap)) == {"c2"} and set(one.holds(Gadget)) == {family.name(2)})
    await one.gain(1, 3)
    assert set(one.holds(ConfigMap)) == {"c1", "c2", "c3"}
    assert len(downloads(proxy)) == 1 and not family.deletions


async def test_a_load_that_fails_is_retried_and_holds_up_only_its_own_shard(family, replica, proxy, client):
    one = await replica(family.setup)
    await one.gain(0)
    with Selection(is_download, None, proxy._add).answer(400):
        one.win(1)
        await eventually(lambda: isinstance(one.informer(ConfigMap).failure, ctrlrt.ApiError))
        family.keys.clear()
        for child in family.children[:2]:
            await client.patch(child, {"data": {"edited": "yes"}})
        await eventually(lambda: family.keys)
        assert set(one.shards.held) == {0} and set(family.names) == {family.name(0)}
    await eventually(lambda: family.name(1) in family.names)
    assert one.informer(ConfigMap).failure is None


async def test_a_load_whose_pages_expire_keeps_nothing_of_its_first_attempt(
    family, replica, proxy, client, monkeypatch
):
    monkeypatch.setattr(listing, "PAGE_SIZE", 2)
    one = await replica(family.setup)
    next_page = Selection(lambda each: is_download(each) and bool(each.query.get("continue")), 1, proxy._add)
    with proxy.when(watch=True).hold():
        with next_page.delay():
            one.win(0, 1)
            await eventually(lambda: len(downloads(proxy)) == 2)
            await client.delete(family.children[0])
            next_page.answer(410)
        await eventually(lambda: set(one.shards.held) == {0, 1})
        assert await one.client.find(ConfigMap, "c0", namespace=family.namespace) is None
        assert set(one.holds(ConfigMap)) == {"c1"}


async def test_replicas_divide_the_objects_as_their_election_goes(family, start, namespace):
    timings = {"lease_duration": 120, "renew_deadline": 100, "retry_period": 0.5}
    election = ctrlrt.LeaderElection(id="demo", namespace=namespace, shards=SHARDS, **timings)
    first = Replica(await start(family.setup, leader_election=election))
    await eventually(lambda: len(first.holds(ConfigMap)) == SHARDS)
    second = Replica(await start(Family(namespace).setup, leader_election=election))
    for each in (first, second):
        await eventually(lambda each=each: len(list(each.shards.held)) == len(each.holds(ConfigMap)) == 2)
        assert set(each.holds(ConfigMap)) == {f"c{number}" for number in each.shards.held}
    second.manager.stop()
    await eventually(lambda: len(first.holds(ConfigMap)) == SHARDS)
    assert not family.deletions


async def test_an_object_that_changes_owner_wakes_both_parents_and_is_no_deletion(family, replica, client, namespace):
    other = Family(namespace)
    old, new = await replica(family.setup), await replica(other.setup)
    for number, (each, spy) in enumerate([(old, family), (new, other)]):
        await each.gain(number)
        await settled(each.manager)
        spy.keys.clear()
    owners = [controlled_by(family.parents[1]).to_dict()]
    await client.patch(family.children[0], {"metadata": {"ownerReferences": owners}})
    await eventually(lambda: (family.names, other.names) == ([family.name(0)], [family.name(1)]))
    assert (set(old.holds(ConfigMap)), set(new.holds(ConfigMap))) == (set(), {"c0", "c1"})
    assert not family.deletions


async def test_a_move_that_only_a_new_list_reveals_is_no_deletion_either(family, replica, proxy, client):
    one = await replica(family.setup)
    await one.gain(0, 1)
    await settled(one.manager)
    family.keys.clear()
    with proxy.when(path="*/configmaps", watch=True).expire():
        await eventually(lambda: one.informer(ConfigMap).failure)
        await client.patch(family.children[0], {"metadata": {"ownerReferences": None}})
        await client.delete(family.children[1])
    await eventually(lambda: set(family.names) == {family.name(0), family.name(1)})
    assert family.deletions == ["c1"] and not one.holds(ConfigMap)


async def test_no_read_takes_another_shards_object_for_missing(family, replica, proxy, namespace):
    def setup(manager):
        family.setup(manager)
        manager.cache.add_index(ConfigMap, "even", lambda obj: [obj.metadata.labels["even"]])

    one = await replica(setup)
    await one.gain(0)
    client = one.client
    assert await client.get(Gadget, family.name(1), namespace=namespace)
    assert await client.get(ConfigMap, "c1", namespace=namespace)
    assert await client.find(ConfigMap, "absent", namespace=namespace) is None
    assert await client.find(ConfigMap, "no/name", namespace=namespace) is None
    assert names(await client.list(ConfigMap)) == ["c0", "c1", "c2", "c3"]
    assert names(await client.list(ConfigMap, labels={"even": "False"})) == ["c1", "c3"]
    assert names(await client.list(ConfigMap, index=("even", "True"))) == ["c0", "c2"]
    assert names(await client.list(ConfigMap, fields={"metadata.name": "c3"})) == ["c3"]
    with pytest.raises(ctrlrt.WiringError):
        await client.list(ConfigMap, namespace="default")

    proxy.requests.clear()
    assert await client.get(ConfigMap, "c0", namespace=namespace)
    assert await client.find(Gadget, name_in(0, namespace, "absent"), namespace=namespace) is None
    assert not proxy.seen("GET", watch=False)


async def test_selectors_and_transforms_hold_in_every_shard(family, replica, namespace):
    def setup(manager):
        def bare(document):
            return {"metadata": {"labels": document["metadata"]["labels"]}}

        manager.cache.configure(ConfigMap, labels={"even": "True"}, transform=bare, sharded=True)
        manager.controller(Gadget).owns(ConfigMap).complete(family.reconcile)

    one = await replica(setup)
    await one.gain(0, 1)
    assert set(one.holds(ConfigMap)) == {"c0"} and len(one.holds(Gadget)) == SHARDS
    assert await one.client.find(ConfigMap, "c3", namespace=namespace) is None
    assert not (await one.client.get(ConfigMap, "c2", namespace=namespace)).metadata.owner_references
    assert names(await one.client.list(ConfigMap)) == ["c0", "c2"]


async def test_an_object_is_held_for_each_controller_that_needs_it(family, replica, namespace):
    def setup(manager):
        family.setup(manager)
        manager.controller(Gadget, name="unsharded", sharded=False).complete(Spy().reconcile)
        manager.controller(ConfigMap, shard_key=lambda key: f"{namespace}/{family.name(3)}").complete(Spy().reconcile)

    one = await replica(setup)
    for number, parents, children in [(0, range(4), [0]), (1, [1], [1]), (3, [3], range(4))]:
        await one.gain(number)
        assert set(one.holds(Gadget)) == set(map(family.name, parents))
        assert set(one.holds(ConfigMap)) == {f"c{each}" for each in children}
        one.lose(number)
        await eventually(lambda: not one.holds(Gadget) and not one.holds(ConfigMap))


async def test_a_kind_without_a_model_and_its_metadata_share_one_watch(family, replica, namespace):
    def setup(manager):
        for metadata_only in (False, True):
            manager.cache.configure(ConfigMap, sharded=True, metadata_only=metadata_only)
        manager.cache.add_index(ConfigMap, "none", lambda obj: [])
        manager.controller(family.parents[0].gvk).owns(ConfigMap, metadata_only=True).complete(family.reconcile)

    one = await replica(setup)
    await one.gain(2)
    assert one.informer(ConfigMap) is one.informer(ConfigMap, True)
    assert set(one.holds(ConfigMap)) == {"c2"}


async def test_timers_go_with_their_shard_but_generic_keys_are_passed_on(family, replica, namespace):
    async def reconcile(request):
        await Spy.reconcile(family, request)
        return ctrlrt.Result(requeue_after=3600)

    family.reconcile = reconcile
    one = await replica(family.setup)
    await one.gain(0, 1)
    await settled(one.manager)
    generic = ctrlrt.Request(namespace=namespace, name=name_in(1, namespace, "generic"))
    family.controller.enqueue(generic, after=3600)
    one.lose(1)
    scheduler = manager_internals(one.manager).lifecycle.controllers[0].scheduler
    await eventually(lambda: {key.name for key in scheduler.causes} == {family.name(0), generic.name})


async def test_a_namespace_that_joins_is_listed_for_the_shards_that_are_held(family, replica, client, namespace):
    one = await replica(family.setup, namespaces=(), namespace_selector=f"chosen={namespace}")
    await one.gain(1)
    home = await client.get(Namespace, namespace)
    await client.patch(home, {"metadata": {"labels": {"chosen": namespace}}})
    await eventually(lambda: set(family.names) == {family.name(1)} and set(one.holds(ConfigMap)) == {"c1"})


async def test_without_numeric_versions_a_shard_is_loaded_by_a_new_watch(family, replica, proxy):
    one = await replica(family.setup)
    await one.gain(0)
    await settled(one.manager)
    store = one.informer(ConfigMap).partitions[0].store
    store.advance = lambda version: setattr(store, "position", 0)
    store.advance("")
    proxy.requests.clear()
    await one.gain(1)
    assert set(one.holds(ConfigMap)) == {"c0", "c1"}
    await eventually(lambda: proxy.seen("GET", "*/configmaps", watch=True))


async def test_a_cache_that_is_rebuilt_after_a_rewind_holds_the_shards_of_that_moment(family, replica):
    one = await replica(family.setup)
    await one.gain(0, 1)
    one.informer(ConfigMap).partitions[0].on_rewind(Rewound("a test says so"))
    one.lose(0)
    await one.gain(2)
    await settled(one.manager)
    assert set(one.holds(ConfigMap)) == {"c1", "c2"} and not family.deletions
    await one.gain(3)
    assert set(one.holds(ConfigMap)) == {"c1", "c2", "c3"}


async def test_a_kind_that_is_not_installed_holds_up_no_shard(family, replica):
    absent = ctrlrt.GroupVersionKind("absent.example.com", "v1", "Nothing")

    def setup(manager):
        for kind in (absent, ConfigMap):
            manager.cache.configure(kind, sharded=True)
        manager.controller(Gadget).owns(absent, optional=True).owns(ConfigMap).complete(family.reconcile)

    one = await replica(setup)
    await one.gain(1)
    await eventually(lambda: family.name(1) in family.names)
    assert await one.client.find(absent, "any", namespace=family.namespace) is None
    assert await one.client.list(absent) == []


async def test_an_object_that_left_the_selector_is_cleaned_up_by_its_shard(replica, client, namespace, gadgets):
    cleaned = []

    async def cleanup(obj):
        cleaned.append(obj.metadata.name)

    def setup(manager):
        manager.cache.configure(Gadget, labels="ours", sharded=True)
        finalizer = ctrlrt.Finalizer("example.com/cleanup", cleanup)
        manager.controller(Gadget).complete_with_object(Spy().reconcile, finalizer=finalizer)

    objects = [await client.create(gadget(namespace, name_in(each, namespace), {"ours": ""})) for each in (0, 1)]
    one = await replica(setup)
    await one.gain(0, 1)
    await settled(one.manager)
    one.lose(1)
    for obj in objects:
        await client.patch(
            await client.get(Gadget, obj.metadata.name, namespace=namespace), {"metadata": {"labels": None}}
        )
        await client.delete(Gadget, obj.metadata.name, namespace=namespace)
    await settled(one.manager)
    assert cleaned == names(objects[:1])
    assert not any(informer.size for informer in one.informer(Gadget).siblings)
    await one.gain(1)
    await eventually(lambda: cleaned == names(objects))


@pytest.mark.parametrize("election", [None, ctrlrt.LeaderElection(id="demo", namespace="default")])
async def test_without_shards_everything_is_held(family, start, namespace, election):
    manager = await start(family.setup, leader_election=election and replace(election, namespace=namespace))
    await eventually(lambda: len(set(family.names)) == SHARDS)
    assert len(Replica(manager).holds(ConfigMap)) == SHARDS


@pytest.mark.parametrize(
    ("wire", "complaint"),
    [
        (lambda builder: builder.watches(Secret, lambda event: []), "gadget watches it with a handler"),
        (lambda builder: builder.owns(Secret).references(Secret, lambda obj: []), "gadget watches it with a handler"),
        (lambda builder: builder.owns(Secret, metadata_only=True), "no controller's kind"),
        (lambda builder: builder, "no controller's kind"),
    ],
)
async def test_wiring_that_would_miss_objects_is_refused(start, gadgets, wire, complaint):
    def setup(manager):
        wire(manager.controller(Gadget)).complete(Spy().reconcile)
        manager.cache.configure(Secret, sharded=True)

    with pytest.raises(ctrlrt.WiringError, match=complaint):
        await start(setup)


def test_one_plug_in_cannot_shard_what_another_uses_whole():
    plugin = "sharding"
    informers = Informers(None, None, None, Scope())
    users = ViewUsers(informers, lambda: plugin)
    Cache(informers, users).configure(Secret, sharded=True)
    plugin = "other"
    users.note_use(view_of(Secret))
    with pytest.raises(ctrlrt.WiringError, match=r"sharding narrows the cache of .* which other uses whole"):
        users.check()


async def test_the_caches_of_member_clusters_cannot_be_sharded(start):
    def setup(manager):
        members = manager.clusters(ctrlrt.KubeconfigSecrets(labels="example.com/member"))
        members.cache.configure(ConfigMap, sharded=True)
        manager.controller(ConfigMap, cluster=members).complete(Spy().reconcile)

    with pytest.raises(ctrlrt.WiringError, match="member clusters cannot be sharded"):
        await start(setup)


async def test_the_division_cannot_change_after_the_start(family, start):
    manager = await start(family.setup)
    with pytest.raises(ctrlrt.WiringError, match="cannot begin to watch it now"):
        await family.controller.watch(ConfigMap)
    with pytest.raises(ctrlrt.WiringError, match="before the manager starts"):
        manager.cache.configure(Secret, sharded=True)


def copying(manager):
    """Gives each Gadget a ConfigMap, with both kinds sharded."""
    for kind in (Gadget, ConfigMap):
        manager.cache.configure(kind, sharded=True)

    async def reconcile(parent):
        await manager.client.ensure(config_map(parent.metadata.namespace, parent.metadata.name), owner=parent)

    manager.controller(Gadget, plannable=True).owns(ConfigMap).complete_with_object(reconcile)


async def test_a_plan_covers_every_shard(family, config, namespace):
    election = ctrlrt.LeaderElection(id="demo", namespace=namespace, shards=SHARDS)
    copying(manager := planning_manager(config, namespaces=[namespace], leader_election=election))
    assert {change.name for change in (await plan(manager)).changes} == set(map(family.name, range(SHARDS)))


async def test_explore_plays_a_sharded_operator(explore, gadgets, namespace):
    async def create(client, namespace):
        await client.create(gadget(namespace, "a"))

    async def check(client, namespace):
        assert await client.find(ConfigMap, "a", namespace=namespace)

    election = ctrlrt.LeaderElection(id="demo", namespace=namespace, shards=SHARDS)
    await explore(copying, create, check, only=["restart"], leader_election=election)


async def test_settled_waits_for_a_shard_that_is_loading(family, replica):
    one = await replica(family.setup)
    one.win(1)
    await settled(one.manager)
    assert set(family.names) == {family.name(1)}
