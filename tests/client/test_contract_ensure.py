"""`ensure`, with the real API server and with the fake client."""

import pytest

import ctrlrt
from ctrlrt.api.core.v1 import Secret
from ctrlrt.testing._crashes import restarted
from tests.client.contract import *  # noqa: F403 (the fixtures)
from tests.client.contract import Gadget, Region, deployment, meddle, read


@pytest.fixture
def writes_to_ensure(wire):
    async def count(client, obj, **options):
        before = len(wire.writes())
        await client.ensure(obj, **options)
        return len(wire.writes()) - before

    return count


async def test_it_sets_the_owner_and_its_namespace(client, new, namespace):
    owner = await client.create(new(Gadget))
    child = await client.ensure(new(metadata={"namespace": ""}), owner=owner)
    assert child.metadata.namespace == namespace
    assert ctrlrt.is_controlled_by(child, owner) and ctrlrt.controller_of(child).block_owner_deletion


async def test_it_refuses_an_owner_that_the_garbage_collector_would_not_find(client, wire, new, namespace):
    owner = await client.create(new(Gadget))
    for child in (new(metadata={"namespace": "default"}), Region(metadata={"name": namespace})):
        with pytest.raises(ValueError, match="own namespace"):
            await client.ensure(child, owner=owner)
    with pytest.raises(ValueError, match="no UID"):
        await client.ensure(new(), owner=new(Gadget))
    assert len(wire.writes()) == 1


async def test_it_refuses_a_body_that_was_read(client, new):
    with pytest.raises(ValueError, match="read from the server"):
        await client.ensure(await client.create(new()))


@pytest.mark.parametrize("field_manager", ["ctrlrt", "another"])
async def test_it_never_takes_an_object_from_its_controller(client, new, field_manager):
    first, second = await client.create(new(Gadget, "first")), await client.create(new(Gadget, "second"))
    child = await client.ensure(new(data={"of": "first"}), owner=first)
    rival = new(data={"of": "second"})
    with pytest.raises(ctrlrt.AlreadyOwned, match="Gadget first"):
        await client.ensure(rival, owner=second, field_manager=field_manager)
    ctrlrt.set_controller_reference(rival, second)
    with pytest.raises(ctrlrt.AlreadyOwned, match="Gadget first"):
        await client.ensure(rival, field_manager=field_manager)
    assert await read(client, child) == child


async def test_it_adopts_an_object_without_a_controller(client, new):
    owner, friend, orphan = await client.create(new(Gadget)), await client.create(new(Gadget, "friend")), new()
    ctrlrt.set_owner_reference(orphan, friend)
    await client.create(orphan)
    adopted = await client.ensure(new(), owner=owner)
    assert sorted(reference.name for reference in adopted.metadata.owner_references) == ["a", "friend"]


async def test_it_repairs_drift_drops_what_is_no_longer_wanted_and_keeps_the_rest(client, new, writes_to_ensure):
    wanted = new(data={"a": "1", "b": "2"})
    await client.ensure(wanted)
    await meddle(client, wanted, {"data": {"theirs": "3"}, "metadata": {"labels": {"l": "1"}}})
    assert await writes_to_ensure(client, wanted) == 0
    for drift in ({"a": "changed"}, {"a": None}):
        await meddle(client, wanted, {"data": drift})
        assert (await client.ensure(wanted)).data == {"a": "1", "b": "2", "theirs": "3"}
    assert (await restarted(client).ensure(new(data={"a": "1"}))).data == {"a": "1", "theirs": "3"}
    assert (await client.ensure(wanted)).data == {"a": "1", "b": "2", "theirs": "3"}
    await client.delete(wanted)
    assert (await client.ensure(wanted)).data == {"a": "1", "b": "2"}


async def test_it_repairs_a_container_and_keeps_an_injected_one(client, new, writes_to_ensure):
    wanted = deployment(new)
    live = await client.ensure(wanted)
    containers = live.spec.template.spec.containers
    containers[0].image = "web:2"
    containers.append(type(containers[0])(name="sidecar", image="side:1"))
    await client.update(live, field_manager="somebody")
    repaired = await client.ensure(wanted)
    assert [container.image for container in repaired.spec.template.spec.containers] == ["web:1", "side:1"]
    assert await writes_to_ensure(client, wanted) == 0


async def test_it_is_quiet_once_settled_and_after_a_restart(client, new, writes_to_ensure):
    owner = await client.create(new(Gadget, "owner"))
    kinds = [new(), new(Gadget, spec={"color": "red"}), deployment(new), new(Secret, string_data={"k": "v"})]
    for wanted in kinds:
        counts = [await writes_to_ensure(each, wanted, owner=owner) for each in (client, client, restarted(client))]
        assert counts == [1, 0, 0], wanted.kind
    await client.patch_status(kinds[2], {"status": {"replicas": 1}})
    assert await writes_to_ensure(client, kinds[2], owner=owner) == 0


async def test_what_the_server_drops_costs_no_write_after_a_restart(client, new, writes_to_ensure):
    wanted = deployment(new, args=[])
    wanted.metadata.labels = {}
    again = restarted(client)
    assert [await writes_to_ensure(each, wanted) for each in (client, client, again, again)] == [1, 0, 0, 0]


async def test_two_field_managers_do_not_wake_each_other(client, new, writes_to_ensure):
    halves = {"one": new(data={"a": "1"}), "two/with odd name": new(data={"b": "2"})}
    counts = [
        await writes_to_ensure(each, wanted, field_manager=manager)
        for each in (client, client, restarted(client))
        for manager, wanted in halves.items()
    ]
    assert counts == [1, 1, 0, 0, 0, 0]
    assert (await read(client, new())).data == {"a": "1", "b": "2"}


async def test_nothing_outside_a_secrets_data_depends_on_it(client, new):
    first = await client.ensure(new(Secret, string_data={"password": "one", "old": "x"}))
    second = await restarted(client).ensure(new(Secret, string_data={"password": "one"}))
    third = await client.ensure(new(Secret, data={"password": b"two"}))
    assert (second.data, third.data) == ({"password": b"one"}, {"password": b"two"})
    assert first.metadata.annotations == second.metadata.annotations == third.metadata.annotations


async def test_a_dry_run_is_not_remembered(client, new):
    await client.ensure(new(data={"k": "1"}))
    await client.ensure(new(data={"k": "2"}), dry_run=True)
    await client.ensure(new(data={"k": "2"}))
    assert (await read(client, new())).data == {"k": "2"}
