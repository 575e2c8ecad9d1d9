"""`complete_with_children`: its wiring, and what becomes of children when their parent is deleted."""

import pytest

import ctrlrt
from ctrlrt import Config, Finalizer, Manager, WiringError
from ctrlrt._cli.why import _lines
from ctrlrt._manager.manager import manager_internals
from ctrlrt._scaffold.rbac import grants_of
from ctrlrt.api.core.v1 import ConfigMap, Namespace, Secret
from ctrlrt.api.rbac.v1 import ClusterRole
from ctrlrt.testing import eventually, settled
from tests.calling import ANY_PORT
from tests.kinds import Gadget, StrictSpec, config_map, gadget

FINALIZER = "children.ctrlrt.dev/parents"


async def reconcile(parent, children):
    await children.ensure(Secret(metadata={"name": parent.data.get("secret", "secret")}))
    await children.ensure(ClusterRole(metadata={"name": parent.metadata.namespace}))
    await children.prune()


def wire(manager, name="parents", finalizer=None, **options):
    builder = manager.controller(ConfigMap, name=name, **options).owns(Secret).owns(ClusterRole)
    builder.complete_with_children(reconcile, finalizer=finalizer)


@pytest.fixture
async def parent(client, namespace):
    return await client.create(config_map(namespace, "parent", labels={"part": "a"}))


@pytest.fixture
def role(client, namespace):
    return lambda: client.find(ClusterRole, namespace)


async def until_gone(client, obj):
    async def gone():
        return await client.find(type(obj), obj.metadata.name, namespace=obj.metadata.namespace) is None

    await eventually(gone)


async def test_the_users_cleanup_runs_first_and_the_derived_role_is_enough(start, client, parent, role):
    seen = []

    async def cleanup(_):
        seen.append(await role() is not None)

    def setup(manager):
        wire(manager, finalizer=Finalizer("example.com/bucket", cleanup), predicates=[lambda e: e.type == "create"])

    await start(setup, under_role=True)
    await client.delete(await eventually(role))
    await eventually(role)
    await client.delete(parent)
    await until_gone(client, parent)
    assert seen == [True]
    assert await role() is None


async def test_the_finalizer_waits_until_the_child_is_gone(start, client, namespace, parent, role):
    manager = await start(lambda manager: wire(manager))
    held = await client.add_finalizer(await eventually(role), "example.com/hold")
    await client.delete(parent)

    async def terminating():
        return (await role()).metadata.deletion_timestamp

    await eventually(terminating)
    await settled(manager)
    assert (await client.get(ConfigMap, "parent", namespace=namespace)).metadata.finalizers == [FINALIZER]
    await client.remove_finalizer(held, "example.com/hold")
    await until_gone(client, parent)


@pytest.mark.parametrize("running", [True, False])
async def test_orphan_propagation_keeps_unowned_children(start, config, client, namespace, parent, role, running):
    wire(first := Manager(config, namespaces=[namespace]))
    async with first:
        await eventually(role)
        if running:
            await client.delete(parent, propagation="Orphan")
            await until_gone(client, parent)
    if not running:
        await client.delete(parent, propagation="Orphan")

        async def let_go():
            return (await client.get(ConfigMap, "parent", namespace=namespace)).metadata.finalizers == [FINALIZER]

        await eventually(let_go)
        await start(lambda manager: wire(manager))
        await until_gone(client, parent)
    assert await role() is not None


async def only_a_role(parent, children):
    await children.ensure(ClusterRole(metadata={"name": parent.metadata.namespace}))


async def test_orphaning_is_noticed_while_the_users_cleanup_holds_the_parent(start, client, namespace, parent, role):
    async def cleanup(_):
        async def let_go():
            return "orphan" not in (await client.get(ConfigMap, "parent", namespace=namespace)).metadata.finalizers

        await eventually(let_go)

    def setup(manager):
        finalizer = Finalizer("example.com/bucket", cleanup)
        manager.controller(ConfigMap).owns(ClusterRole).complete_with_children(only_a_role, finalizer=finalizer)

    await start(setup)
    await eventually(role)
    await client.delete(parent, propagation="Orphan")
    await until_gone(client, parent)
    assert await role() is not None


async def test_a_parent_that_does_not_fit_its_model_is_cleaned_up(start, gadgets, client, namespace, role):
    class Unfit(ctrlrt.Resource, api_version=Gadget.gvk.api_version, kind="Gadget"):
        spec: StrictSpec

    parent = await client.create(gadget(namespace, size=1))
    await start(lambda manager: manager.controller(Unfit).owns(ClusterRole).complete_with_children(only_a_role))
    await eventually(role)
    await client.patch(parent, {"spec": {"size": "large"}}, guarded=False)
    await client.delete(parent)
    await until_gone(client, parent)
    assert await role() is None


async def test_a_child_recreated_with_orphan_comes_back_once_it_is_gone(proxy, start, client, namespace, parent):
    async def reconcile(parent, children):
        await children.ensure(Secret(metadata={"name": "a"}, type=parent.data.get("type", "a")), recreate="Orphan")

    await start(
        lambda manager: manager.controller(ConfigMap).owns(Secret).complete_with_children(reconcile),
        config=Config.load(proxy.kubeconfig),
    )
    old = await eventually(lambda: client.find(Secret, "a", namespace=namespace))
    await client.patch(parent, {"data": {"type": "b"}}, guarded=False)

    async def recreated():
        return (new := await client.find(Secret, "a", namespace=namespace)) and new.type == "b"

    await eventually(recreated)
    (delete,) = proxy.seen("DELETE")
    assert delete.json()["propagationPolicy"] == "Orphan"
    assert delete.json()["preconditions"] == {"uid": old.metadata.uid, "resourceVersion": old.metadata.resource_version}


