"""`Builder.references` wakes the parents that name an object, and no others."""

import pytest
from structlog.testing import capture_logs

import ctrlrt
from ctrlrt import Request, predicates
from ctrlrt.api.core.v1 import ConfigMap, LocalObjectReference, Namespace, Secret
from ctrlrt.api.meta.v1 import ObjectMeta
from ctrlrt.testing import eventually, settled
from tests.kinds import Gadget, GadgetSpec, Spy, StrictGadget, config_map, gadget

pytestmark = pytest.mark.usefixtures("gadgets")


class WithoutStatus(ctrlrt.Resource, api_version="runtime.example.com/v1", kind="Gadget"):
    """A model that every ending accepts."""

    spec: GadgetSpec = GadgetSpec()


def by_color(parent):
    return [parent.spec.color]


async def woken(manager, spy, change):
    """The names of the keys that are reconciled because of the change."""
    await settled(manager)
    spy.keys.clear()
    await change
    await settled(manager)
    return sorted(set(spy.names))


@pytest.fixture
def spy():
    return Spy()


@pytest.fixture
async def other(client, namespace):
    return (await client.create(Namespace(metadata=ObjectMeta(name=f"{namespace}-other")))).metadata.name


@pytest.mark.parametrize("ending", ["complete", "complete_with_object", "complete_with_children"])
async def test_a_create_an_update_and_a_delete_wake_those_that_name_it(start, client, namespace, spy, ending):
    async def reconcile(parent, *_):
        spy.keys.append(parent if isinstance(parent, Request) else parent.metadata)

    def setup(manager):
        getattr(manager.controller(WithoutStatus).references(ConfigMap, by_color), ending)(reconcile)

    for name, color in {"a": "red", "b": "red", "c": "blue"}.items():
        await client.create(gadget(namespace, name, color=color))
    manager = await start(setup, under_role=True)
    red = config_map(namespace, "red")
    assert await woken(manager, spy, client.create(red)) == ["a", "b"]
    await client.patch(gadget(namespace, "a"), {"spec": {"color": "blue"}}, guarded=False)
    await client.patch(gadget(namespace, "c"), {"spec": {"color": "red"}}, guarded=False)
    assert await woken(manager, spy, client.patch(red, {"data": {"k": "v"}}, guarded=False)) == ["b", "c"]
    await client.delete(Gadget, "b", namespace=namespace)
    assert await woken(manager, spy, client.delete(ConfigMap, "red", namespace=namespace)) == ["c"]


async def test_the_forms_that_names_may_take(manager, client, namespace, spy):
    forms = {
        "none": None,
        "empty": [],
        "unset": [None, "", Request(name="")],
        "bare": "red",
        "among-unset": [None, "red", "red"],
        "request": Request(name="red"),
        "requests": {Request(namespace=namespace, name="red")},
        "text": [f"{namespace}/red"],
        "elsewhere": [Request(namespace="elsewhere", name="red"), "elsewhere/red"],
    }
    for name in forms:
        await client.create(gadget(namespace, name))
    manager.controller(Gadget).references(ConfigMap, lambda parent: forms[parent.metadata.name]).complete(spy.reconcile)
    async with manager:
        with capture_logs() as logs:
            assert await woken(manager, spy, client.create(config_map(namespace, "r"))) == []
            found = await woken(manager, spy, client.create(config_map(namespace, "red")))
    assert found == ["among-unset", "bare", "request", "requests", "text"]
    assert [line for line in logs if line["log_level"] == "error"] == []


