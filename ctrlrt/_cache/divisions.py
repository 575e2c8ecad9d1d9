"""Gathers how controllers watch each view, and refuses the wiring that a sharded cache could not serve."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from ctrlrt._cache.division import Division, Lessee, Placement
from ctrlrt._objects.kind_view import KindView
from ctrlrt.errors import WiringError


class Divisions:
    """For one cluster. The sharded views of a kind are divided alike, so that they can share a watch."""

    def __init__(self, is_sharded: Callable[[KindView], bool]) -> None:
        #: Whether the wiring has ended.
        self.closed = False
        #: None unless some kind is divided.
        self.lessee: Lessee | None = None
        self._is_sharded = is_sharded
        self._placements: defaultdict[KindView, list[Placement]] = defaultdict(list)
        # For each view, a controller that makes keys of its objects in a way that only its handler knows.
        self._mapped_by: dict[KindView, str] = {}
        self._by_kind: dict[tuple[str, str], Division] = {}

    def note_watch(self, controller: str, view: KindView, placement: Placement | None) -> None:
        """`placement` is None for a watch with a handler of its own."""
        if self.closed:
            if self._is_sharded(view):
                raise WiringError(
                    f"{view.gvk} is cached with sharded=True, which fixes the objects that a replica holds at the "
                    f"start, so {controller} cannot begin to watch it now: wire that watch in setup, or {_WHOLE}"
                )
        elif placement is None:
            self._mapped_by.setdefault(view, controller)
        else:
            self._placements[view].append(placement)

    def settle(self, views: Iterable[KindView]) -> None:
        """Work out the division of each sharded kind among these views. Raises `WiringError` if there is none."""
        placements: defaultdict[tuple[str, str], list[Placement]] = defaultdict(list)
        sharded = list(filter(self._is_sharded, views))
        for view in sharded:
            if controller := self._mapped_by.get(view):
                raise WiringError(
                    f"{view.gvk} is cached with sharded=True, but {controller} watches it with a handler or "
                    f".references, and would miss the objects of other shards: use .owns, or {_WHOLE}"
                )
            placements[_kind_of(view)] += self._placements[view]
        for view in sharded:
            if not (of_kind := placements[_kind_of(view)]):
                raise WiringError(
                    f"{view.gvk} is cached with sharded=True, but it is no controller's kind and in no .owns, so its "
                    "objects are in no shard: configure the model and metadata_only that the controller uses. "
                    "The caches of member clusters cannot be sharded, since each member is on one replica already"
                )
            if (lessee := of_kind[0].lessee) is not None:
                self.lessee, self._by_kind[_kind_of(view)] = lessee, Division(lessee, of_kind)

    def of(self, view: KindView) -> Division | None:
        """None if the view's informer holds every shard."""
        return self._by_kind.get(_kind_of(view)) if self._is_sharded(view) else None


def _kind_of(view: KindView) -> tuple[str, str]:
    return view.gvk.group, view.gvk.kind


_WHOLE = "watch a view that is not sharded, such as the kind's metadata or a subclass of its model"
