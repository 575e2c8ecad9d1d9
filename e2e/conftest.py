from pathlib import Path

import pytest

from e2e.cluster import open_cluster
from e2e.scenario import PATIENCE
from tests.conftest import no_ambient_cluster as no_ambient_cluster


def pytest_addoption(parser):
    add = parser.getgroup("e2e").addoption
    add("--kubeconfig", type=Path, help="run e2e/ in this throwaway cluster instead of a local one")
    add("--manager-kubeconfig", type=Path, help="other credentials for the manager, in the cluster of --kubeconfig")
    add("--manager-flag", action="append", default=[], help="pass this flag to the manager; may be repeated")
    add("--replicas", type=int, default=1, help="run so many managers at once")
    add("--patience", type=float, default=PATIENCE, help="seconds that a scenario's expectation may take")


@pytest.fixture(scope="session")
def cluster(pytestconfig):
    """Not the `control_plane` of tests/: managers act on the whole cluster, so on other tests' leftovers too."""
    kubeconfig = pytestconfig.getoption("--kubeconfig")
    if pytestconfig.getoption("--manager-kubeconfig") and not kubeconfig:
        raise pytest.UsageError("--manager-kubeconfig needs --kubeconfig, an administrator's for the same cluster")
    with open_cluster(kubeconfig) as cluster:
        yield cluster
