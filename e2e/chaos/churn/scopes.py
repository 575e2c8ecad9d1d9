"""Member clusters and namespaces, and the ways in which each goes away for the length of a block."""

import base64
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import partial
from random import Random

from anyio.to_thread import run_sync

from ctrlrt.errors import NotFound
from ctrlrt.testing import FaultProxy
from e2e.chaos.churn.controllers import MEMBER_LABEL
from e2e.chaos.faults import NETWORK, SLOW
from e2e.cluster import Cluster

#: The hub's namespace for Secrets and Leases. It is always selected.
HOME = "home"
SELECTED, FLEET_LABEL = "chaos.ctrlrt.dev/selected", "fleet.example.com/member"
_SECRETS = f"/api/v1/namespaces/{HOME}/secrets"
_ACCOUNTS = "/api/v1/namespaces/default/serviceaccounts"

Faults = dict[str, Callable[[Random], AbstractAsyncContextManager[object]]]


def network_faults(proxy: FaultProxy) -> Faults:
    return {name: partial(fault, proxy) for name, fault in NETWORK.items() if name not in SLOW}


class Namespace:
    def __init__(self, name: str, hub: Cluster) -> None:
        self.name, self._hub = name, hub
        self.faults: Faults = {"namespace removed": self._removed}
        hub.create_namespace(name)

    def join(self) -> None:
        self._label("")

    def leave(self) -> None:
        self._label(None)

    def _label(self, value: str | None) -> None:
        self._hub.request("PATCH", f"/api/v1/namespaces/{self.name}", {"metadata": {"labels": {SELECTED: value}}})

    @asynccontextmanager
    async def _removed(self, random: Random) -> AsyncIterator[None]:
        await run_sync(self.leave)
        yield
        await run_sync(self.join)


class Member:
    """A control plane of its own, which the replicas reach through `proxy` with a ServiceAccount's token."""

    def __init__(self, name: str, cluster: Cluster, proxy: FaultProxy, hub: Cluster) -> None:
        self.name, self.cluster, self.proxy, self._hub = name, cluster, proxy, hub
        self.faults: Faults = {
            "cluster removed": self._removed,
            "new credentials": self._rotated,
            "broken kubeconfig": self._broken,
            "silent cluster": self._silent,
            "cluster down": lambda _: proxy.refusing_connections(),
        }
        binding = {
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": "ClusterRoleBinding",
            "metadata": {"name": "chaos"},
            "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [{"kind": "Group", "name": "system:serviceaccounts:default"}],
        }
        cluster.create(binding)
        self._issue_credentials()

    def join(self) -> None:
        self._store(self._kubeconfig)

    def leave(self) -> None:
        self._hub.request("DELETE", f"{_SECRETS}/{self.name}")

    def _store(self, kubeconfig: bytes) -> None:
        secret = {
            "metadata": {"name": self.name, "labels": {MEMBER_LABEL: self.name, FLEET_LABEL: "true"}},
            "data": {"kubeconfig": base64.b64encode(kubeconfig).decode()},
        }
        with suppress(NotFound):
            self._hub.request("PATCH", f"{_SECRETS}/{self.name}", secret)
            return
        self._hub.request("POST", _SECRETS, secret)

    def _issue_credentials(self) -> None:
        account = self.cluster.request("POST", _ACCOUNTS, {"metadata": {"generateName": "chaos-"}})
        self._account = f"{_ACCOUNTS}/{account['metadata']['name']}"
        reply = self.cluster.request("POST", f"{self._account}/token", {"spec": {"expirationSeconds": 86400}})
        self._kubeconfig = self.proxy.kubeconfig_for(token=reply["status"]["token"]).read_bytes()

    @asynccontextmanager
    async def _removed(self, random: Random) -> AsyncIterator[None]:
        await run_sync(self.leave)
        yield
        await run_sync(self.join)

    @asynccontextmanager
    async def _rotated(self, random: Random) -> AsyncIterator[None]:
        """The old token is revoked first."""
        await run_sync(self.cluster.request, "DELETE", self._account)
        await run_sync(self._issue_credentials)
        yield
        await run_sync(self.join)

    @asynccontextmanager
    async def _broken(self, random: Random) -> AsyncIterator[None]:
        await run_sync(self._store, self._kubeconfig[: random.randrange(len(self._kubeconfig))])
        yield
        await run_sync(self.join)

    @asynccontextmanager
    async def _silent(self, random: Random) -> AsyncIterator[None]:
        with self.proxy.when().silence():
            yield
        self.proxy.reset_connections()
