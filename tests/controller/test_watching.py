from dataclasses import dataclass

import anyio
import pytest

import ctrlrt
from ctrlrt import Request, handlers, predicates, sources
from ctrlrt.api.core.v1 import ConfigMap, Namespace
from ctrlrt.testing import ManualClock, eventually, settled
from tests.kinds import Gadget, GadgetV2, Spy, StrictGadget, config_map, gadget

pytestmark = pytest.mark.usefixtures("gadgets")


@pytest.mark.parametrize("primary", [Gadget, Gadget.gvk], ids=["model", "unstructured"])
async def test_owns_follows_the_controller_reference_old_and_new_in_any_version(manager, client, namespace, primary):
    for name in "abc":
        await client.create(gadget(namespace, name))
    first, second, bystander = await client.list(GadgetV2, namespace=namespace)
    spy, child = Spy(), config_map(namespace)
    manager.controller(primary, predicates=[lambda event: False]).owns(ConfigMap).complete(spy.reconcile)
    async with manager:
        ctrlrt.set_controller_reference(child, first)
        ctrlrt.set_owner_reference(child, bystander)
        await client.create(child)
        await settled(manager)
        ctrlrt.remove_owner_reference(child, first)
        ctrlrt.set_controller_reference(child, second)
        await client.update(child)
        await settled(manager)
    assert sorted(spy.keys) == [Request(namespace=namespace, name=name) for name in "aab"]


async def test_a_cluster_scoped_owner_gets_no_namespace(manager, client, namespace):
    spy, child = Spy(), config_map(namespace)
    ctrlrt.set_owner_reference(child, await client.get(Namespace, namespace))
    await client.create(child)
    every = handlers.for_owner(Namespace, every_owner=True)
    manager.controller(None, name="c").watches(ConfigMap, every).complete(spy.reconcile)
    async with manager:
        await settled(manager)
    assert spy.keys == [Request(name=namespace)]


async def test_each_predicate_passes_its_own_changes_and_every_creation_and_deletion(manager, client, namespace):
    color = predicates.changed(lambda obj: obj.spec.color)
    expected = {
        predicates.generation_changed: ["size", "color"],
        predicates.labels_changed: ["label", "unlabel"],
        predicates.annotations_changed: ["annotation"],
        predicates.resource_version_changed: ["size", "color", "label", "unlabel", "annotation"],
        color: ["color"],
        predicates.any_of(color, predicates.annotations_changed): ["color", "annotation"],
        predicates.all_of(color, predicates.generation_changed): ["color"],
    }
    matching = predicates.matching("a")
    opposite = predicates.not_(matching)
    spies = {predicate: Spy() for predicate in [*expected, matching, opposite]}
    for number, (predicate, spy) in enumerate(spies.items()):
        spy.watch(manager, Gadget, f"spy{number}", predicates=[predicate])
    edits = {
        "size": {"spec": {"size": 1}},
        "color": {"spec": {"color": "red"}},
        "label": {"metadata": {"labels": {"a": "b"}}},
        "unlabel": {"metadata": {"labels": None}},
        "annotation": {"metadata": {"annotations": {"a": "b"}}},
    }
    async with manager:
        obj = await client.create(gadget(namespace))
        steps = {(await client.patch(obj, patch)).metadata.resource_version: step for step, patch in edits.items()}
        await client.delete(obj)
        await eventually(lambda: spies[opposite].history[-1:] == [("delete", "g")])
        await settled(manager)

    def passed(predicate):
        return [steps[e.metadata.resource_version] if e.type == "update" else e.type for e in spies[predicate].events]

    for predicate, changes in expected.items():
        assert passed(predicate) == ["create", *changes, "delete"]
    assert passed(matching) == ["label", "unlabel"]
    assert passed(opposite) == ["create", "size", "color", "annotation", "delete"]


async def test_a_predicate_that_cannot_decide_passes_and_a_mapper_waits_for_the_mend(manager, client, namespace):
    filtered, mapped = Spy(), Spy()
    filtered.watch(manager, StrictGadget, predicates=[lambda event: event.object.spec.size > 5, lambda event: 1 / 0])
    by_size = handlers.map_object(lambda obj: [Request(name=str(obj.spec.size))])
    builder = manager.controller(None, name="mapped").watches(StrictGadget, by_size)
    builder.watches(StrictGadget, lambda event: [Request(name=event.object.spec.color)]).complete(mapped.reconcile)
    async with manager:
        obj = await client.create(gadget(namespace, size="huge", color="red"))
        await settled(manager)
        assert (filtered.names, mapped.names) == (["g"], [])
        await client.patch(obj, {"spec": {"size": 2}})
        await settled(manager)
    assert (filtered.names, sorted(mapped.names)) == (["g"], ["2", "red"])


async def test_mappers_see_the_old_and_the_new_state_and_may_make_keys_of_your_own(manager, client, namespace):
    @dataclass(frozen=True)
    class Team:
        name: str

    async def team_of(metadata):
        return [Team(metadata.labels["team"])]

    spy = Spy()
    builder = manager.controller(None, name="teams", key=Team)
    controller = builder.watches(ConfigMap, handlers.map_metadata(team_of)).complete(spy.reconcile)
    obj = await client.create(config_map(namespace, labels={"team": "a"}))
    async with manager:
        await settled(manager)
        await client.patch(obj, {"metadata": {"labels": {"team": "b"}}})
        await settled(manager)
    assert sorted(spy.names) == ["a", "a", "b"]
    with pytest.raises(TypeError, match="of type Team, not Request"):
        controller.enqueue(Request(name="a"))


