"""Members join, change and leave."""

import asyncio
import dataclasses
import gc
import weakref

import pytest

from ctrlrt import Config, ConfigError, LeaderElection, Manager, MemberConfig, OutOfView, WiringError
from ctrlrt._clusters.clusters import clusters_internals
from ctrlrt._clusters.member import IDLE_SECONDS, member_internals
from ctrlrt._manager.manager import manager_internals
from ctrlrt._program.plugins import Plugin
from ctrlrt._program.program import Program
from ctrlrt.api.core.v1 import ConfigMap, Secret
from ctrlrt.testing import eventually
from tests.kinds import config_map, names


def samples(manager):
    return [sample for family in manager.metrics.collect() for sample in family.samples]


def informers(member):
    return list(member_internals(member).informers)


def connections(proxy):
    return len(proxy._http.connections)


async def test_two_real_clusters_are_read_and_written_apart(manager, provider, config, second_config, namespace):
    provider.given = {"b": MemberConfig(second_config, {"tier": "edge"}), "a": config}
    members = manager.clusters(provider, namespaces=[namespace])
    async with manager:
        assert [member.name for member in members] == ["a", "b"]
        assert members.select("tier=edge") == [members["b"]]
        await members["b"].client.create(config_map(namespace))
        assert await members["b"].client.find(ConfigMap, "c", namespace=namespace)
        assert await members["a"].client.find(ConfigMap, "c", namespace=namespace) is None
        assert await members["a"].api_reader.find(ConfigMap, "c", namespace=namespace) is None
        with pytest.raises(OutOfView, match="c is not a member"):
            members["c"]


async def test_new_credentials_swap_the_member_and_keep_its_name(manager, provider, config, namespace):
    provider.given = {"a": dataclasses.replace(config, token="expired"), "refused": MemberConfig(ConfigError("no"))}
    members, seen = manager.clusters(provider, namespaces=[namespace]), []
    async with manager:
        old, refused = members["a"], members["refused"]
        with clusters_internals(members).roster.followed(lambda _: None, lambda _: seen.append(members["a"])):
            await provider.put("a", dataclasses.replace(config, token="expired"))
            await provider.put("refused", MemberConfig(ConfigError("no")))
            assert (members["a"], members["refused"], seen) == (old, refused, [])
            await provider.put("a", config)
        assert seen == [members["a"]] != [old]
        assert await members["a"].client.list(ConfigMap) == []
        with pytest.raises(OutOfView):
            await old.client.list(ConfigMap)


async def test_changes_names_members_as_they_come_change_and_go(manager, provider, config):
    labels = {"tier": "edge"}
    provider.given = {"a": MemberConfig(config, labels)}
    members = manager.clusters(provider)
    async with manager:
        changes, first = members.changes(), members["a"]
        assert await anext(changes) == "a"
        await provider.put("b", config)
        assert await anext(changes) == "b"
        labels["tier"] = "core"
        await provider.put("a", MemberConfig(config, labels))
        assert await anext(changes) == "a"
        assert members.select("tier=core") == [first]
        await provider.remove("b")
        assert await anext(changes) == "b"
        await changes.aclose()
        assert not clusters_internals(members).on_change


async def test_leaving_ends_every_call_and_refuses_later_ones(manager, provider, proxy, client, namespace):
    await client.create(config_map(namespace))
    provider.given = {"a": Config.load(proxy.kubeconfig)}
    members = manager.clusters(provider, namespaces=[namespace])

    async def watch(member):
        async with member.client.watch(ConfigMap, namespace=namespace) as changes:
            async for _ in changes:
                pass

    async def bridge(member):
        member.client.api_client()

    calls = [
        lambda member: member.client.list(Secret),
        lambda member: member.api_reader.find(Secret, "s", namespace=namespace),
        lambda member: member.client.create(config_map(namespace, "new")),
        watch,
    ]
    async with manager:
        member = members["a"]
        assert await member.client.find(ConfigMap, "c", namespace=namespace)
        secrets, writes = proxy.when(path="*/secrets*").silence(), proxy.when("POST").silence()
        waiting = asyncio.gather(*(call(member) for call in calls), return_exceptions=True)
        await eventually(lambda: secrets.hits == 2 and writes.hits == 1)
        await provider.remove("a")
        assert [type(outcome) for outcome in await waiting] == [OutOfView] * len(calls)
        for call in *calls, bridge, lambda member: member.client.find(ConfigMap, "c", namespace=namespace):
            with pytest.raises(OutOfView, match="has left"):
                await call(member)


