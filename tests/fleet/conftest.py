import tempfile

import pytest

import ctrlrt
from ctrlrt.testing import program_path
from ctrlrt_fleet.bundle.render.programs import Program, Programs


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
