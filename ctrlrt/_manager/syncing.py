"""The time limit on a first sync."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import anyio

from ctrlrt._cache.cluster import Cluster, cluster_internals
from ctrlrt._telemetry.clock import Clock, Timer


@contextmanager
def move_on_if_stalled(seconds: float, clusters: Sequence[Cluster], clock: Clock) -> Iterator[anyio.CancelScope]:
    """Cancel the block once no cache's list has made progress for `seconds`. A restart would only begin them again."""
    timer: Timer

    def check() -> None:
        nonlocal timer
        informers = (informer for cluster in clusters for informer in cluster_internals(cluster).informers)
        moments = (partition.collection.progress.at for informer in informers for partition in informer.partitions)
        if (left := max(moments, default=-math.inf) + seconds - clock.monotonic()) > 0:
            timer = clock.call_later(left, check)
        else:
            scope.cancel()

    with anyio.CancelScope() as scope:
        timer = clock.call_later(seconds, check)
        try:
            yield scope
        finally:
            timer.cancel()
