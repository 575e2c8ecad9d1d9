"""The object through which a reconciler names its parent's children."""

from collections.abc import Coroutine, Iterable
from typing import Any, Literal, overload

from ctrlrt._cache.cluster import Cluster
from ctrlrt._client.client import Client
from ctrlrt._clusters.clusters import Clusters
from ctrlrt._clusters.member import Member
from ctrlrt._controller.children.echoes import quiet_writes
from ctrlrt._controller.children.kinds import OwnedKind
from ctrlrt._controller.children.one_pass import ChildrenInternals
from ctrlrt._controller.children.writing import ChildWriter
from ctrlrt._objects.gvk import GroupVersionKind
from ctrlrt._objects.kind_view import Kind, view_of
from ctrlrt._objects.resource import R, Resource


class Children:
    """One pass over the children of `parent`. `complete_with_children` makes one for each reconcile.

    A unit test makes its own, for each pass: `Children(client, parent, owns=[ConfigMap, Secret])`, with a kind in
    another cluster as `(Kind, cluster)`. It saves no status, and nothing takes its finalizer off a deleted parent.
    With no status to tell of a failure in a member, that is raised at once.

    A child carries an annotation that names its parent, and an owner reference where Kubernetes allows one. For a child
    in another namespace or cluster, or in none, the parent first gets a finalizer. Each controller has its own set,
    named after its field manager, so a controller that is renamed must list the old name in `replaces`.
    """

    def __init__(
        self, client: Client, parent: Resource, *, owns: Iterable[Kind | tuple[Kind, Cluster | Clusters]]
    ) -> None:
        kinds = []
        for each in owns:
            if isinstance(each, type | GroupVersionKind):
                kinds.append(OwnedKind(view_of(each), client, False))
                continue
            for cluster in each[1] if isinstance(each[1], Clusters) else [_checked(each[1])]:
                remote = cluster.client is not client
                name = cluster.name if remote and isinstance(cluster, Member) else ""
                kinds.append(OwnedKind(view_of(each[0]), cluster.client, remote, name))
        self._internals = ChildrenInternals(client, parent, kinds)

    @property
    def client(self) -> Client:
        """The client of the parent's cluster, for reading what is not a child, such as a referenced Secret."""
        return self._internals.client

    @overload
    def ensure(  # type: ignore[overload-overlap]
        self,
        obj: R,
        *,
        adopt: bool = False,
        recreate: bool | Literal["Orphan"] = False,
        keep: bool = False,
        cluster: Member,
    ) -> Coroutine[Any, Any, R | None]: ...
    @overload
    def ensure(
        self,
        obj: R,
        *,
        adopt: bool = False,
        recreate: bool | Literal["Orphan"] = False,
        keep: bool = False,
        cluster: Cluster | None = None,
    ) -> Coroutine[Any, Any, R]: ...
    def ensure(
        self,
        obj: R,
        *,
        adopt: bool = False,
        recreate: bool | Literal["Orphan"] = False,
        keep: bool = False,
        cluster: Cluster | None = None,
    ) -> Coroutine[Any, Any, R | None]:
        """As `client.ensure`, and the object is one of this pass's children. Returns the live object.

        Without a namespace it gets the parent's. One that is being deleted is returned as it is, and made again by the
        pass that its end wakes. With `keep`, neither pruning nor the parent's deletion ever deletes it.
        With `recreate`, a change that the server refuses as immutable deletes the object and makes it again, once a dry
        run has passed the new one. "Orphan" leaves its dependents, such as a StatefulSet's Pods, running.

        Raises `AlreadyOwned` if the object exists and is not this parent's. `adopt` takes over one that is nobody's.
        Raises `WiringError`, and writes nothing, if its kind is not in `.owns` or the cache would not hold it.
        In a member cluster, any other failure returns None, so that the pass goes on to the next member. Nothing is
        then pruned in that one, and the parent's status tells why it is not ready.
        """

        async def write(writer: ChildWriter) -> bytes:
            if recreate not in (False, True, "Orphan"):
                raise ValueError(f'recreate is True, False or "Orphan", not {recreate!r}')
            if not recreate:
                return await writer.ensure()
            if keep:
                raise ValueError(f"{writer.mark.child} cannot have both keep and recreate, which would delete it")
            return await self._internals.recreate("Orphan" if recreate == "Orphan" else "Background", writer)

        return self._internals.name(obj, adopt, keep, None if cluster is None else _checked(cluster), write)

    @overload
    def create_once(  # type: ignore[overload-overlap]
        self, obj: R, *, adopt: bool = False, keep: bool = False, cluster: Member
    ) -> Coroutine[Any, Any, R | None]: ...
    @overload
    def create_once(
        self, obj: R, *, adopt: bool = False, keep: bool = False, cluster: Cluster | None = None
    ) -> Coroutine[Any, Any, R]: ...
    def create_once(
        self, obj: R, *, adopt: bool = False, keep: bool = False, cluster: Cluster | None = None
    ) -> Coroutine[Any, Any, R | None]:
        """Create the child if the server has none, and never change its content. Returns the live object.

        In all else it is as `ensure`, so each pass must name it, or it is pruned.
        """
        return self._internals.name(
            obj, adopt, keep, None if cluster is None else _checked(cluster), ChildWriter.create_once
        )

    async def prune(self) -> None:
        """Say that this pass has named all children, and delete the parent's others. Call it last.

        An old child outlasts a replacement that is not there: nothing is deleted while a named child is terminating,
        and if one could not be written, its error is raised again here. An optional kind that is not installed is no
        such failure. A Namespace stays while it holds a named or kept child.
        Raises `Conflict`, and deletes nothing, if the server has a newer parent than the pass saw, or a newer version
        of what it read from a cache. If a delete is refused, the others go on, and then its error is raised.
        Each member cluster is pruned on its own: not while it is unavailable or a child could not be written there,
        nor if it has joined, been relabelled or returned during the pass. A failure in one raises nothing here.
        """
        with quiet_writes():
            await self._internals.prune()


def _checked(cluster: object) -> Cluster:
    if not isinstance(cluster, Cluster):
        raise TypeError(
            f"a child's cluster is one member, or comes from manager.add_cluster, and is not a {type(cluster).__name__}"
        )
    return cluster


def children_over(internals: ChildrenInternals) -> Children:
    children = Children.__new__(Children)
    children._internals = internals  # noqa: SLF001 - the library's one way to make a Children of its own
    return children