async def test_a_parent_that_is_unfit_or_makes_names_fail_blinds_no_other(manager, client, namespace, spy):
    def names(parent):
        if parent.metadata.name == "model":
            return LocalObjectReference(name="red")
        return one_by_one(parent)

    def one_by_one(parent):
        if parent.metadata.name == "raises":
            raise KeyError("tls")
        yield parent.spec.color
        if parent.metadata.name == "raises-late":
            raise KeyError("tls")

    for name in ("fine", "raises", "raises-late", "model"):
        await client.create(gadget(namespace, name, color="red"))
    await client.create(gadget(namespace, "unfit-elsewhere", color="red", size="big"))
    await client.create(gadget(namespace, "unfit-there", color="red", size="big"))

    def by_size_or_names(parent):
        return [str(parent.spec.size)] if parent.metadata.name == "unfit-there" else names(parent)

    manager.controller(StrictGadget).references(ConfigMap, by_size_or_names).complete(spy.reconcile)
    with capture_logs() as logs:
        async with manager:
            red = config_map(namespace, "red")
            assert await woken(manager, spy, client.create(red)) == ["fine", "raises-late", "unfit-elsewhere"]
            await client.patch(gadget(namespace, "unfit-there"), {"spec": {"size": 7}}, guarded=False)
            assert await woken(manager, spy, client.create(config_map(namespace, "7"))) == ["unfit-there"]
    failed = sorted(line["object"] for line in logs if line["log_level"] == "error")
    assert failed == [f"Gadget {namespace}/{name}" for name in ("model", "raises", "raises-late")]


async def test_a_name_is_in_the_parents_namespace_and_a_request_in_its_own(config, client, namespace, other, spy):
    manager = ctrlrt.Manager(config, namespaces=[namespace, other])
    builder = manager.controller(Gadget).references(ConfigMap, by_color)
    builder.references(ConfigMap, lambda parent: [Request(namespace=other, name=str(parent.spec.size))])
    builder.references(Secret, lambda parent: [parent.metadata.name], metadata_only=True).complete(spy.reconcile)
    await client.create(gadget(namespace, "here", color="red", size="shared"))
    await client.create(gadget(other, "there", color="red"))
    async with manager:
        assert await woken(manager, spy, client.create(config_map(namespace, "red"))) == ["here"]
        assert await woken(manager, spy, client.create(config_map(other, "red"))) == ["there"]
        assert await woken(manager, spy, client.create(config_map(namespace, "shared"))) == []
        assert await woken(manager, spy, client.create(config_map(other, "shared"))) == ["here"]
        assert await woken(manager, spy, client.create(config_map(other, "there"))) == []
        secret = Secret(metadata=ObjectMeta(name="there", namespace=other))
        assert await woken(manager, spy, client.create(secret)) == ["there"]


@pytest.mark.parametrize("kind", [Namespace, ctrlrt.GroupVersionKind("", "v1", "Namespace")])
async def test_a_cluster_scoped_referent(manager, client, namespace, spy, kind):
    name = f"{namespace}-named"
    await client.create(gadget(namespace, "a", color=name))
    await client.create(gadget(namespace, "b", color="another"))
    manager.controller(Gadget).references(kind, by_color).complete(spy.reconcile)
    async with manager:
        assert await woken(manager, spy, client.create(Namespace(metadata=ObjectMeta(name=name)))) == ["a"]


async def test_a_cluster_scoped_parents_bare_name_is_in_any_namespace(config, client, namespace, other, spy):
    def names(parent):
        return ["anywhere", Request(namespace=other, name="exact")] if parent.metadata.name == namespace else None

    manager = ctrlrt.Manager(config, namespaces=[namespace, other])
    manager.controller(Namespace, metadata_only=True).references(ConfigMap, names).complete(spy.reconcile)
    async with manager:
        assert await woken(manager, spy, client.create(config_map(other, "anywhere"))) == [namespace]
        assert spy.keys == [Request(name=namespace)]
        assert await woken(manager, spy, client.create(config_map(namespace, "exact"))) == []
        assert await woken(manager, spy, client.create(config_map(other, "exact"))) == [namespace]


