import os

import pytest
from hypothesis import HealthCheck, settings

from ctrlrt import Config, Manager, crd_for
from ctrlrt._http.rest import Rest
from ctrlrt.testing import FaultProxy, ManualClock
from tests.calling import ANY_PORT
from tests.kinds import Gadget, GadgetV2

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
    control_plane.install_crds([crd_for(Gadget, GadgetV2)])


@pytest.fixture
async def proxy(control_plane):
    async with FaultProxy(control_plane) as proxy:
        yield proxy


@pytest.fixture
def proxied(proxy, namespace, gadgets):
    """Like `manager`, but behind `proxy`."""
    return Manager(Config.load(proxy.kubeconfig), namespaces=[namespace])


@pytest.fixture
def budget():
    """Seconds for exploring a bundled controller. To play every disturbance, set EXPLORE_BUDGET=600 and --timeout=0."""
    return float(os.environ.get("EXPLORE_BUDGET", 10))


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
def proxied_rest(connect, proxy):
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
    monkeypatch.setattr("ctrlrt._config.config.SERVICE_ACCOUNT", folder)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("KUBECONFIG")
    return folder


@pytest.fixture
def observed(proxy, namespace, gadgets):
    """Makes a manager behind `proxy` that serves probes and metrics."""

    def make(kubeconfig=None, **options):
        servers = {"health_probe_bind_address": ANY_PORT, "metrics_bind_address": ANY_PORT}
        return Manager(Config.load(kubeconfig or proxy.kubeconfig), namespaces=[namespace], **servers | options)

    return make


@pytest.fixture
def account(control_plane, namespace):
    return Account(control_plane, namespace)


class Account:
    """A ServiceAccount that starts with no rights."""

    def __init__(self, plane, namespace):
        self._plane, self._namespace = plane, namespace
        accounts = f"/api/v1/namespaces/{namespace}/serviceaccounts"
        plane.request("POST", accounts, {"metadata": {"name": "caller"}})
        self.token = plane.request("POST", f"{accounts}/caller/token", {"spec": {}})["status"]["token"]

    def grant(self, **rule):
        root, metadata = "/apis/rbac.authorization.k8s.io/v1", {"generateName": f"{self._namespace}-"}
        role = self._plane.request("POST", f"{root}/clusterroles", {"metadata": metadata, "rules": [rule]})
        binding = {
            "metadata": metadata,
            "roleRef": {"kind": "ClusterRole", "name": role["metadata"]["name"]},
            "subjects": [{"kind": "ServiceAccount", "name": "caller", "namespace": self._namespace}],
        }
        self._plane.request("POST", f"{root}/clusterrolebindings", binding)
