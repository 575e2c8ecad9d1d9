import asyncio
from contextlib import AsyncExitStack

import pytest

from ctrlrt import Client, Config
from ctrlrt._manager.providers import ClusterProvider
from ctrlrt.testing import ControlPlane, FaultProxy


class DrivenProvider(ClusterProvider):
    """Names the members that a test tells it to. Fill `given` before the start, and use the methods afterwards."""

    def __init__(self):
        self.given = {}
        self._asked, self._taken = asyncio.Event(), None

    async def members(self, manager):
        while True:
            self._asked.clear()
            taken = self._taken
            yield dict(self.given)
            if taken is not None:
                taken.set()
            await self._asked.wait()

    async def put(self, name, config):
        """Add or change a member, given a `Config` or a `MemberConfig`. Returns once the manager has acted on it."""
        self.given[name] = config
        await self._publish()

    async def remove(self, name):
        del self.given[name]
        await self._publish()

    async def _publish(self):
        self._taken = taken = asyncio.Event()
        self._asked.set()
        await taken.wait()


@pytest.fixture
def provider():
    return DrivenProvider()


@pytest.fixture
async def member_proxy(control_plane):
    """Makes another proxy to a control plane. `Config.load(proxy.kubeconfig)` is then a member."""
    async with AsyncExitStack() as stack:

        async def member_proxy(plane=control_plane):
            return await stack.enter_async_context(FaultProxy(plane))

        yield member_proxy


@pytest.fixture(scope="session")
def second_plane():
    """A real cluster beside `control_plane`, without CRDs or a garbage collector."""
    with ControlPlane() as plane:
        yield plane


@pytest.fixture
def second_config(second_plane, namespace):
    """An administrator's access to `second_plane`, which then has a namespace of the same name as `namespace`."""
    second_plane.request("POST", "/api/v1/namespaces", {"metadata": {"name": namespace}})
    return Config.load(second_plane.kubeconfig)


@pytest.fixture
async def second_client(second_config):
    async with Client(second_config, field_manager="test") as client:
        yield client
