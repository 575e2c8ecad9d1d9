"""The endpoint that `ctrlrt why` and `ctrlrt inspect` read. It has no authentication, so it is on loopback only."""

from itertools import chain, islice
from typing import TYPE_CHECKING, Any

import msgspec

from ctrlrt._cache.cluster import Cluster, cluster_internals
from ctrlrt._cache.informer import Informer
from ctrlrt._clusters.clusters import clusters_internals
from ctrlrt._clusters.member import Member, member_internals
from ctrlrt._config.urls import is_loopback
from ctrlrt._controller.controller import ControllerInternals
from ctrlrt._controller.history import History, subject_of
from ctrlrt._controller.wiring import Runtime
from ctrlrt._manager.lifecycle import Lifecycle
from ctrlrt._manager.namespace_selection import selection_of
from ctrlrt._objects import Json
from ctrlrt._objects.request import ClusterRequest, Request, located
from ctrlrt._server.address import Address
from ctrlrt._server.serving import NOT_FOUND, Reply, Server
from ctrlrt.errors import ClusterUnavailable, ConfigError

if TYPE_CHECKING:
    from aiohttp.web import BaseRequest

DEBUG_FLAG = "--debug-bind-address"
_MAX_LISTED = 20


def debug_server(address: Address, runtime: Runtime, lifecycle: Lifecycle) -> Server:
    address = address._replace(host=address.host or "127.0.0.1")
    if not is_loopback(address.host):
        raise ConfigError(
            f"{DEBUG_FLAG} must be on loopback, such as 127.0.0.1:8082; reach it with kubectl port-forward"
        )
    runtime.history = History(runtime.clock)
    return Server("debug", DEBUG_FLAG, address, _Pages(runtime, runtime.history, lifecycle).handle)


class _Pages:
    def __init__(self, runtime: Runtime, history: History, lifecycle: Lifecycle) -> None:
        self._runtime, self._history, self._lifecycle = runtime, history, lifecycle

    async def handle(self, request: "BaseRequest") -> Reply:
        # A web page can reach a forwarded port under a name of its own.
        if not is_loopback(request.url.host):
            return Reply(403, "use a loopback address\n")
        if request.path not in ("/why", "/inspect"):
            return NOT_FOUND
        page = self._inspect() if request.path == "/inspect" else self._why(request.query.get("subject", ""))
        return Reply(200, msgspec.json.encode(page), "application/json")

    def _why(self, asked: str) -> Json:
        kind, _, key = (subject := asked.lower()).partition("/")
        controllers = self._lifecycle.controllers
        matching = [each for each in controllers if kind in (_kind_of(each), each.name.lower())]
        subjects = {subject, *(subject_of(_kind_of(each), key) for each in matching)}
        records = sorted(chain.from_iterable(map(self._history.about, subjects)), key=lambda record: record["time"])
        # A key of the main cluster may wait for any member, and a member's key is told of its own.
        members = self._lifecycle.members() if any(each.members is None for each in matching) else ()
        away = sorted(str(member.problem) for member in members if isinstance(member.problem, ClusterUnavailable))
        return {
            "records": records,
            "away": away[:_MAX_LISTED],
            "now": [{"controller": each.name, **_state(each, asked.partition("/")[2])} for each in matching],
            "kinds": sorted({_kind_of(each) for each in controllers}),
        }

    def _inspect(self) -> Json:
        lifecycle, now = self._lifecycle, self._runtime.clock.monotonic()
        members = sorted(lifecycle.members(), key=lambda member: member.name)
        clusters: list[tuple[int | str, Cluster]] = [*enumerate(lifecycle.clusters)]
        selection = selection_of(lifecycle)
        clusters += ((member.name, member) for member in members)
        return {
            "controllers": [_controller(each, now) for each in lifecycle.controllers],
            "informers": [
                _informer(name, informer)
                for name, cluster in clusters
                for informer in cluster_internals(cluster).informers
            ],
            "members": list(map(_member, members)),
            "forbiddenNamespaces": sorted(selection.withheld) if selection else [],
            "leases": lifecycle.coordinator.held() if lifecycle.coordinator else [],
        }


