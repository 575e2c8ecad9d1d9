"""What `Children` does to single objects, on the real server. Each pass is made by hand."""

import asyncio

import pytest

import ctrlrt
from ctrlrt import AlreadyOwned, Children, Conflict, Invalid, WiringError
from ctrlrt._controller.children.immutable import is_immutable
from ctrlrt.api.apps.v1 import StatefulSet
from ctrlrt.api.batch.v1 import Job
from ctrlrt.api.core.v1 import ConfigMap, Namespace, Secret, Service
from ctrlrt.api.rbac.v1 import ClusterRole, RoleBinding
from ctrlrt.testing import FakeClient, eventually
from tests.kinds import config_map, names

MARK = "children.ctrlrt.dev/member"
KINDS = [ConfigMap, Secret, Service, Job, StatefulSet, RoleBinding, ClusterRole, Namespace]


@pytest.fixture
async def parent(client, namespace):
    return await client.create(config_map(namespace, "parent"))


@pytest.fixture
def begin(client, parent):
    return lambda parent=parent, client=client: Children(client, parent, owns=KINDS)


def child(name="child", **data):
    return config_map("", name, **data)


async def current(client, obj):
    return await client.find(type(obj), obj.metadata.name, namespace=obj.metadata.namespace)


async def test_a_child_is_owned_and_marked_and_its_body_is_left_alone(begin, parent, namespace):
    body = child()
    body.metadata.annotations = {MARK: "copied", "ensure.ctrlrt.dev/other": "copied", "note": "mine"}
    before = body.to_dict()
    live = await begin().ensure(body)
    assert body.to_dict() == before
    assert live.metadata.namespace == namespace
    assert ctrlrt.is_controlled_by(live, parent)
    assert live.metadata.annotations.keys() == {MARK, "ensure.ctrlrt.dev/test", "note"}
    assert live.metadata.annotations[MARK] == (
        f'{{"set":"test","parent":["","ConfigMap","{namespace}","parent"],"uid":"{parent.metadata.uid}",'
        f'"child":["","ConfigMap","{namespace}","child"],"cleanup":"owner"}}'
    )
    assert parent.metadata.finalizers == []


@pytest.mark.parametrize("verb", ["ensure", "create_once"])
async def test_a_strangers_object_is_refused_until_it_is_adopted(begin, client, namespace, parent, verb):
    theirs = await client.create(config_map(namespace, "child", a="theirs"))
    with pytest.raises(AlreadyOwned, match="adopt=True"):
        await getattr(begin(), verb)(child(a="ours"))
    assert await current(client, theirs) == theirs
    live = await getattr(begin(), verb)(child(a="ours"), adopt=True)
    assert live.data == {"a": "ours" if verb == "ensure" else "theirs"}
    assert ctrlrt.is_controlled_by(live, parent)
    await begin().prune()
    assert await current(client, theirs) is None


@pytest.mark.parametrize("verb", ["ensure", "create_once"])
async def test_a_lagging_cache_costs_no_stranger_its_object(proxied, proxy, client, namespace, parent, verb):
    async with proxied:
        write = getattr(Children(proxied.client, parent, owns=[ConfigMap]), verb)
        await proxied.client.list(ConfigMap)
        with proxy.when("GET", "*/configmaps", watch=True).hold():
            proxy.requests.clear()
            ours = await write(child("replaced", a="1"))
            assert len([each for each in proxy.requests if not each.watch]) == 1
            await client.delete(ours)
            for name in ("unseen", "replaced") if verb == "ensure" else ("unseen",):
                theirs = await client.create(config_map(namespace, name, a="theirs"))
                with pytest.raises(AlreadyOwned):
                    await write(child(name, a="2"))
                assert await current(client, theirs) == theirs


async def test_an_object_of_client_ensure_joins_only_when_named(begin, client, parent):
    named = await client.ensure(job("a"), owner=parent)
    other = await client.ensure(child(), owner=parent)
    children = begin()
    joined = await children.ensure(job("a"))
    await children.prune()
    assert (joined.metadata.uid, joined.metadata.generation) == (named.metadata.uid, named.metadata.generation)
    await begin().prune()
    assert await current(client, named) is None
    assert await current(client, other) == other