async def test_a_mapper_that_raises_is_retried_and_holds_up_no_other_object(manager, client, namespace):
    spy, broken = Spy(), {"a"}

    def mapper(event):
        if event.request.name in broken:
            raise OSError("down")
        return [event.request]

    manager.controller(None, name="c").watches(ConfigMap, mapper).complete(spy.reconcile)
    async with manager:
        for name in "ab":
            await client.create(config_map(namespace, name))
        await eventually(lambda: spy.names == ["b"])
        broken.clear()
        await settled(manager)
    assert spy.names == ["b", "a"]


async def test_workers_wait_until_handlers_have_seen_the_first_list_and_fresh_events_go_first(
    manager, client, namespace
):
    spy, gate = Spy(), anyio.Event()

    async def slow(event):
        await gate.wait()
        return []

    await client.create(gadget(namespace))
    await client.create(config_map(namespace, "initial"))
    builder = manager.controller(None, name="c").watches(ConfigMap, spy.handle)
    builder.watches(Gadget, slow).complete(spy.reconcile)
    async with manager:
        await client.create(config_map(namespace, "later"))
        await eventually(lambda: len(spy.events) == 2)
        assert not spy.keys
        gate.set()
        await settled(manager)
    assert spy.names == ["later", "initial"]


async def test_a_delay_turns_a_burst_into_one_reconcile(config):
    clock, spy, channel = ManualClock(), Spy(), ctrlrt.Channel()
    manager = ctrlrt.Manager(config, clock=clock)
    spy.watch(manager, channel, delay=5)
    async with manager:
        for _ in range(4):
            await channel.send(config_map("n"))
            await clock.advance(1)
        assert not spy.keys
        await clock.advance(1)
        assert spy.names == ["c"]


async def test_a_channel_reaches_every_controller_and_blocks_rather_than_drops(manager):
    channel, first, second, sent = ctrlrt.Channel(), Spy(), Spy(), []
    first.watch(manager, channel, "first")
    second.watch(manager, channel, "second")

    async def send_all():
        for number in range(1030):
            await channel.send(config_map("n", str(number), a="b"))
            sent.append(number)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(send_all)
        await anyio.wait_all_tasks_blocked()
        assert len(sent) == 1024
        async with manager:
            await eventually(lambda: len(first.keys) == len(second.keys) == 1030)
    assert (first.events[0].type, first.events[0].object.data) == ("generic", {"a": "b"})


async def test_a_function_source_gives_keys_and_its_error_stops_the_manager(manager):
    spy = Spy()

    async def produce(enqueue):
        enqueue(Request(name="made"))
        await eventually(lambda: spy.keys)
        raise OSError("the feed broke")

    manager.controller(None, name="c").watches(sources.Function(produce)).complete(spy.reconcile)
    with pytest.raises(OSError, match="the feed broke"):
        await manager.run()
    assert spy.names == ["made"]


async def nothing(key):
    pass


def plain(key):
    pass


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda m: m.controller(None), "needs a name"),
        (lambda m: m.controller(None, name="c").complete(nothing), "watches nothing"),
        (lambda m: m.controller(None, name="c").owns(Gadget), "no primary kind, which .owns needs"),
        (lambda m: m.controller(None, name="c").watches(Gadget).complete_with_object(nothing), "use .complete"),
        (lambda m: m.controller(None, name="c", key=int).watches(Gadget), "needs a handler"),
        (lambda m: m.controller(None, name="c", key=list), "hashable"),
        (lambda m: [m.controller(Gadget), m.controller(GadgetV2)], "two controllers are named 'gadget'"),
        (lambda m: m.controller(Gadget).complete(plain), "write `async def plain`"),
        (lambda m: m.controller(Gadget, workers=0), "at least one worker"),
        (lambda m: m.controller(Gadget, timeout=0), "above 0"),
        (lambda m: m.controller(Gadget, predicates=plain), "must be a list"),
        (lambda m: m.controller(Gadget, predicates=[nothing]), "a plain function"),
        (lambda m: m.controller("Gadget"), "not a str"),
        (lambda m: m.controller(ctrlrt.Unstructured), "has no api_version"),
        (lambda m: [b := m.controller(Gadget), b.complete(nothing), b.owns(ConfigMap)], "complete already"),
        (lambda m: ctrlrt.Finalizer("no domain", nothing), "example.com/cleanup"),
        (lambda m: m.permissions(Gadget, verbs="get"), "a list of verbs"),
        (lambda m: m.cache.add_index(Gadget, "i", nothing), "not async"),
        (lambda m: m.cache.configure(Gadget, transform=nothing), "not async"),
        (lambda m: m.crds(Gadget.gvk), "subclass of ctrlrt.Resource"),
    ],
)
def test_a_wiring_mistake_is_named(mistake, message):
    with pytest.raises(ctrlrt.WiringError, match=message):
        mistake(ctrlrt.Manager())
