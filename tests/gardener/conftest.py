import pytest

import ctrlrt
from ctrlrt.testing import FaultProxy
from ctrlrt_gardener.api import ManagedResource
from tests.gardener.scene import Scene


@pytest.fixture(scope="session")
def gardener_crds(control_plane):
    control_plane.install_crds([ctrlrt.crd_for(ManagedResource)])


@pytest.fixture
async def scene(control_plane, gardener_crds, namespace):
    async with (
        ctrlrt.Client(ctrlrt.Config.load(control_plane.kubeconfig)) as client,
        FaultProxy(control_plane) as proxy,
    ):
        yield Scene(client, proxy, namespace)
