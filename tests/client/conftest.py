import pytest

from ctrlrt import Config
from ctrlrt.client.rest import Rest
from ctrlrt.testing import FaultProxy, ManualClock


@pytest.fixture
def clock():
    return ManualClock()


@pytest.fixture
async def connect(clock):
    """Makes a `Rest` on the manual clock, from a Config or its keywords."""
    made = []

    def connect(config=None, metrics=None, **keywords):
        made.append(Rest(config or Config(**keywords), clock=clock, metrics=metrics))
        return made[-1]

    yield connect
    for rest in made:
        await rest.aclose()


@pytest.fixture
async def proxy(control_plane):
    async with FaultProxy(control_plane) as proxy:
        yield proxy


@pytest.fixture
def proxied(connect, proxy):
    return connect(Config.load(proxy.kubeconfig))


@pytest.fixture
def token_for(control_plane, namespace):
    """Makes a ServiceAccount with no permissions, and gives its token."""

    def token_for(name):
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts"
        control_plane.request("POST", path, {"metadata": {"name": name}})
        return control_plane.request("POST", f"{path}/{name}/token", {"spec": {}})["status"]["token"]

    return token_for


@pytest.fixture
def service_account(tmp_path, monkeypatch):
    """An empty stand-in for the folder that a pod mounts, with an empty home and no KUBECONFIG."""
    folder = tmp_path / "serviceaccount"
    folder.mkdir()
    monkeypatch.setattr("ctrlrt.client.config.SERVICE_ACCOUNT", folder)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("KUBECONFIG")
    return folder
