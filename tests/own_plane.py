"""A control plane for one file alone, where a cluster-wide operator meets nothing that other tests have left."""

import pytest

from ctrlrt.testing import ControlPlane


@pytest.fixture(scope="module")
def control_plane():
    with ControlPlane(garbage_collector=True) as plane:
        yield plane
