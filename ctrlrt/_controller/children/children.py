"""The object through which a reconciler names its parent's children."""

from collections.abc import Awaitable, Callable, Coroutine, Iterable
from functools import partial
from typing import Any, Literal

import anyio

from ctrlrt._cache.cluster import Cluster
from ctrlrt._client.client import Client, parts_of_client
from ctrlrt._client.live import Target
from ctrlrt._client.paths import namespace_for
from ctrlrt._client.sending import reply_for
from ctrlrt._controller.children.deleting import OnDeleted, deletable, delete_members, log_deletion
from ctrlrt._controller.children.echoes import quiet_writes
from ctrlrt._controller.children.kinds import Marked, OwnedKind, marked_among
from ctrlrt._controller.children.marks import Mark, Name, finalizer_of, name_of
from ctrlrt._controller.children.membership import ChildSet
from ctrlrt._controller.children.outcome import PassOutcome
from ctrlrt._controller.children.writing import ChildWriter, Terminating
from ctrlrt._objects.envelope import Metadata
from ctrlrt._objects.gvk import GroupVersionKind
from ctrlrt._objects.kind_view import Kind, view_of
from ctrlrt._objects.resource import PartialObjectMetadata, R, Resource, Unstructured
from ctrlrt._telemetry.reconciliation import current_reconciliation
from ctrlrt.errors import Conflict, Error, NoKindMatch, WiringError

#: Saves the finalizer on a parent, unless it is there.
Hold = Callable[[Resource], Awaitable[object]]


