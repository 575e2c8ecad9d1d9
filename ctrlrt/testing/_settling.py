"""Waiting until a manager has nothing left to do."""

import asyncio

import anyio
import anyio.to_thread

from ctrlrt._cache.cluster import Cluster, cluster_internals
from ctrlrt._cache.entry import same_version
from ctrlrt._cache.partition import Partition
from ctrlrt._clusters.member import Member, member_internals
from ctrlrt._manager.manager import Manager, manager_internals
from ctrlrt._manager.namespace_selection import selection_of
from ctrlrt.errors import ClusterUnavailable, Error
from ctrlrt.testing._busy_tasks import busy_task
from ctrlrt.testing._pending.inspector import inspector_for

_RUNNING = "reconciles keep running"


async def settled(manager: Manager, *, timeout: float = 30) -> None:
    """Wait until the manager has heard of every change made so far, and its controllers have nothing left to do.

    On a `ControlPlane` it also waits for the garbage collector and for workloads, in the manager's namespaces.
    Keys that wait for a `requeue_after` do not count, but those that wait for a retry do: after `timeout` seconds
    this fails with their errors. An object's task counts while it starts, ends, backs off or is in a call of a client.
    It waits for each member cluster. One that was unavailable is probed, and passed over if it still is.
    """
    __tracebackhide__ = True
    problem, pause, asked = "", 0.002, list[Cluster]()
    probes: dict[Member, asyncio.Event] = {}
    with anyio.move_on_after(timeout):
        while True:
            before, unprobed = _progress(manager), _unprobed(manager, probes)
            problem = _busy(manager) or unprobed or await _pending(manager)
            problem = problem or await _behind(manager, asked) or _busy(manager)
            if not problem and _progress(manager) == before:
                return
            problem = problem or _RUNNING
            await anyio.sleep(pause)
            pause = min(pause * 2, 0.05)
    if asked and isinstance(asked[0], Member) and problem in ("", _RUNNING):
        problem = f"the member {asked[0].name} did not answer"
    members = manager_internals(manager).lifecycle.members()
    away = "".join(f"\nThe member {each.name} is away: {each.problem}" for each in members if each.problem)
    raise AssertionError(
        f"the manager did not settle within {timeout:g} s: {problem or 'the server did not answer'}{away}"
    )


def available_clusters(manager: Manager) -> list[Cluster]:
    lifecycle = manager_internals(manager).lifecycle
    return [*lifecycle.clusters, *(member for member in lifecycle.members() if member.problem is None)]


def undecided(manager: Manager) -> str:
    """Why it is not known yet which namespaces, members and shards are in view, or nothing."""
    lifecycle, shards = manager_internals(manager).lifecycle, manager_internals(manager).runtime.shards
    if shards and (loading := set(shards.leased) - set(shards.held)):
        return f"shard {min(loading)} has been won, but its caches are not loaded yet"
    if (selection := selection_of(lifecycle)) and selection.undecided:
        return f"the rights in {min(selection.undecided)} are being checked"
    if not all(fleet.known.is_set() for fleet in lifecycle.fleets):
        return "a provider has not named its members yet"
    return ""


def _unprobed(manager: Manager, probes: dict[Member, asyncio.Event]) -> str:
    """An outage may have ended since the last probe. `probes` holds the one that each member is awaited for."""
    problem = ""
    for member in manager_internals(manager).lifecycle.members():
        if isinstance(member.problem, ClusterUnavailable) and not (member in probes and probes[member].is_set()):
            probes.setdefault(member, member_internals(member).availability.request_probe())
            problem = f"the member {member.name} has yet to answer a probe"
    return problem


def _progress(manager: Manager) -> object:
    """What joins during a round may have been passed over by `_behind`, so it calls for another round."""
    informers = (each for cluster in available_clusters(manager) for each in cluster_internals(cluster).informers)
    finished = sum(controller.workers.finished for controller in manager_internals(manager).lifecycle.controllers)
    return finished, [partition for informer in informers for partition in informer.partitions]


def _busy(manager: Manager) -> str:
    if not manager_internals(manager).lifecycle.has_run:
        raise AssertionError("the manager is not running: call settled inside `async with manager`")
    if (failure := manager_internals(manager).lifecycle.failure) is not None:
        raise AssertionError(f"the manager has failed: {failure}") from failure
    for controller in manager_internals(manager).lifecycle.controllers:
        for key, error in (controller.workers.failing | controller.workers.tasks.failing()).items():
            return f"{controller.name} keeps failing on {key}: {error}"
        if problem := busy_task(controller):
            return problem
        for watch in controller.watches:
            if not (watch.synced and watch.subscription.idle):
                return f"{controller.name} is waiting for {watch.subscription.awaited() or 'its start'}"
        waiting = (key for key, causes in controller.scheduler.causes.items() if causes != ["timer"])
        if not controller.scheduler.queue.idle or next(waiting, None) is not None:
            return f"{controller.name} still has keys to reconcile"
    return undecided(manager)


async def _pending(manager: Manager) -> str:
    """If this finds nothing, only the manager can change anything more. So it is asked before `_behind`."""
    selection = selection_of(manager_internals(manager).lifecycle)
    for cluster in available_clusters(manager):
        selected = [*selection.roster] if selection and cluster is manager.cluster else None
        if selected != [] and (inspector := inspector_for(cluster.config)):
            watched = {(informer.gvk.group, informer.gvk.kind) for informer in cluster_internals(cluster).informers}
            if found := await anyio.to_thread.run_sync(
                inspector.pending, selected or cluster.namespaces, watched, abandon_on_cancel=True
            ):
                return found
    return ""


async def _behind(manager: Manager, asked: list[Cluster]) -> str:
    """If it is cancelled, `asked` holds the cluster that it was waiting for."""
    for cluster in available_clusters(manager):
        for informer in cluster_internals(cluster).informers:
            for partition in informer.partitions if informer.subscribers else ():
                asked[:] = [cluster]
                problem = await lag_of(cluster, partition)
                asked.clear()
                if problem:
                    return problem
    return ""


async def lag_of(cluster: Cluster, partition: Partition) -> str:
    """Why the partition may be behind its server, or nothing. A member may fail or leave while it is asked."""
    gvk = partition.collection.resource.gvk
    if not isinstance(cluster, Member):
        return "" if await has_caught_up(partition) else f"the watch of {gvk} is behind the server"
    try:
        if gvk in member_internals(cluster).reports.kinds or await has_caught_up(partition):
            return ""
    except Error as error:
        return f"{gvk} could not be listed in the member {cluster.name}: {error}"
    return f"the watch of {gvk} is behind the member {cluster.name}"


async def has_caught_up(partition: Partition) -> bool:
    """Contents are compared, since on a quiet kind the watch's resourceVersion stays behind a list's."""
    listed, _ = await partition.collection.fetch(partition.entry_for)
    store = partition.store
    return len(listed) == len(store.all_watched()) and all(
        same_version(entry, store.watched((entry.namespace, entry.name))) for entry in listed
    )
