"""The state of a manager's informers, for probes and as metrics."""

from collections import Counter
from collections.abc import Iterator, Sequence
from urllib.parse import urlsplit

from prometheus_client.metrics_core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from ctrlrt._cache.cluster import Cluster, cluster_internals
from ctrlrt._cache.informer import Informer


def is_followed(cluster: Cluster, informer: Informer) -> bool:
    """Whether the informer's staleness matters. It does not for an uninstalled kind that is optional or unwatched."""
    return not informer.absent or (
        bool(informer.subscribers) and not cluster_internals(cluster).informers.is_optional(informer)
    )


class InformerCollector(Collector):
    """Computes the informers' metrics at each scrape. Several informers of one kind share a series."""

    def __init__(self, clusters: Sequence[Cluster]) -> None:
        self._clusters = clusters

    def collect(self) -> Iterator[Metric]:
        sizes, invalid = Counter[tuple[str, ...]](), Counter[tuple[str, ...]]()
        ages: dict[tuple[str, ...], float] = {}
        for cluster in self._clusters:
            for informer in cluster_internals(cluster).informers:
                key = (urlsplit(cluster.config.server).netloc, *informer.gvk)
                sizes[key] += informer.size
                invalid[key] += len(informer.invalid)
                ages[key] = max(ages.get(key, 0), informer.staleness() if is_followed(cluster, informer) else 0)
        for name, description, values in (
            ("objects", "Objects in the cache.", sizes),
            ("undecodable_objects", "Cached objects that a reader found not to fit its model.", invalid),
            ("staleness_seconds", "Time since the watch's last sign of life; up to 26 s is normal.", ages),
        ):
            family = GaugeMetricFamily(
                f"ctrlrt_informer_{name}", description, labels=("host", "group", "version", "kind")
            )
            for labels, value in values.items():
                family.add_metric(labels, value)
            yield family