class ChildrenInternals:
    """The state of one pass. `Children` documents what its methods promise."""

    def __init__(
        self,
        client: Client,
        parent: Resource,
        kinds: list[OwnedKind],
        hold: Hold | None = None,
        on_deleted: OnDeleted = log_deletion,
        confirm_reads: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        metadata = parent.metadata
        if not metadata.uid:
            raise ValueError(f"the parent, a {parent.kind}, has no UID: pass an object that was read from the server")
        self.outcome, self._ended = PassOutcome(), False
        self.client = client
        self._parent, self._kinds, self._on_deleted = parent, kinds, on_deleted
        reconciliation, ours = current_reconciliation.get(), parts_of_client(client).sender.field_manager({})
        names = (ours, *reconciliation.field_manager.replaces) if reconciliation else (ours,)
        self._set = ChildSet(
            client, parent.gvk, name_of(parent.gvk, metadata.namespace, metadata.name), metadata.uid, names
        )
        self._hold: Hold | None = hold or (lambda parent: client.add_finalizer(parent, finalizer_of(ours)))
        self._confirm_reads = confirm_reads
        self._holding: anyio.Lock | None = None
        self._seen = metadata.generation, dict(metadata.labels), dict(metadata.annotations)
        self._named: list[tuple[Client, Name]] = []
        self._uids: set[str] = set()
        self._owned_namespaces: set[str] = set()
        self._kept_in: set[str] = set()
        self._failures: dict[tuple[Client, Name], BaseException] = {}
        self._running, self._pruning = 0, False

    def name(
        self,
        obj: R,
        adopt: bool,
        keep: bool,
        cluster: Cluster | None,
        write: Callable[[ChildWriter], Awaitable[bytes]],
    ) -> Coroutine[Any, Any, R]:
        """Not async, so that the call counts even if its `await` is forgotten, and the child is not pruned."""
        self._running += 1

        async def named() -> R:
            try:
                with quiet_writes():
                    return await self._name(obj, adopt, keep, cluster, write)
            finally:
                self._running -= 1

        return named()

    async def _name(
        self,
        obj: R,
        adopt: bool,
        keep: bool,
        cluster: Cluster | None,
        write: Callable[[ChildWriter], Awaitable[bytes]],
    ) -> R:
        self._check_open()
        client, kind = cluster.client if cluster else self._set.client, None
        attempt = client, Name("", type(obj).__name__, "", "")
        try:
            if self._pruning:
                raise WiringError("a child was named after prune(): await each child first, and call prune() last")
            if not isinstance(obj, Resource) or isinstance(obj, PartialObjectMetadata):
                raise TypeError(f"a child is a whole object of a ctrlrt.Resource class, not a {type(obj).__name__}")
            attempt = client, name_of(obj.gvk, obj.metadata.namespace or self._set.parent.namespace, obj.metadata.name)
            kind = self._kind_of(obj, client)
            target = await self._target(kind, obj)
            writer = ChildWriter(self._set, self._parent, kind, target, obj, adopt, keep, self._confirm_inputs)
            self._check_keeps(writer.mark)
            if writer.mark.cleanup == "finalizer":
                await self._hold_parent()
            try:
                raw = await write(writer)
            except Terminating as terminating:
                raw = terminating.raw
                self.outcome.waiting.append(f"{writer.mark.child} is being deleted, and will be made again")
            live = reply_for(obj, raw)
        except BaseException as error:
            if not (isinstance(error, NoKindMatch) and kind and kind.optional):
                self._failures[attempt] = error
            raise
        self._failures.pop(attempt, None)
        self._named.append((client, writer.mark.child))
        self._uids.add(live.metadata.uid)
        self.outcome.children.append(live)
        return live

    async def recreate(self, propagation: Literal["Background", "Orphan"], writer: ChildWriter) -> bytes:
        reason = "a change to an immutable field needed a new one"
        deleted = partial(self._on_deleted, self._set.parent, writer.mark.child, reason)
        return await writer.ensure_or_recreate(propagation, deleted)

    async def prune(self) -> None:
        self._check_open()
        if self._running:
            raise WiringError("prune() was called while a child was still being written, or its `await` is missing")
        self._pruning = True
        self._check_none_failed()
        if self.outcome.waiting:
            return
        if unwanted := await self._unwanted():
            await self._confirm_inputs()
            # A task that had been created but not started has named its child by now, too late.
            self._check_none_failed()
            which = f" for generation {self._seen[0]}" if self._seen[0] else ""
            await delete_members(self._set, unwanted, f"the pass{which} did not name it", self._on_deleted)
        self.outcome.complete = True

    async def _unwanted(self) -> list[Marked]:
        if not (others := await marked_among(self._kinds, self._set.uid, but=self._uids)):
            return []
        # A child that has just been replaced may still be in a cache, under its old UID.
        named = set(self._named)
        others = [each for each in others if (each.kind.client, each.mark.child) not in named]
        others = [each for each in others if each.metadata.deletion_timestamp is None or each.mark.cleanup == "never"]
        return await deletable(self._set, others, named)

    def end(self) -> None:
        self._ended = True
        # Their tracebacks refer to this object.
        self._failures.clear()

    def _check_none_failed(self) -> None:
        for (_, child), error in self._failures.items():
            if not isinstance(error, Exception):
                raise Error(f"nothing was pruned, since the write of {child} was cancelled")
            raise error

    def _check_keeps(self, mark: Mark) -> None:
        """The garbage collector would delete an owned Namespace with the parent, and all that is in it."""
        if mark.cleanup == "never" and not mark.remote:
            self._kept_in.add(namespace := mark.child.namespace)
        elif mark.cleanup == "owner" and mark.child[:2] == ("", "Namespace"):
            self._owned_namespaces.add(namespace := mark.child.name)
        else:
            return
        if namespace in self._kept_in and namespace in self._owned_namespaces:
            raise WiringError(
                f"a child with keep=True would be deleted with the Namespace {namespace}, which goes with its parent: "
                "pass keep=True for the Namespace too"
            )

    def _check_open(self) -> None:
        if self._ended:
            raise WiringError("this Children's pass has ended: use the one that each reconcile is given, within it")

    def _kind_of(self, obj: Resource, client: Client) -> OwnedKind:
        gvk, model = obj.gvk, type(obj)
        owned = [kind for kind in self._kinds if kind.view.gvk == gvk and kind.client is client]
        if owned:
            return next((kind for kind in owned if kind.view.model is model), owned[0])
        written = f"ctrlrt.GroupVersionKind{tuple(gvk)}" if model is Unstructured else model.__name__
        where = "" if client is self._set.client else ", cluster=..."
        raise WiringError(
            f"{gvk.kind} is not among the kinds that this controller owns{' in that cluster' if where else ''}, "
            f"so it could be neither watched nor pruned: add .owns({written}{where})"
        )

    async def _target(self, kind: OwnedKind, obj: Resource) -> Target:
        if not obj.metadata.name:
            raise ValueError(
                f"a child needs metadata.name, and this {obj.kind} has none. With generate_name each pass would make "
                "another, so derive a name from the parent's"
            )
        resource = await kind.parts.sender.live.resource(obj.gvk)
        namespace = namespace_for(resource, obj.metadata.namespace or self._set.parent.namespace)
        return Target(resource, namespace, obj.metadata.name)

    async def _hold_parent(self) -> None:
        if self._hold is None:
            return
        self._holding = self._holding or anyio.Lock(fast_acquire=True)
        async with self._holding:
            if self._hold is not None:
                await self._hold(self._parent)
                self._hold = None

    async def _confirm_inputs(self) -> None:
        """The cache may lag, and a pass over an old spec must not delete what the new one wants."""
        if self._confirm_reads is not None:
            await self._confirm_reads()
        parent = self._set.parent
        live = await self._set.fetch_parent(parent)
        self._check_open()
        if live is not None and self._is_as_seen(live):
            return
        sender = parts_of_client(self._set.client).sender
        sender.listener.doubt(Target(await sender.live.resource(self._set.parent_kind), parent.namespace, parent.name))
        raise Conflict(f"{parent} has changed during the pass, which must run again", code=409, reason="Conflict")

    def _is_as_seen(self, live: Metadata) -> bool:
        if live.uid != self._set.uid or live.deletion_timestamp is not None:
            return False
        if live.resource_version == self._parent.metadata.resource_version:
            return True
        # A kind without generations, such as ConfigMap, shows a change of its data only in the resourceVersion.
        return live.generation > 0 and (live.generation, live.labels, live.annotations) == self._seen


class Children:
    """One pass over the children of `parent`. `complete_with_children` makes one for each reconcile.

    A unit test makes its own, for each pass: `Children(client, parent, owns=[ConfigMap, Secret])`, with a kind in
    another cluster as `(Kind, cluster)`. It saves no status, and nothing takes its finalizer off a deleted parent.

    A child carries an annotation that names its parent, and an owner reference where Kubernetes allows one. For a child
    in another namespace or cluster, or in none, the parent first gets a finalizer. Each controller has its own set,
    named after its field manager, so a controller that is renamed must list the old name in `replaces`.
    """

    def __init__(self, client: Client, parent: Resource, *, owns: Iterable[Kind | tuple[Kind, Cluster]]) -> None:
        kinds = []
        for each in owns:
            kind, theirs = (each, client) if isinstance(each, type | GroupVersionKind) else (each[0], each[1].client)
            kinds.append(OwnedKind(view_of(kind), theirs, theirs is not client))
        self._internals = ChildrenInternals(client, parent, kinds)

    @property
    def client(self) -> Client:
        """The client of the parent's cluster, for reading what is not a child, such as a referenced Secret."""
        return self._internals.client

    def ensure(
        self,
        obj: R,
        *,
        adopt: bool = False,
        recreate: bool | Literal["Orphan"] = False,
        keep: bool = False,
        cluster: Cluster | None = None,
    ) -> Coroutine[Any, Any, R]:
        """As `client.ensure`, and the object is one of this pass's children. Returns the live object.

        Without a namespace it gets the parent's. One that is being deleted is returned as it is, and made again by the
        pass that its end wakes. With `keep`, neither pruning nor the parent's deletion ever deletes it.
        With `recreate`, a change that the server refuses as immutable deletes the object and makes it again, once a dry
        run has passed the new one. "Orphan" leaves its dependents, such as a StatefulSet's Pods, running.

        Raises `AlreadyOwned` if the object exists and is not this parent's. `adopt` takes over one that is nobody's.
        Raises `WiringError`, and writes nothing, if its kind is not in `.owns` or the cache would not hold it.
        """

        async def write(writer: ChildWriter) -> bytes:
            if recreate not in (False, True, "Orphan"):
                raise ValueError(f'recreate is True, False or "Orphan", not {recreate!r}')
            if not recreate:
                return await writer.ensure()
            if keep:
                raise ValueError(f"{writer.mark.child} cannot have both keep and recreate, which would delete it")
            return await self._internals.recreate("Orphan" if recreate == "Orphan" else "Background", writer)

        return self._internals.name(obj, adopt, keep, cluster, write)

    def create_once(
        self, obj: R, *, adopt: bool = False, keep: bool = False, cluster: Cluster | None = None
    ) -> Coroutine[Any, Any, R]:
        """Create the child if the server has none, and never change its content. Returns the live object.

        In all else it is as `ensure`, so each pass must name it, or it is pruned.
        """
        return self._internals.name(obj, adopt, keep, cluster, ChildWriter.create_once)

    async def prune(self) -> None:
        """Say that this pass has named all children, and delete the parent's others. Call it last.

        An old child outlasts a replacement that is not there: nothing is deleted while a named child is terminating,
        and if one could not be written, its error is raised again here. An optional kind that is not installed is no
        such failure. A Namespace stays while it holds a named or kept child.
        Raises `Conflict`, and deletes nothing, if the server has a newer parent than the pass saw, or a newer version
        of what it read from a cache. If a delete is refused, the others go on, and then its error is raised.
        """
        with quiet_writes():
            await self._internals.prune()


def children_over(internals: ChildrenInternals) -> Children:
    children = Children.__new__(Children)
    children._internals = internals  # noqa: SLF001 - the library's one way to make a Children of its own
    return children
