"""Member clusters from Secrets that hold kubeconfigs."""

import asyncio
import base64
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import anyio.lowlevel
import msgspec

from ctrlrt._cache.cluster import cluster_internals
from ctrlrt._cache.entry import Entry
from ctrlrt._cache.informer import Informer
from ctrlrt._cache.roster import Roster
from ctrlrt._cache.scope import Scope, namespace_set
from ctrlrt._clusters.member import MemberConfig
from ctrlrt._config.config import Config
from ctrlrt._config.untrusted import Allowed
from ctrlrt._controller.wiring import Permission
from ctrlrt._manager.manager import Manager, manager_internals
from ctrlrt._manager.providers import ClusterProvider
from ctrlrt._objects.gvk import GroupVersionKind
from ctrlrt._objects.kind_view import KindView
from ctrlrt._objects.selectors import Labels, Selector
from ctrlrt.api.core.v1 import Secret
from ctrlrt.api.meta.v1 import ObjectMeta
from ctrlrt.errors import ConfigError, WiringError

_SECRET = GroupVersionKind("", "v1", "Secret")
# Cluster API writes `value`, and multicluster-runtime reads `kubeconfig`.
_KEYS = ("kubeconfig", "value")


class _Known(NamedTuple):
    entry: Entry
    data: Mapping[str, str]
    member: MemberConfig


class KubeconfigSecrets(ClusterProvider):
    """A member `NAMESPACE/NAME` for each Secret that `labels` selects, from its key `kubeconfig` or `value`.

    It looks in the manager's namespaces, unless it is given `namespaces`. Kubeconfigs are read by
    `Config.from_untrusted`, with `allow_commands` and `allow_fields`. One that is refused is a member with a `problem`.
    Raises `WiringError` for an empty selector or an empty list of namespaces.
    """

    def __init__(
        self,
        *,
        labels: Labels,
        namespaces: Iterable[str] | None = None,
        allow_commands: Iterable[str] = (),
        allow_fields: Iterable[str] = (),
    ) -> None:
        self._labels, self._allowed = Selector(labels), Allowed(allow_commands, allow_fields)
        if self._labels.empty:
            raise WiringError(
                'an empty selector would make every Secret a cluster: give a label, as in labels="example.com/member"'
            )
        self._namespaces = None if namespaces is None else namespace_set(namespaces)
        if self._namespaces == frozenset():
            raise WiringError("namespaces is empty: name at least one, or leave it out to follow the manager's")

    def setup(self, manager: Manager) -> None:
        """Declares the right to list and watch Secrets in its namespaces."""
        manager_internals(manager).runtime.permissions.append(
            Permission("secrets", ("list", "watch"), "", manager.cluster, namespaces=self._where(manager))
        )

    async def members(self, manager: Manager) -> AsyncIterator[Mapping[str, MemberConfig]]:
        """Yields nothing until the Secrets have been listed. While their watch fails, the members stay as they are."""
        informers, changed = cluster_internals(manager.cluster).informers, asyncio.Event()
        # No reader has this view, so its selector and transform hide nothing from anybody.
        view = KindView(_SECRET, type("KubeconfigSecret", (), {}))
        informers.scopes[view] = Scope(self._where(manager), self._labels, transform=_kubeconfigs_only, resync=0)
        informer = informers.get(view)
        informer.subscribers.append(subscriber := lambda old, new, listed: changed.set())
        try:
            with _on_leaving(informer.scope, changed):
                while not _listed(informer):
                    await informer.changed()
                known: dict[str, _Known] = {}
                while True:
                    changed.clear()
                    known = await self._read(informer, known)
                    yield {name: each.member for name, each in known.items()}
                    await changed.wait()
        finally:
            informers.unsubscribe(informer, subscriber)
            del informers.scopes[view]

    def _where(self, manager: Manager) -> frozenset[str] | Roster[str]:
        return self._namespaces or cluster_internals(manager.cluster).informers.default.namespaces

    async def _read(self, informer: Informer, before: Mapping[str, _Known]) -> dict[str, _Known]:
        known = {}
        for entry in [entry for partition in informer.held for entry in partition.store.all_watched()]:
            name = f"{entry.namespace}/{entry.name}"
            if (old := before.get(name)) is not None and old.entry is entry:
                known[name] = old
            else:
                known[name] = self._member(entry, old)
                await anyio.lowlevel.checkpoint()
        return known

    def _member(self, entry: Entry, old: _Known | None) -> _Known:
        secret = msgspec.json.decode(entry.raw)
        data, labels = secret["data"], secret["metadata"]["labels"]
        config = old.member.config if old is not None and old.data == data else self._config(data)
        metadata = ObjectMeta(
            namespace=entry.namespace, name=entry.name, uid=entry.uid, resource_version=entry.version, labels=labels
        )
        return _Known(entry, data, MemberConfig(config, labels, Secret(metadata=metadata)))

    def _config(self, data: Mapping[str, str]) -> Config | ConfigError:
        if not data:
            return ConfigError("the Secret has no key kubeconfig or value, or it is empty; put the kubeconfig there")
        first, *others = (self._load(encoded) for encoded in set(data.values()))
        if others and others[0] != first:
            return ConfigError("the Secret's keys kubeconfig and value differ; remove the one that is out of date")
        return first

    def _load(self, encoded: str) -> Config | ConfigError:
        try:
            return Config.from_untrusted(
                base64.b64decode(encoded), allow_commands=self._allowed.commands, allow_fields=self._allowed.fields
            )
        except ConfigError as error:
            # A new error, as the frames in a traceback hold the kubeconfig.
            return ConfigError(str(error))


def _kubeconfigs_only(secret: dict[str, Any]) -> dict[str, Any]:
    """Annotations go too: the one that `kubectl apply` writes holds all the data."""
    data = secret.get("data") or {}
    return {
        "metadata": {"labels": secret["metadata"].get("labels") or {}},
        "data": {key: data[key] for key in _KEYS if data.get(key)},
    }


def _listed(informer: Informer) -> bool:
    """Whether each namespace has been listed or is forbidden. With all of them forbidden, nothing is known."""
    listed = sum(reflector.synced for reflector in informer.reflectors.values())
    return informer.synced or 0 < listed == len(informer.reflectors) - len(informer.forbidden_namespaces)


@contextmanager
def _on_leaving(scope: Scope, changed: asyncio.Event) -> Iterator[None]:
    """An informer announces nothing when a namespace leaves."""
    roster = scope.namespaces if isinstance(scope.namespaces, Roster) else Roster[str]()
    with roster.followed(lambda namespace: None, lambda namespace: changed.set()):
        yield
