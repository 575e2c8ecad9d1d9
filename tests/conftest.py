import os

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def no_ambient_cluster(tmp_path_factory):
    """Keep every test, and the processes it starts, away from the developer's own clusters."""
    with pytest.MonkeyPatch.context() as patch:
        # While it is set, ~/.kube/config is not read.
        patch.setenv("KUBECONFIG", str(tmp_path_factory.getbasetemp() / "no-such-kubeconfig"))
        for name in list(os.environ):
            if name.startswith(("KUBERNETES_SERVICE_", "CTRLRT_")):
                patch.delenv(name)
        # The proxies themselves stay, as the first install of the control plane may need them.
        for name in ("NO_PROXY", "no_proxy"):
            patch.setenv(name, ",".join(filter(None, [os.environ.get(name), "127.0.0.1", "localhost"])))
        yield


@pytest.fixture(scope="session")
def gadgets(control_plane):
    from ctrlrt import crd_for
    from tests.kinds import Gadget, GadgetV2

    control_plane.install_crds([crd_for(Gadget, GadgetV2)])


@pytest.fixture
async def proxy(control_plane):
    from ctrlrt.testing import FaultProxy

    async with FaultProxy(control_plane) as proxy:
        yield proxy


@pytest.fixture
def proxied(proxy, namespace, gadgets):
    """Like `manager`, but behind `proxy`."""
    from ctrlrt import Config, Manager

    return Manager(Config.load(proxy.kubeconfig), namespaces=[namespace])
