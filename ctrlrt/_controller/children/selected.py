"""A parent's children in other namespaces, where `--namespace-selector` can take those out of view."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from ctrlrt._cache.roster import Roster
from ctrlrt._client.client import parts_of_client
from ctrlrt._client.listing import Collection
from ctrlrt._client.live import whole
from ctrlrt._controller.children.kinds import OwnedKind, marked_among
from ctrlrt._controller.children.membership import ChildSet
from ctrlrt._controller.children.named import Named
from ctrlrt._controller.children.places import Place, Places, in_namespace
from ctrlrt._objects.gvk import GroupVersionKind
from ctrlrt._objects.kind_view import view_of
from ctrlrt.errors import Error

_NAMESPACE = view_of(GroupVersionKind("", "v1", "Namespace"), True)


def selection_of(kinds: Iterable[OwnedKind]) -> Roster[str] | None:
    return next((kind.selection for kind in kinds if kind.selection is not None), None)


class SelectedNamespaces:
    """For one reconcile."""

    def __init__(self, selection: Roster[str], kinds: list[OwnedKind], children: ChildSet, places: Places) -> None:
        self._selection, self._set, self._places = selection, children, places
        self._kinds = [kind for kind in kinds if kind.selection is not None]
        self._missed = {name for name in places.named("namespace") if name not in selection}

    @contextmanager
    def watching(self) -> Iterator[None]:
        """A namespace that joins within the block was missed by whatever looked before."""
        missed = self._missed.copy()
        with self._selection.followed(self._missed.add, self._missed.add):
            # Those that are present were announced too.
            self._missed.intersection_update(missed)
            yield

    def is_out(self, namespace: str) -> bool:
        """Whether a namespace is out of view, or has been during the reconcile."""
        return namespace in self._missed or namespace not in self._selection

    def was_missed(self, namespace: str) -> bool:
        return namespace in self._missed

    async def awaited(self) -> list[str]:
        """The namespaces out of view that may hold children. One that has been deleted holds none."""
        return [name for name in self._places.named("namespace") if self.is_out(name) and await self._exists(name)]

    async def emptied(self, named: Named) -> list[Place]:
        """After pruning: the recorded namespaces that are confirmed to hold no child."""
        unnamed = {name for name in self._places.named("namespace") if in_namespace(name) not in named.places}
        seen, empty = {name for name in unnamed if not self.is_out(name)}, set[str]()
        # A namespace that cannot be read keeps the entries for now, which is no reason to fail the pass.
        with suppress(Error):
            # Asking only when the record grows is enough to keep deleted namespaces from piling up in it.
            empty = {name for name in unnamed - seen if self._places.extended and not await self._exists(name)}
            for fresh in (False, True):
                marked = await marked_among(self._kinds, self._set.uid, fresh=fresh) if seen else []
                seen -= {each.metadata.namespace for each in marked if each.mark.cleanup == "finalizer"}
            empty |= {name for name in seen if not self.is_out(name)}
        return [*map(in_namespace, empty)]

    async def _exists(self, namespace: str) -> bool:
        """By a list, since the selector needs no right to get a Namespace."""
        live = parts_of_client(self._set.client).sender.live
        collection = Collection(
            live.rest, await live.resource(_NAMESPACE.gvk), "", "", f"metadata.name={namespace}", True
        )
        return bool((await collection.fetch(whole(_NAMESPACE)))[0])