async def test_no_child_is_taken_from_another_controller_or_parent(begin, client, namespace):
    role = ClusterRole(metadata={"name": namespace})
    await begin().ensure(child())
    await begin().ensure(role)
    with pytest.raises(AlreadyOwned, match=r"replaces=\['test'\]"):
        await begin(client=client.with_options(field_manager="other")).ensure(child(), adopt=True)
    rival = await client.create(config_map(namespace, "rival"))
    for body in (child(), role):
        with pytest.raises(AlreadyOwned, match="parent"):
            await begin(rival).ensure(body, adopt=True)


async def test_a_kept_child_outlives_its_parent_and_a_new_one_must_adopt_it(begin, client, namespace, parent):
    await begin().create_once(child("once"))
    await begin().ensure(child("applied"))
    children = begin()
    kept = [await children.ensure(child(name), keep=True) for name in ("once", "applied")]
    assert [each.metadata.owner_references for each in kept] == [[], []]
    await begin().prune()
    await client.delete(parent)
    again = await client.create(config_map(namespace, "parent"))
    with pytest.raises(AlreadyOwned, match="restored from a backup"):
        await begin(again).ensure(child("once"), keep=True)
    assert (await begin(again).ensure(child("once"), adopt=True)).metadata.uid == kept[0].metadata.uid
    assert await current(client, kept[1]) == kept[1]


async def test_an_orphaned_child_is_not_given_back_to_the_garbage_collector(begin, client, parent):
    live = await begin().ensure(child())
    await client.delete(parent, propagation="Orphan")

    async def gone():
        return await current(client, parent) is None

    await eventually(gone)
    with pytest.raises(Conflict, match="has changed during the pass"):
        await begin().ensure(child())
    assert (await current(client, live)).metadata.owner_references == []


async def test_create_once_keeps_the_first_content(begin):
    first = await begin().create_once(child(a="1"))
    assert await begin().create_once(child(a="2")) == first


def pod_spec(image="a"):
    return {"restartPolicy": "Never", "containers": [{"name": "c", "image": image}]}


def job(image):
    return Job.from_dict({"metadata": {"name": "x"}, "spec": {"template": {"spec": pod_spec(image)}}})


def stateful_set(service):
    template = {"metadata": {"labels": {"a": "b"}}, "spec": pod_spec() | {"restartPolicy": "Always"}}
    spec = {"serviceName": service, "selector": {"matchLabels": {"a": "b"}}, "template": template}
    return StatefulSet.from_dict({"metadata": {"name": "x"}, "spec": spec})


def service(version):
    spec = {"ports": [{"port": 80}]} | ({"clusterIP": "None"} if version == "b" else {})
    return Service.from_dict({"metadata": {"name": "x"}, "spec": spec})


def secret_type(version):
    return Secret(metadata={"name": "x"}, type=f"example.com/{version}")


def sealed_secret(value):
    return Secret(metadata={"name": "x"}, immutable=True, string_data={"key": value})


