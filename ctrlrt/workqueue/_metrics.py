"""client-go's `workqueue_*` metrics. Queues keep plain numbers, and the rest of the work is done at scrape time."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from itertools import accumulate
from weakref import WeakKeyDictionary

from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from ctrlrt._telemetry.metrics import Metrics
from ctrlrt.errors import WiringError

MAX_PRIORITY_LABELS = 25

_BOUNDS = tuple(float(f"1e{power}") for power in range(-8, 4))
_BOUND_LABELS = (*map(floatToGoString, _BOUNDS), "+Inf")


class _Histogram:
    def __init__(self) -> None:
        self.counts = [0] * len(_BOUND_LABELS)
        self.total = 0.0

    def observe(self, seconds: float) -> None:
        self.counts[bisect_left(_BOUNDS, seconds)] += 1
        self.total += seconds

    def buckets(self) -> list[tuple[str, float]]:
        return list(zip(_BOUND_LABELS, accumulate(self.counts), strict=True))


class QueueMetrics:
    """One queue's numbers. `depths` counts its ready keys by priority; `running` gives the age of each held key."""

    def __init__(self, depths: Callable[[], dict[int, int]], running: Callable[[], list[float]]) -> None:
        self.adds = self.retries = 0
        self.waited, self.worked = _Histogram(), _Histogram()
        self.running = running
        self._depths = depths
        self._depth_labels = ["0"]

    def register(self, registry: Metrics, name: str) -> None:
        if registry not in _collectors:
            collector = _QueueCollector()
            registry.register(collector)
            _collectors[registry] = collector
        queues = _collectors[registry].queues
        if name in queues:
            raise WiringError(f"two work queues are named {name!r}: give each its own name")
        queues[name] = self

    def depth_by_label(self) -> dict[str, int]:
        """The number of ready keys for each priority label. A label that was scraped once stays, with a value of 0."""
        series = dict.fromkeys(self._depth_labels, 0)
        for priority, depth in self._depths().items():
            label = str(priority)
            if label not in series and len(series) >= MAX_PRIORITY_LABELS:
                label = "exceeded_cardinality_limit"
            series[label] = series.get(label, 0) + depth
        self._depth_labels = list(series)
        return series


class _QueueCollector(Collector):
    """All the queues of one registry, since a metric's name may be exposed only once."""

    def __init__(self) -> None:
        self.queues: dict[str, QueueMetrics] = {}

    def collect(self) -> Iterator[Metric]:
        names = ["name", "controller"]
        depth = GaugeMetricFamily("workqueue_depth", "Keys that are ready.", labels=[*names, "priority"])
        adds = CounterMetricFamily("workqueue_adds", "Keys that became ready.", labels=names)
        retries = CounterMetricFamily("workqueue_retries", "Adds with a delay.", labels=names)
        waited = HistogramMetricFamily("workqueue_queue_duration_seconds", "Time from ready to held.", labels=names)
        worked = HistogramMetricFamily("workqueue_work_duration_seconds", "Time from held to done.", labels=names)
        unfinished = GaugeMetricFamily("workqueue_unfinished_work_seconds", "Total age of held keys.", labels=names)
        longest = GaugeMetricFamily(
            "workqueue_longest_running_processor_seconds", "Age of the key held longest.", labels=names
        )
        for name, queue in self.queues.copy().items():
            labels, running = [name, name], queue.running()
            for priority, count in queue.depth_by_label().items():
                depth.add_metric([*labels, priority], count)
            adds.add_metric(labels, queue.adds)
            retries.add_metric(labels, queue.retries)
            waited.add_metric(labels, queue.waited.buckets(), queue.waited.total)
            worked.add_metric(labels, queue.worked.buckets(), queue.worked.total)
            unfinished.add_metric(labels, sum(running))
            longest.add_metric(labels, max(running, default=0))
        yield from (depth, adds, retries, waited, worked, unfinished, longest)


_collectors: WeakKeyDictionary[Metrics, _QueueCollector] = WeakKeyDictionary()
