"""Waiting until a manager has nothing left to do."""

import anyio
import anyio.to_thread

from ctrlrt._cache.cluster import cluster_internals
from ctrlrt._cache.entry import same_version
from ctrlrt._cache.partition import Partition
from ctrlrt._manager.manager import Manager, manager_internals
from ctrlrt.testing._busy_tasks import busy_task
from ctrlrt.testing._pending.inspector import inspector_for


async def settled(manager: Manager, *, timeout: float = 30) -> None:
    """Wait until the manager has heard of every change made so far, and its controllers have nothing left to do.

    On a `ControlPlane` it also waits for the garbage collector and for workloads, in the manager's namespaces.
    Keys that wait for a `requeue_after` do not count, but those that wait for a retry do: after `timeout` seconds
    this fails with their errors. An object's task counts while it starts, ends, backs off or is in a call of a client.
    """
    __tracebackhide__ = True
    problem, pause = "the server did not answer", 0.002
    with anyio.move_on_after(timeout):
        while True:
            before = _progress(manager)
            problem = _busy(manager) or await _pending(manager) or await _behind(manager) or _busy(manager)
            if not problem and _progress(manager) == before:
                return
            problem = problem or "reconciles keep running"
            await anyio.sleep(pause)
            pause = min(pause * 2, 0.05)
    raise AssertionError(f"the manager did not settle within {timeout:g} s: {problem}")


def _progress(manager: Manager) -> int:
    return sum(controller.workers.finished for controller in manager_internals(manager).lifecycle.controllers)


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
                return f"{controller.name} is waiting for {watch.subscription.obstacle() or 'a source or a handler'}"
        waiting = (key for key, causes in controller.scheduler.causes.items() if causes != ["timer"])
        if not controller.scheduler.queue.idle or next(waiting, None) is not None:
            return f"{controller.name} still has keys to reconcile"
    return ""


async def _pending(manager: Manager) -> str:
    """If this finds nothing, only the manager can change anything more. So it is asked before `_behind`."""
    for cluster in manager_internals(manager).lifecycle.clusters:
        if inspector := inspector_for(cluster.config):
            watched = {(informer.gvk.group, informer.gvk.kind) for informer in cluster_internals(cluster).informers}
            if found := await anyio.to_thread.run_sync(
                inspector.pending, cluster.namespaces, watched, abandon_on_cancel=True
            ):
                return found
    return ""


async def _behind(manager: Manager) -> str:
    for cluster in manager_internals(manager).lifecycle.clusters:
        for informer in cluster_internals(cluster).informers:
            for partition in informer.partitions:
                if informer.subscribers and not await has_caught_up(partition):
                    return f"the watch of {informer.gvk} is behind the server"
    return ""


async def has_caught_up(partition: Partition) -> bool:
    """Contents are compared, since on a quiet kind the watch's resourceVersion stays behind a list's."""
    listed, _ = await partition.collection.fetch(partition.entry_for)
    store = partition.store
    return len(listed) == len(store.all_watched()) and all(
        same_version(entry, store.watched((entry.namespace, entry.name))) for entry in listed
    )
