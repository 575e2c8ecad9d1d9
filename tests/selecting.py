"""Namespaces for a manager to select by label."""

import secrets

from ctrlrt.testing import eventually

_PATH = "/api/v1/namespaces"


class Tenants:
    """Makes and labels namespaces. No other test's selector matches them."""

    def __init__(self, plane):
        self._plane, self._team = plane, secrets.token_hex(4)
        self.labels, self.selector = {"team": self._team}, f"team={self._team}"

    def create(self, *, selected=True):
        metadata = {"generateName": "tenant-", "labels": self.labels if selected else {}}
        return self._plane.request("POST", _PATH, {"metadata": metadata})["metadata"]["name"]

    def select(self, name):
        self._relabel(name, self.labels)

    def unselect(self, name):
        self._relabel(name, {})

    def _relabel(self, name, labels):
        namespace = self._plane.request("GET", f"{_PATH}/{name}")
        namespace["metadata"]["labels"].pop("team", None)
        namespace["metadata"]["labels"] |= labels
        self._plane.request("PUT", f"{_PATH}/{name}", namespace)


async def joined(manager, namespace):
    await eventually(lambda: manager.cluster.covers(namespace), timeout=60)


async def left(manager, namespace):
    await eventually(lambda: not manager.cluster.covers(namespace), timeout=60)