async def test_cleanup_finds_a_child_that_the_cache_has_not_heard_of(proxied, proxy, client, parent, role):
    wire(proxied)
    async with proxied:
        made = await eventually(role)
        await settled(proxied)
        with proxy.when("GET", "*/clusterroles", watch=True, times=1).hold():
            late = ClusterRole(metadata={"name": f"{made.metadata.name}-late"})
            await ctrlrt.Children(client.with_options(field_manager="parents"), parent, owns=[ClusterRole]).ensure(late)
            await client.delete(parent)
            await until_gone(client, parent)
    assert await client.find(ClusterRole, late.metadata.name) is None


async def test_a_parent_that_has_left_the_selector_is_cleaned_up(start, client, parent, role):
    def setup(manager):
        wire(manager)
        manager.cache.configure(ConfigMap, labels="part=a")

    manager = await start(setup)
    await eventually(role)
    await client.patch(parent, {"metadata": {"labels": None}}, guarded=False)
    await settled(manager)
    await client.delete(parent)
    await until_gone(client, parent)
    assert await role() is None


async def test_a_renamed_controller_takes_over_the_set_that_it_replaces(start, config, client, namespace, parent, role):
    wire(first := Manager(config, namespaces=[namespace]))
    async with first:
        await eventually(role)
    old = await client.get(Secret, "secret", namespace=namespace)
    await client.patch(parent, {"data": {"secret": "other"}}, guarded=False)
    await start(lambda manager: wire(manager, "renamed", replaces=["parents"]))
    await until_gone(client, old)
    await client.delete(parent)
    await until_gone(client, parent)
    assert await role() is None


async def test_a_child_in_another_cluster_is_repaired_and_cleaned_up(start, config, client, namespace, parent):
    def setup(manager):
        other = manager.add_cluster(config, namespaces=[namespace])

        async def reconcile(parent, children):
            await children.ensure(Secret(metadata={"name": "far"}), cluster=other)
            await children.prune()

        manager.controller(ConfigMap).owns(Secret, cluster=other).complete_with_children(reconcile)
        assert not [grant for grant in grants_of(manager, None, namespace) if grant.resource == "secrets"]

    await start(setup)
    for _ in range(2):
        far = await eventually(lambda: client.find(Secret, "far", namespace=namespace))
        assert far.metadata.owner_references == []
        await client.delete(far)
    await eventually(lambda: client.find(Secret, "far", namespace=namespace))
    await client.delete(parent)
    await until_gone(client, parent)
    assert await client.find(Secret, "far", namespace=namespace) is None


@pytest.mark.parametrize(
    ("narrowing", "advice"),
    [
        ({"namespaces": ["default"]}, "--namespace"),
        ({"labels": "a=b"}, "metadata.labels"),
        ({"transform": lambda document: {}}, "transform"),
    ],
)
@pytest.mark.parametrize("verb", ["ensure", "create_once"])
async def test_a_child_outside_the_cache_is_not_written(manager, client, namespace, parent, narrowing, advice, verb):
    manager.cache.configure(Secret, **narrowing)
    async with manager:
        with pytest.raises(WiringError, match=advice):
            await getattr(ctrlrt.Children(manager.client, parent, owns=[Secret]), verb)(Secret(metadata={"name": "a"}))
    assert await client.list(Secret, namespace=namespace) == []


async def test_why_tells_of_a_pruned_child_under_both_names(start, client, namespace, parent, role):
    manager = await start(lambda manager: wire(manager), debug_bind_address=ANY_PORT)
    await eventually(role)
    await client.patch(parent, {"data": {"secret": "other"}}, guarded=False)
    history = manager_internals(manager).runtime.history
    await eventually(lambda: history.about(f"secret/{namespace}/secret"))
    line = f"deleted Secret {namespace}/secret, a child of ConfigMap {namespace}/parent: the pass did not name it"
    for subject in (f"secret/{namespace}/secret", f"configmap/{namespace}/parent"):
        assert line in "\n".join(_lines({"records": history.about(subject), "now": []}, subject))


async def test_children_cannot_be_used_after_their_pass(start, parent):
    passes = []

    async def leak(parent, children):
        passes.append(children)

    manager = await start(lambda manager: manager.controller(ConfigMap).owns(Secret).complete_with_children(leak))
    await eventually(lambda: passes)
    await settled(manager)
    with pytest.raises(WiringError, match="has ended"):
        await passes[0].prune()


def test_wiring_mistakes_say_what_to_write():
    manager = Manager(config := Config(server="https://127.0.0.1:1"))

    async def one(parent):
        pass

    with pytest.raises(WiringError, match="leave out metadata_only"):
        wire(manager, metadata_only=True)
    with pytest.raises(WiringError, match=r"reconcile\(parent, children\)"):
        manager.controller(ConfigMap, name="a").complete_with_children(one)
    with pytest.raises(WiringError, match="complete_with_children"):
        manager.controller(ConfigMap, name="b").owns(Secret, cluster=manager.add_cluster(config)).complete(one)


@pytest.mark.parametrize(("kind", "needs_patch"), [(ConfigMap, True), (Namespace, False)])
def test_only_a_parent_that_may_need_the_finalizer_may_be_patched(kind, needs_patch):
    manager = Manager(Config(server="https://127.0.0.1:1"))
    manager.controller(kind).owns(Secret).complete_with_children(reconcile)
    patched = {grant.resource for grant in grants_of(manager, None, "home") if grant.verb == "patch"}
    assert (f"{kind.__name__.lower()}s" in patched) is needs_patch
