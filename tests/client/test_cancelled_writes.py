"""A task that has been cancelled begins no write, even if an idle connection would take it without a wait."""

import anyio
import pytest
from kubernetes_asyncio.client import CoreV1Api

from ctrlrt import Client, Config
from ctrlrt.api.core.v1 import ConfigMap
from tests.kinds import config_map


@pytest.mark.parametrize("bridged", [False, True])
async def test_only_a_shielded_write_is_sent(proxy, namespace, bridged):
    async with Client(Config.load(proxy.kubeconfig)) as client, client.api_client() as api:

        async def create(name):
            if bridged:
                await CoreV1Api(api).create_namespaced_config_map(namespace, {"metadata": {"name": name}})
            else:
                await client.create(config_map(namespace, name))

        await create("before")
        with anyio.CancelScope() as scope:
            scope.cancel()
            try:
                await create("cancelled")
            finally:
                with anyio.CancelScope(shield=True):
                    await create("shielded")
        found = await client.list(ConfigMap, namespace=namespace)
    assert {each.metadata.name for each in found} - {"kube-root-ca.crt"} == {"before", "shielded"}
