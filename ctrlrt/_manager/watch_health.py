"""The state of a manager's informers and members, for probes and as metrics."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from urllib.parse import urlsplit

from prometheus_client.metrics_core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from ctrlrt._cache.cluster import Cluster, cluster_internals
from ctrlrt._cache.informer import Informer
from ctrlrt._clusters.member import Member, member_internals
from ctrlrt.errors import ConfigError

_INFORMER_LABELS = ("host", "group", "version", "kind", "cluster")


def is_followed(cluster: Cluster, informer: Informer) -> bool:
    """Whether the informer's staleness matters. It does not for an uninstalled kind that is optional or unwatched."""
    return not informer.absent or (
        bool(informer.subscribers) and not cluster_internals(cluster).informers.is_optional(informer)
    )


class InformerCollector(Collector):
    """Computes the informers' metrics at each scrape. Several informers of one kind share a series.

    A member's series also have its name, since several members may be behind one host.
    """

    def __init__(self, clusters: Sequence[Cluster], members: Callable[[], Iterable[Member]]) -> None:
        self._clusters, self._members = clusters, members

    def collect(self) -> Iterator[Metric]:
        sizes, invalid = Counter[tuple[str, ...]](), Counter[tuple[str, ...]]()
        ages: dict[tuple[str, ...], float] = {}
        for cluster in (*self._clusters, *self._members()):
            name = (cluster.name,) if isinstance(cluster, Member) else ()
            for informer in cluster_internals(cluster).informers:
                key = (_host(cluster), *informer.gvk, *name)
                sizes[key] += informer.size
                invalid[key] += len(informer.invalid)
                ages[key] = max(ages.get(key, 0), informer.staleness() if is_followed(cluster, informer) else 0)
        for metric, description, values in (
            ("objects", "Objects in the cache.", sizes),
            ("undecodable_objects", "Cached objects that a reader found not to fit its model.", invalid),
            ("staleness_seconds", "Time since the watch's last sign of life; up to 26 s is normal.", ages),
        ):
            family = GaugeMetricFamily(f"ctrlrt_informer_{metric}", description)
            for labels, value in values.items():
                family.add_sample(family.name, dict(zip(_INFORMER_LABELS, labels, strict=False)), value)
            yield family


class MemberCollector(Collector):
    """Computes the members' problems at each scrape, so a member's series go when it does."""

    def __init__(self, members: Callable[[], Iterable[Member]]) -> None:
        self._members = members

    def collect(self) -> Iterator[Metric]:
        # Two providers may use one name.
        down: dict[str, bool] = {}
        failing: set[tuple[str, ...]] = set()
        for member in self._members():
            down[member.name] = down.get(member.name, False) or member.problem is not None
            failing.update((member.name, *gvk) for gvk in member_internals(member).reports.kinds)
        if not down:
            return
        clusters = GaugeMetricFamily(
            "ctrlrt_member_unavailable", "1 while the member is known to be unavailable, else 0.", labels=["cluster"]
        )
        for name, value in down.items():
            clusters.add_metric([name], value)
        kinds = GaugeMetricFamily(
            "ctrlrt_member_kind_unavailable",
            "1 for each watched kind that cannot be read in the member.",
            labels=["cluster", "group", "version", "kind"],
        )
        for labels in sorted(failing):
            kinds.add_metric(labels, 1)
        yield from (clusters, kinds)


def _host(cluster: Cluster) -> str:
    try:
        return urlsplit(cluster.config.server).netloc
    except ConfigError:
        return ""
