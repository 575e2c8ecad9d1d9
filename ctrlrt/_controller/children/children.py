"""The object through which a reconciler names its parent's children."""

from collections.abc import Iterable
from typing import Literal

from ctrlrt._cache.cluster import Cluster
from ctrlrt._client.client import Client
from ctrlrt._controller.children.outcome import PassOutcome
from ctrlrt._objects.kind_view import Kind
from ctrlrt._objects.resource import R, Resource


class Children:
    """One pass over the children of `parent`. `complete_with_children` makes one for each reconcile.

    A unit test makes its own, for each pass: `Children(client, parent, owns=[ConfigMap, Secret])`. A kind in another
    cluster is given as `(Kind, cluster)`.
    """

    def __init__(self, client: Client, parent: Resource, *, owns: Iterable[Kind | tuple[Kind, Cluster]]) -> None:
        self._client, self._parent, self._owns, self._outcome = client, parent, owns, PassOutcome()

    async def ensure(
        self,
        obj: R,
        *,
        adopt: bool = False,
        recreate: bool | Literal["Orphan"] = False,
        keep: bool = False,
        cluster: Cluster | None = None,
    ) -> R:
        """As `client.ensure`, and the object becomes a child. Returns the live object."""
        raise NotImplementedError

    async def create_once(
        self, obj: R, *, adopt: bool = False, keep: bool = False, cluster: Cluster | None = None
    ) -> R:
        """Create the child if the server has none, and never change it. Returns the live object."""
        raise NotImplementedError

    async def prune(self) -> None:
        """Say that this pass has named all children, and delete the parent's others."""
        raise NotImplementedError


def outcome_of(children: Children) -> PassOutcome:
    return children._outcome  # noqa: SLF001 - the library's one way into a Children
