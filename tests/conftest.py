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