def binding(role):
    reference = {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": role}
    return RoleBinding.from_dict({"metadata": {"name": "x"}, "roleRef": reference})


@pytest.mark.parametrize("make", [job, stateful_set, service, secret_type, sealed_secret, binding])
async def test_an_immutable_change_recreates_only_if_asked(begin, make):
    old = await begin().ensure(make("a"))
    with pytest.raises(Invalid):
        await begin().ensure(make("b"))
    new = await begin().ensure(make("b"), recreate=True)
    assert new.metadata.uid != old.metadata.uid
    assert (await begin().ensure(make("b"), recreate=True)).metadata.uid == new.metadata.uid


async def test_neither_a_bad_body_nor_an_old_spec_costs_the_old_object(begin, client, parent):
    old = await begin().ensure(job("a"))
    with pytest.raises(Invalid):
        await begin().ensure(job(""), recreate=True)
    await client.patch(parent, {"data": {"a": "newer"}}, guarded=False)
    with pytest.raises(Conflict):
        await begin().ensure(job("b"), recreate=True)
    assert await current(client, old) == old


@pytest.mark.parametrize(
    ("code", "message", "immutable"),
    [
        (422, 'Invalid value: "string": failed rule: self == oldSelf', True),
        (422, 'Invalid value: "x": Value is immutable', True),
        (403, 'admission webhook "a.example.com" denied the request: spec.size cannot be changed', True),
        (422, 'Invalid value: "is immutable": must not go down', False),
        (422, "Forbidden: field can not be less than status.capacity", False),
        (500, "field is immutable", False),
    ],
)
def test_which_refusals_count_as_immutable(code, message, immutable):
    assert is_immutable(ctrlrt.ApiError(message, code=code)) is immutable


async def test_a_terminating_child_is_waited_for_and_holds_pruning_up(begin, client):
    old, ending = await begin().ensure(child("old")), await begin().ensure(child())
    await client.add_finalizer(ending, "example.com/hold")
    await client.delete(ending)
    children = begin()
    live = await children.ensure(child(a="1"))
    await children.prune()
    assert live.metadata.deletion_timestamp is not None
    assert live.data == {}
    assert await current(client, old) == old
    await client.remove_finalizer(live, "example.com/hold")
    assert (await begin().ensure(child(a="1"))).metadata.uid != ending.metadata.uid


async def test_a_failed_replacement_keeps_the_old_child(begin, client):
    old, children = await begin().ensure(child("old")), begin()
    with pytest.raises(Invalid):
        await children.ensure(child("Bad Name"))
    with pytest.raises(Invalid):
        await children.prune()
    assert await current(client, old) == old


@pytest.mark.parametrize("started", [True, False])
async def test_prune_deletes_nothing_beside_a_write_that_was_not_awaited(begin, client, started):
    old, children = await begin().ensure(child()), begin()
    task = asyncio.create_task(children.ensure(child()))
    if started:
        await asyncio.sleep(0)
    with pytest.raises(WiringError, match="prune"):
        await children.prune()
    await asyncio.gather(task, return_exceptions=True)
    assert await current(client, old) == old


async def test_a_namespace_stays_while_it_holds_a_kept_child(begin, client, namespace):
    home = await begin().ensure(Namespace(metadata={"name": f"{namespace}-home"}))
    await begin().ensure(config_map(home.metadata.name), keep=True)
    await begin().prune()
    assert (await current(client, home)).metadata.deletion_timestamp is None


async def test_mistakes_say_what_to_write(begin, client, parent):
    with pytest.raises(WiringError, match=r"add \.owns\(Secret\)"):
        await Children(client, parent, owns=[ConfigMap]).ensure(secret_type("a"))
    with pytest.raises(ValueError, match="generate_name"):
        await begin().ensure(ConfigMap(metadata={"generateName": "a-"}))
    with pytest.raises(ValueError, match="both keep and recreate"):
        await begin().ensure(child(), keep=True, recreate=True)
    with pytest.raises(ValueError, match="read from the server"):
        await begin().create_once(parent)
    children = begin()
    await children.prune()
    with pytest.raises(WiringError, match=r"call prune\(\) last"):
        await children.ensure(child())


async def test_a_pass_runs_over_a_fake_client():
    client = FakeClient(config_map("a", "parent"))
    parent = await client.get(ConfigMap, "parent", namespace="a")
    for name in ("old", "new"):
        children = Children(client, parent, owns=[ConfigMap])
        await children.ensure(child(name))
        await children.ensure(config_map("b", name))
        await children.prune()
    assert names(await client.list(ConfigMap)) == ["new", "parent", "new"]
    assert parent.metadata.finalizers == ["children.ctrlrt.dev/ctrlrt"]


@pytest.mark.parametrize("verb", ["ensure", "create_once"])
async def test_a_forgotten_await_prunes_nothing(begin, client, verb):
    live = await begin().ensure(child())
    children = begin()
    getattr(children, verb)(child()).close()
    with pytest.raises(WiringError, match="`await` is missing"):
        await children.prune()
    assert await current(client, live) == live
