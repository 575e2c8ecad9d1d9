"""pytest fixtures. pytest loads this in every project that has ctrlrt installed, so it imports nothing until asked."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from ctrlrt.testing.controlplane import ControlPlane


@pytest.fixture(scope="session")
def control_plane() -> Iterator[ControlPlane]:
    """One control plane for the whole run. Its garbage collector finds new CRDs only every 30 s."""
    from ctrlrt.testing.controlplane import ControlPlane

    with ControlPlane(garbage_collector=True) as plane:
        yield plane


@pytest.fixture
def namespace(control_plane: ControlPlane) -> str:
    """The name of a new namespace. It stays until the run ends, since deleting one takes seconds."""
    created = control_plane.request("POST", "/api/v1/namespaces", {"metadata": {"generateName": "test-"}})
    return str(created["metadata"]["name"])
