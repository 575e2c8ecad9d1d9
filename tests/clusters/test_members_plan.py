"""A plan stores nothing in a member."""

import asyncio
import contextvars

import pytest

from ctrlrt import ClusterUnavailable, Config, MemberConfig
from ctrlrt._clusters.member import member_internals
from ctrlrt._plan.engine import plan, planning_manager
from ctrlrt.api.core.v1 import ConfigMap, Event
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
