import pytest

import ctrlrt
from tests.children.family import Family, Scene


@pytest.fixture(scope="session")
def families(control_plane):
    control_plane.install_crds([ctrlrt.crd_for(Family)])


@pytest.fixture
def new_scene(control_plane, client, families):
    def new_namespace():
        created = control_plane.request("POST", "/api/v1/namespaces", {"metadata": {"generateName": "family-"}})
        return created["metadata"]["name"]

    return lambda: Scene(client, new_namespace(), new_namespace())


@pytest.fixture
def scene(new_scene):
    return new_scene()


@pytest.fixture
def faulty(proxy):
    """The configuration of an operator behind `proxy`."""
    return ctrlrt.Config.load(proxy.kubeconfig)


@pytest.fixture
async def operator(scene, start, faulty):
    """The scene's operator, running behind `proxy`."""
    return await start(scene.setup, config=faulty, namespaces=scene.namespaces)
