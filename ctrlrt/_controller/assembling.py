"""Puts a controller together from its queue, scheduler, workers and watches."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from ctrlrt._cache.cluster import Cluster
from ctrlrt._clusters.clusters import Clusters
from ctrlrt._controller.completions import Completion
from ctrlrt._controller.controller import ControllerInternals
from ctrlrt._controller.failure_events import record_failure
from ctrlrt._controller.hot_loops import HotLoops
from ctrlrt._controller.member_controller import MemberController
from ctrlrt._controller.options import ControllerOptions
from ctrlrt._controller.owners import for_object
from ctrlrt._controller.pipeline import Pipeline
from ctrlrt._controller.scheduler import Scheduler
from ctrlrt._controller.wiring import Runtime
from ctrlrt._controller.workers import Workers
from ctrlrt._objects.kind_view import view_of
from ctrlrt._objects.request import cluster_of
from ctrlrt.workqueue import WorkQueue
from ctrlrt.workqueue._lanes import LanedQueue


def assemble(
    runtime: Runtime, options: ControllerOptions[Any], completion: Completion, complete: Callable[[Cluster], Completion]
) -> ControllerInternals[Any]:
    """For a controller in members, `completion` is their template's, and `complete` makes each one's own."""
    name, cluster, scheduler = options.name, options.cluster, _scheduler(runtime, options)
    view = None if options.kind is None else view_of(options.kind, options.metadata_only)
    labels = {"controller": name}
    if view is not None:
        labels |= {"controllerGroup": view.gvk.group, "controllerKind": view.gvk.kind}
    new_workers = partial(
        Workers, name, options.field_manager, labels, options.workers, options.timeout, scheduler, runtime
    )
    controller: ControllerInternals[Any]
    if isinstance(cluster, Clusters):
        controller = MemberController(name, runtime, scheduler, new_workers, cluster, view, complete)
        controller.wire(completion)
    else:
        workers = new_workers(completion.reconcile, None if view is None else partial(record_failure, cluster, view))
        controller = ControllerInternals(name, options.key, runtime, scheduler, workers)
        controller.primary = None if view is None else (cluster, view)
        _wire(controller, completion)
    controller.plannable = options.plannable
    return controller


def _scheduler(runtime: Runtime, options: ControllerOptions[Any]) -> Scheduler[Any]:
    new_queue = WorkQueue if options.members is None else partial(LanedQueue, cluster_of, options.workers)
    queue = new_queue(
        name=options.name, rate_limiter=options.rate_limiter, clock=runtime.clock, metrics=runtime.metrics
    )
    return runtime.new_scheduler(queue, runtime.shards, options.shard_key, HotLoops(options.name, runtime.metrics))


def _wire(controller: ControllerInternals[Any], completion: Completion) -> None:
    for position, spec in enumerate(completion.specs):
        controller.add(spec, owned=position in completion.owned)
    completion.attach(controller)
    controller.scheduler.is_quiet = completion.is_quiet
    # `ctrlrt why` must not show what these watches drop, since the first one may well have passed it.
    deliver, runtime = partial(controller.deliver, 0), replace(controller.runtime, history=None)
    for each in completion.departures:
        controller.attach(each.subscription(Pipeline(controller.name, [each.wakes], for_object, deliver, runtime)))
