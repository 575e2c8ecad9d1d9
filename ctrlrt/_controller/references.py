"""The handler behind `Builder.references`: from an object to the parents that name it."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import anyio.lowlevel
import structlog
from pydantic import BaseModel

from ctrlrt._cache.cluster import Cluster, cluster_internals
from ctrlrt._cache.entry import Entry, Key
from ctrlrt._cache.informer import Informer
from ctrlrt._client.listing import BATCH
from ctrlrt._controller.event import Event
from ctrlrt._objects.kind_view import KindView
from ctrlrt._objects.request import Request
from ctrlrt.errors import DecodeError, WiringError

log = structlog.get_logger()


class Referrers:
    """Indexes the cached parents by the objects that they name, so an event decodes only parents that have changed.

    It looks at what the cache holds now, and never waits for the server. A parent that the cache has yet to hear of is
    woken by its own watch, so a namespace that is forbidden or slow to list holds up no other.
    """

    def __init__(self, controller: str, cluster: Cluster, parents: KindView, names: Callable[[Any], object]) -> None:
        if not callable(names) or inspect.iscoroutinefunction(names):
            raise WiringError(
                f".references needs a plain function of a {parents.gvk.kind}, not {names!r}: "
                "write one like `lambda parent: [parent.spec.secret_name]`"
            )
        self._controller, self._parents, self._names = controller, parents, names
        self._informers = cluster_internals(cluster).informers

    async def __call__(self, event: Event[Any]) -> list[Request]:
        informer, referent = self._informers.existing(self._parents), event.request
        if informer is None:
            return []
        # The event tells the referent's scope, which for a kind without a model only the server knows.
        namespaced = bool(referent.namespace)
        indexer = partial(self._terms, informer, event.gvk.kind, namespaced)
        parents: set[Key] = set()
        for partition in informer.held:
            while True:
                index = partition.store.index((self, namespaced), indexer)
                index.work_in(BATCH)
                if not index.pending:
                    break
                await anyio.lowlevel.checkpoint()
            parents.update(index.keys(_term(referent.namespace, referent.name)), index.keys(_term("", referent.name)))
        return [Request(namespace=namespace, name=name) for namespace, name in sorted(parents)]

    def _terms(self, informer: Informer, kind: str, namespaced: bool, entry: Entry) -> tuple[str, ...]:
        """If `names` fails part of the way, the names that it gave until then still count."""
        try:
            parent = informer.decode(self._parents.model, entry)
        except DecodeError:
            parent = informer.decode_partly(self._parents.model, entry)
        terms = set()
        try:
            for named in _requests(self._names(parent)):
                terms.add(_term((named.namespace or entry.namespace) if namespaced else "", named.name))
        except DecodeError:
            pass  # It read a broken field, which the informer has reported.
        except Exception:
            log.exception(
                "The function given to .references failed, so this object may miss changes of what it names",
                controller=self._controller,
                object=f"{self._parents.gvk.kind} {Request(namespace=entry.namespace, name=entry.name)}",
                references=kind,
            )
        return tuple(terms)


def _term(namespace: str, name: str) -> str:
    """Without a namespace, it stands for that name anywhere."""
    return f"{namespace}/{name}"


def _requests(names: object) -> Iterator[Request]:
    # Text and models are iterable, but are never meant as a list of names.
    several = names if isinstance(names, Iterable) and not isinstance(names, str | BaseModel) else [names]
    for named in several:
        if isinstance(named, Request):
            yield named
        elif isinstance(named, str):
            namespace, _, name = named.rpartition("/")
            yield Request(namespace=namespace, name=name)
        elif named is not None:
            raise TypeError(f"a reference must be a name, a ctrlrt.Request or None, not a {type(named).__name__}")
