"""What users may tell the cache."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, Literal, overload

from ctrlrt._cache.informers import Informers
from ctrlrt._cache.scope import DEFAULT_RESYNC, Scope, Transform, namespace_set
from ctrlrt._objects.gvk import GroupVersionKind
from ctrlrt._objects.kind_view import Kind, KindView, view_of
from ctrlrt._objects.resource import PartialObjectMetadata, R, Unstructured
from ctrlrt._objects.selectors import Fields, FieldSelector, Labels, Selector
from ctrlrt.errors import WiringError


class ViewUsers:
    """Records which plug-ins configure each view of a kind and which use it. `plugin` names the one being set up."""

    def __init__(self, informers: Informers, plugin: Callable[[], str]) -> None:
        self._informers, self._plugin = informers, plugin
        self._configured_by: defaultdict[KindView, set[str]] = defaultdict(set)
        self._used_by: defaultdict[KindView, set[str]] = defaultdict(set)

    def note_configured(self, view: KindView) -> None:
        self._configured_by[view].add(self._plugin())

    def note_use(self, view: KindView) -> None:
        self._used_by[view].add(self._plugin())

    def check(self) -> None:
        """Raise `WiringError` if settings would hide objects from another plug-in, or from a controller."""
        for view, scope in self._informers.scopes.items():
            narrowing, others = self._configured_by[view], self._used_by[view] - self._configured_by[view]
            if others and scope.hides_part_of(self._informers.default):
                raise WiringError(
                    f"{min(narrowing)} narrows the cache of {view.gvk}, which {min(others)} uses whole; {_OWN_MODEL}"
                )
        self._informers.divisions.settle(self._informers.scopes)


class Cache:
    """Settings and indexes belong to the very model or `GroupVersionKind` that they were given for.

    So a model of your own, even a bare subclass, gives you a view of a kind that no other plug-in can narrow.
    """

    def __init__(self, informers: Informers, users: ViewUsers) -> None:
        self._informers, self._users = informers, users

    def configure(
        self,
        kind: Kind,
        *,
        namespaces: Iterable[str] | None = None,
        all_namespaces: bool = False,
        labels: Labels = "",
        fields: Fields = "",
        transform: Transform | None = None,
        managed_fields: bool = False,
        resync: float = DEFAULT_RESYNC,
        optional: bool = False,
        metadata_only: bool = False,
        sharded: bool = False,
    ) -> None:
        """Say which objects of a kind to hold, and how much of each. Any other object then counts as missing.

        `transform` edits or replaces an object's JSON before it is stored. Every `resync` seconds (0: never) all
        objects are announced again, from memory. An `optional` kind counts as empty while it is not installed.
        With `--shards`, a replica holds of a `sharded` kind only the objects whose key, or whose parent's, is in its
        shards. The others do not count as missing: a get of one, and every list, asks the server.
        Raises `WiringError` for invalid settings, for a second and different call, or if the kind is cached already.
        """
        view, informers = view_of(kind, metadata_only), self._informers
        chosen = frozenset[str]() if all_namespaces else informers.default.namespaces
        if namespaces is not None:
            chosen = namespace_set(namespaces)
            if all_namespaces or not chosen:
                raise WiringError("give either namespaces, with at least one name, or all_namespaces=True")
        _check_plain(transform, "a transform")
        if not resync >= 0:
            raise WiringError(f"resync must be a number of seconds, or 0 for never, not {resync}")
        scope = Scope(chosen, Selector(labels), FieldSelector(fields), transform, managed_fields, resync, sharded)
        if scope != informers.scope_of(view):
            if view in informers.scopes:
                raise WiringError(f"the cache has been given two different settings for {view.gvk}; {_OWN_MODEL}")
            if informers.existing(view):
                raise WiringError(f"{view.gvk} is cached already: configure it in setup, before its first use")
            if sharded and informers.divisions.closed:
                raise WiringError(f"sharded=True for {view.gvk} must be given in setup, before the manager starts")
        informers.scopes[view] = scope
        self._users.note_configured(view)
        if optional:
            informers.optional.add(view)

    @overload
    def add_index(self, kind: type[R], name: str, function: Callable[[R], Iterable[str]]) -> None: ...
    @overload
    def add_index(
        self, kind: GroupVersionKind, name: str, function: Callable[[Unstructured], Iterable[str]]
    ) -> None: ...
    @overload
    def add_index(
        self,
        kind: Kind,
        name: str,
        function: Callable[[PartialObjectMetadata], Iterable[str]],
        *,
        metadata_only: Literal[True],
    ) -> None: ...
    def add_index(
        self, kind: Kind, name: str, function: Callable[[Any], Iterable[str]], *, metadata_only: bool = False
    ) -> None:
        """Let `client.list(kind, index=(name, value))` find the objects for which `function` gives that value.

        Raises `WiringError` if the function is async, or the kind has another index of that name.
        """
        view = view_of(kind, metadata_only)
        _check_plain(function, "an index function")
        if self._informers.indexes[view].setdefault(name, function) != function:
            raise WiringError(f"{view.gvk} already has an index named {name!r}: choose another name")
        self._users.note_use(view)

    def remove(self, kind: Kind, *, metadata_only: bool = False) -> None:
        """Stop caching a kind and free its memory, until it is next read.

        Raises `WiringError` while a controller watches the kind.
        """
        view = view_of(kind, metadata_only)
        if informer := self._informers.existing(view):
            if informer.subscribers:
                raise WiringError(f"a controller is watching {view.gvk}: stop that watch first")
            self._informers.remove(informer)


def _check_plain(function: object, role: str) -> None:
    if inspect.iscoroutinefunction(function):
        raise WiringError(f"{role} must be a plain function of one object, not async")


_OWN_MODEL = "to have a view of your own, use a model of your own, such as a subclass"