async def test_an_event_looks_only_at_parents_that_have_changed(manager, client, namespace, spy, monkeypatch):
    monkeypatch.setattr("ctrlrt._controller.references.BATCH", 3)
    asked = []

    def names(parent):
        asked.append(parent.metadata.name)
        return [parent.metadata.name]

    for number in range(10):
        await client.create(gadget(namespace, f"g{number}"))
    manager.controller(Gadget).references(ConfigMap, names).complete(spy.reconcile)
    async with manager:
        assert await woken(manager, spy, client.create(config_map(namespace, "g0"))) == ["g0"]
        assert len(asked) == 10
        await client.patch(gadget(namespace, "g5"), {"spec": {"size": 1}}, guarded=False)
        assert await woken(manager, spy, client.create(config_map(namespace, "g1"))) == ["g1"]
    assert asked[10:] == ["g5"]


async def test_a_forbidden_namespace_blinds_no_other(proxy, client, namespace, other, spy):
    proxy.when("GET", f"*/namespaces/{other}/gadgets").answer(403)
    manager = ctrlrt.Manager(ctrlrt.Config.load(proxy.kubeconfig), namespaces=[namespace, other])
    manager.controller(Gadget).references(ConfigMap, by_color).complete(spy.reconcile)
    await client.create(gadget(namespace, color="red"))
    async with manager:
        await eventually(lambda: spy.names == ["g"])
        await client.create(config_map(namespace, "red"))
        await eventually(lambda: spy.names == ["g", "g"])


async def test_predicates_and_a_kind_that_is_not_installed(manager, client, namespace, spy):
    builder = manager.controller(Gadget).references(ConfigMap, by_color, predicates=[predicates.labels_changed])
    builder.references(ctrlrt.GroupVersionKind("absent.example.com", "v1", "Absent"), by_color, optional=True)
    builder.complete(spy.reconcile)
    await client.create(gadget(namespace, color="red"))
    red = await client.create(config_map(namespace, "red"))
    async with manager:
        assert await woken(manager, spy, client.patch(red, {"data": {"k": "v"}})) == []
        assert await woken(manager, spy, client.patch(red, {"metadata": {"labels": {"k": "v"}}})) == ["g"]


async def test_the_referent_is_in_the_parents_cluster_unless_told(manager, config, client, namespace, other, spy):
    second = manager.add_cluster(config, namespaces=[other])
    builder = manager.controller(Gadget, cluster=second).references(ConfigMap, by_color)
    builder.references(ConfigMap, lambda _: [Request(namespace=namespace, name="far")], cluster=manager.cluster)
    builder.complete(spy.reconcile)
    await client.create(gadget(other, color="red"))
    async with manager:
        assert await woken(manager, spy, client.create(config_map(other, "red"))) == ["g"]
        assert await woken(manager, spy, client.create(config_map(namespace, "far"))) == ["g"]


async def test_with_shards_each_parent_is_woken_on_one_replica(start, client, namespace):
    spies, parents = [Spy(), Spy()], [f"g{number}" for number in range(8)]
    for name in parents:
        await client.create(gadget(namespace, name, color="red"))

    def setup_for(spy):
        def setup(manager):
            builder = manager.controller(Gadget, shard_key=lambda key: key.name)
            builder.references(ConfigMap, by_color).complete(spy.reconcile)

        return setup

    election = ctrlrt.LeaderElection(id="references", namespace=namespace, shards=2, retry_period=0.2)
    managers = [await start(setup_for(spy), leader_election=election) for spy in spies]
    await eventually(lambda: spies[1].keys and {*spies[0].names, *spies[1].names} == {*parents})
    for manager, spy in zip(managers, spies, strict=True):
        await settled(manager)
        spy.keys.clear()
    await client.create(config_map(namespace, "red"))
    for manager in managers:
        await settled(manager)
    assert spies[0].keys and spies[1].keys
    assert sorted(spies[0].names + spies[1].names) == parents


async def test_wiring_mistakes_say_what_to_write(manager, spy):
    with pytest.raises(ctrlrt.WiringError, match="no primary kind"):
        manager.controller(None, name="bare").references(ConfigMap, by_color)
    builder = manager.controller(Gadget)
    for names in (spy.reconcile, ["red"], "spec.color"):
        with pytest.raises(ctrlrt.WiringError, match="plain function of a Gadget"):
            builder.references(ConfigMap, names)
