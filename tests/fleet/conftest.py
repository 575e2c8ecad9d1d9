import tempfile

import pytest

import ctrlrt
from ctrlrt.testing import FaultProxy, program_path
from ctrlrt_fleet import api
from ctrlrt_fleet.bundle.render.programs import Program, Programs
from tests.fleet.world import World


@pytest.fixture
def programs(scratch):
    return Programs(*(Program(name, str(program_path(name)), 10, ctrlrt.Clock()) for name in ("helm", "kustomize")))


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """Where the programs' folders are made. No test may leave one behind."""
    folder = tmp_path / "scratch"
    folder.mkdir()
    tempfile.gettempdir()  # Settled now, so that only other processes follow the variable.
    monkeypatch.setenv("TMPDIR", str(folder))
    yield folder
    assert not list(folder.iterdir())


@pytest.fixture(scope="module")
def crds(control_plane):
    kinds = [kind for kind in vars(api).values() if isinstance(kind, type) and ctrlrt.Resource in kind.__bases__]
    control_plane.install_crds(map(ctrlrt.crd_for, kinds))


@pytest.fixture
async def proxy(control_plane):
    async with FaultProxy(control_plane) as proxy:
        yield proxy


@pytest.fixture
def world(crds, client, namespace, proxy, start):
    return World(client, namespace, proxy, start)
