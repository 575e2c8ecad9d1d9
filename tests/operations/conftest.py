import pytest

from ctrlrt import Config, Manager
from tests.operations.calling import ANY_PORT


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