@pytest.mark.parametrize("away", [False, True])
async def test_nothing_remains_of_a_member_that_has_left(manager, provider, proxy, namespace, away):
    members = manager.clusters(provider, namespaces=[namespace])

    async def use(member):
        await member.client.create(config_map(namespace))
        assert await member.client.list(ConfigMap)
        if away:
            proxy.when().answer(503)
            proxy.reset_connections()
            await eventually(lambda: member.problem)
        internals = member_internals(member)
        return [
            weakref.ref(part)
            for part in (member, internals, internals.rest, internals.availability, *internals.informers)
        ]

    def series():
        host = proxy.server.removeprefix("https://")
        return {sample.name for sample in samples(manager) if {"a", host} & set(sample.labels.values())}

    async with manager:
        await manager_internals(manager).lifecycle.synced.wait()
        tasks = asyncio.all_tasks()
        await provider.put("a", Config.load(proxy.kubeconfig))
        parts = await use(members["a"])
        assert series() >= {"rest_client_requests_total", "ctrlrt_informer_objects", "ctrlrt_member_unavailable"}
        await provider.remove("a")
        await eventually(lambda: not connections(proxy) and asyncio.all_tasks() <= tasks and not series())
        await eventually(lambda: gc.collect() >= 0 and not any(part() for part in parts), timeout=10)


async def test_a_series_stays_while_another_connection_shares_its_host(manager, provider, config, namespace):
    provider.given = {"a": config}
    members = manager.clusters(provider, namespaces=[namespace])
    async with manager:
        await members["a"].client.create(config_map(namespace))
        await provider.remove("a")

        def codes():
            return {sample.labels["code"] for sample in samples(manager) if "code" in sample.labels}

        await eventually(lambda: codes() == {"200"})


async def test_settings_and_indexes_cover_present_and_future_members(manager, provider, config, client, namespace):
    await client.create(config_map(namespace, "red", {"ours": "yes"}, color="red"))
    await client.create(config_map(namespace, "other", color="red"))
    provider.given = {"present": config}
    members = manager.clusters(provider, namespaces=[namespace])
    async with manager:
        members.cache.configure(ConfigMap, labels="ours")
        assert names(await members["present"].client.list(ConfigMap)) == ["red"]
        members.cache.add_index(ConfigMap, "color", lambda obj: [obj.data["color"]])
        await provider.put("future", config)
        for member in members:
            assert names(await member.client.list(ConfigMap, index=("color", "red"))) == ["red"]
        await members["future"].client.list(Secret)
        with pytest.raises(WiringError, match="cached already in a member"):
            members.cache.configure(Secret, labels="ours")
        members.cache.remove(Secret)
        members.cache.configure(Secret, labels="ours")


async def test_a_member_is_watched_only_while_it_is_in_use(manager, provider, proxy, namespace):
    provider.given = {"a": Config.load(proxy.kubeconfig)}
    members = manager.clusters(provider, namespaces=[namespace])
    members.cache.add_index(ConfigMap, "name", lambda obj: [obj.metadata.name])
    async with manager:
        member = members["a"]
        assert not proxy.requests
        async with member_internals(member).in_use():
            async with member_internals(member).in_use():
                await member.client.list(ConfigMap)
            assert informers(member)
        assert not informers(member)
        await eventually(lambda: not connections(proxy))


async def test_a_member_that_is_only_read_stays_until_it_is_idle(config, provider, namespace, clock):
    provider.given = {"a": config}
    manager = Manager(config, clock=clock)
    members = manager.clusters(provider, namespaces=[namespace])
    async with manager:
        member = members["a"]
        await member.client.list(ConfigMap)
        first = informers(member)
        for _ in range(3):
            await clock.advance(IDLE_SECONDS * 0.9)
            member_internals(member).review()
            await member.client.list(ConfigMap)
            assert informers(member) == first
        await clock.advance(IDLE_SECONDS + 1)
        await eventually(lambda: not informers(member))
        assert await member.client.list(ConfigMap) == []


async def test_a_member_that_is_only_read_goes_with_a_shard(config, provider, namespace):
    provider.given = {"a": config}
    manager = Manager(config, leader_election=LeaderElection(id="members", namespace=namespace, shards=2))
    members, held = manager.clusters(provider, namespaces=[namespace]), manager_internals(manager).runtime.shards.held
    async with manager:
        await eventually(lambda: 1 in held)
        await members["a"].client.list(ConfigMap)
        held.leave(1)
        assert not informers(members["a"])


async def test_members_are_told_which_program_calls(control_plane, provider, proxy, namespace):
    provider.given, fleets = {"a": Config.load(proxy.kubeconfig)}, []

    def setup(manager):
        fleets.append(manager.clusters(provider, namespaces=[namespace]))

    flags = ["--kubeconfig", str(control_plane.kubeconfig), "--health-probe-bind-address=0", "--metrics-bind-address=0"]
    async with Program([Plugin.of(setup)], flags, {}).wire():
        await fleets[0]["a"].client.list(ConfigMap)
    assert {request.headers["User-Agent"].partition(" ")[2] for request in proxy.requests} == {"(test_members)"}


async def test_a_name_without_its_namespace_is_answered_with_the_full_one(config, provider):
    manager, provider.given = Manager(config), {"default/edge": config, "default/hedge": config}
    members = manager.clusters(provider)
    async with manager:
        with pytest.raises(OutOfView, match=r"did you mean default/edge\?"):
            members["edge"]