def _kind_of(controller: ControllerInternals[Any]) -> str:
    return controller.workers.labels.get("controllerKind", controller.name).lower()


def _state(controller: ControllerInternals[Any], text: str) -> Json:
    scheduler, workers, text = controller.scheduler, controller.workers, text.lower()
    cluster, rest = "", text
    scope = (
        cluster_internals(controller.primary[0]).informers.scope_of(controller.primary[1])
        if controller.primary
        else None
    )
    if controller.members is not None:
        members = clusters_internals(controller.members).by_name
        cluster = max((name for name in members if text.startswith(f"{name.lower()}:")), key=len, default="")
        if not cluster:
            return {"state": "noMember", "members": sorted(members)[:_MAX_LISTED]}
        if problem := members[cluster].problem:
            return {"state": "away", "problem": str(problem)}
        rest = text[len(cluster) + 1 :]
    elif controller.key is ClusterRequest:
        cluster, _, rest = text.partition(":")
    known = chain(workers.running, scheduler.causes, workers.tasks.started())
    if (key := next((key for key in known if str(key).lower() == text), None)) is not None:
        return _known_state(controller, key)
    if controller.key in (Request, ClusterRequest):
        namespace, _, name = rest.rpartition("/")
        if namespace and scope is not None and not scope.covers(namespace):
            return {"state": "outOfView", "namespace": namespace}
        shard = scheduler.shard(located(Request(namespace=namespace, name=name), cluster))
        if scheduler.shards is not None and shard not in scheduler.shards.guards:
            return {"state": "elsewhere", "shard": shard}
    return {"state": "idle"}


def _known_state(controller: ControllerInternals[Any], key: object) -> Json:
    scheduler, workers = controller.scheduler, controller.workers
    if key in workers.running:
        return {"state": "running"}
    if key in scheduler.causes:
        return {"state": "queued", "dueIn": scheduler.queue.due(key)}
    if key in workers.tasks.changing():
        return {"state": "task", "task": "changing"}
    if key in workers.tasks.failing():
        return {"state": "task", "task": "failing"}
    return {"state": "task", "task": "running" if key in workers.tasks.active else "ended"}


def _controller(controller: ControllerInternals[Any], now: float) -> Json:
    scheduler, workers = controller.scheduler, controller.workers
    queue = scheduler.queue
    return {
        "name": controller.name,
        "workers": workers.count,
        "ready": len(queue),
        "delayed": max(len(scheduler.causes) - len(queue), 0),
        "reconciles": workers.finished,
        "running": [{"key": str(key), "seconds": round(now - run.started, 3)} for key, run in workers.running.items()],
        "failingCount": len(workers.failing),
        "failing": [
            {"key": str(key), "failures": queue.failures(key), "retryIn": queue.due(key), "error": error[:500]}
            for key, error in islice(workers.failing.items(), _MAX_LISTED)
        ],
        "tasks": len(workers.tasks.active) - len(workers.tasks.active.keys() & workers.tasks.failing()),
        "failingTasks": [
            {"key": str(key), "error": error[:500]}
            for key, error in islice(workers.tasks.failing().items(), _MAX_LISTED)
        ],
    }


def _member(member: Member) -> Json:
    internals = member_internals(member)
    return {
        "name": member.name,
        "inUse": internals.active,
        "problem": str(member.problem or ""),
        "kinds": {str(gvk): problem for gvk, problem in internals.reports.kinds.items()},
    }


def _informer(cluster: int | str, informer: Informer) -> Json:
    return {
        "cluster": cluster,
        "kind": str(informer.gvk),
        "metadataOnly": informer.metadata_only,
        "synced": informer.synced,
        "objects": informer.size,
        "undecodable": len(informer.invalid),
        "ageSeconds": round(informer.staleness(), 3),
        "error": str(informer.failure or ""),
        "lastError": informer.last_error,
    }
