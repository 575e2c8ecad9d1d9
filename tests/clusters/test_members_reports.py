"""What the generated role lets a manager report, and what `why` and `inspect` say of members' keys."""

import json
from urllib.parse import quote

from ctrlrt import ClusterRequest, KubeconfigSecrets, LeaderElection, Manager
from ctrlrt._cli import inspect
from ctrlrt._manager.manager import manager_internals
from ctrlrt._server.serving import port_of
from ctrlrt.api.core.v1 import ConfigMap, Event, Secret
from ctrlrt.testing import eventually
from tests.calling import ANY_PORT, get
from tests.kinds import config_map


async def page(manager, path):
    return json.loads((await get(port_of(manager._debug_server, ""), path))[1])


async def test_the_generated_role_allows_the_event_on_a_members_secret(start, client, namespace):
    await client.create(Secret(metadata=config_map(namespace, "empty", {"member": "yes"}).metadata))
    await start(lambda manager: manager.clusters(KubeconfigSecrets(labels="member")), under_role=True)
    (event,) = await eventually(lambda: client.list(Event, namespace=namespace))
    subject = event.involved_object
    assert (event.reason, subject.kind, subject.name) == ("ClusterUnavailable", "Secret", "empty")


async def test_why_and_inspect_know_a_members_keys(config, provider, client, namespace):
    await client.create(config_map(namespace))
    provider.given = {"eu/Edge": config}
    election = LeaderElection(id="why", namespace=namespace, shards=16)
    manager = Manager(config, leader_election=election, debug_bind_address=ANY_PORT)
    members, internals = manager.clusters(provider, namespaces=[namespace]), manager_internals(manager)
    key = ClusterRequest(cluster="eu/Edge", namespace=namespace, name="c")

    async def task(obj):
        raise RuntimeError("the task broke")

    async def shown():
        tables = "\n".join(inspect._tables(await page(manager, "/inspect")))
        return "the task broke" in tables.partition("FAILING TASK")[2]

    manager.controller(ConfigMap, cluster=members).complete_with_task(task)
    async with manager:
        await eventually(shown)
        why = f"/why?subject={quote(f'ConfigMap/{key}', safe='')}"
        assert (await page(manager, why))["records"]
        shard = internals.lifecycle.controllers[0].scheduler.shard(key)
        await internals.lifecycle._callbacks.drain(shard)
        assert (await page(manager, why))["now"] == [{"controller": "configmap", "state": "elsewhere", "shard": shard}]
