"""A plan stores nothing in a member."""

import asyncio
import contextvars

import pytest

from ctrlrt import ClusterUnavailable, Config, MemberConfig
from ctrlrt._clusters.member import member_internals
from ctrlrt._plan.engine import plan, planning_manager
from ctrlrt.api.core.v1 import ConfigMap, Event, Secret
from tests.kinds import config_map, names


async def test_a_plan_shows_writes_to_members_and_makes_none(
    config, client, provider, member_proxy, second_plane, second_client, namespace
):
    source = await client.create(config_map(namespace, "source"))
    old = await second_client.create(config_map(namespace, "old"))
    up, down = await member_proxy(second_plane), await member_proxy(second_plane)
    down.when().answer(503)
    provider.given = {
        "up": Config.load(up.kubeconfig),
        "down": MemberConfig(Config.load(down.kubeconfig), source=source),
    }
    manager = planning_manager(config, namespaces=[namespace])
    members, seen = manager.clusters(provider, namespaces=[namespace]), []

    async def reconcile(request):
        member = members["up"]
        await member.client.create(config_map(namespace, "new"))
        # A task without the plan's context must be diverted too.
        await asyncio.create_task(member.client.delete(old), context=contextvars.Context())
        events = member_internals(member).events
        events.recorder("test").warning(old, "Planned", "never stored")
        await events.flush()
        seen.extend(names(await member.client.list(ConfigMap)))
        with pytest.raises(ClusterUnavailable):
            await members["down"].client.create(config_map(namespace, "new"))

    manager.controller(ConfigMap, plannable=True).complete(reconcile)
    result = await plan(manager)
    assert not result.failed and seen == ["new"]
    assert [(change.action, change.name) for change in result.changes] == [("create", "new"), ("delete", "old")]
    assert any("in the cluster down is not shown" in note for note in result.notes)
    assert names(await second_client.list(ConfigMap, namespace=namespace)) == ["old"]
    for each in client, second_client:
        assert await each.list(Event, namespace=namespace) == []


async def test_a_plan_reconciles_the_members_that_answer_and_names_the_others(
    config, client, provider, member_proxy, namespace
):
    await client.create(config_map(namespace))
    up, down, forbidding = [await member_proxy() for _ in range(3)]
    down.when().answer(503)
    forbidding.when(path="*/configmaps").answer(403)
    proxies = {"up": up, "down": down, "forbidding": forbidding}
    provider.given = {name: Config.load(proxy.kubeconfig) for name, proxy in proxies.items()}
    manager = planning_manager(config, namespaces=[namespace])
    members = manager.clusters(provider, namespaces=[namespace])

    async def reconcile(request):
        await members[request.cluster].client.create(Secret(metadata=config_map(namespace).metadata))

    manager.controller(ConfigMap, cluster=members, plannable=True).complete(reconcile)
    result = await plan(manager)
    assert not result.failed and [(change.action, change.kind) for change in result.changes] == [("create", "Secret")]
    assert sorted(note.partition(" is not shown")[0].split()[-1] for note in result.notes) == ["down", "forbidding"]
    assert await client.list(Secret, namespace=namespace) == []
