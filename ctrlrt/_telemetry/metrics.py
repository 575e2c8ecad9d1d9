"""A manager's Prometheus registry."""

from collections.abc import Sequence
from typing import Any, TypeVar

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram
from prometheus_client.metrics import MetricWrapperBase

from ctrlrt.errors import WiringError

M = TypeVar("M", bound=MetricWrapperBase)


class Metrics(CollectorRegistry):
    """A prometheus-client registry. Asking twice for one name gives the same metric, so plug-ins can share it."""

    def __init__(self) -> None:
        super().__init__(auto_describe=True)
        self._made: dict[str, tuple[Any, tuple[str, ...]]] = {}

    def counter(self, name: str, description: str, labels: Sequence[str] = ()) -> Counter:
        """Get or create a counter. Raises `WiringError` if the name exists with another type or other labels."""
        return self._metric(Counter, name, description, tuple(labels))

    def gauge(self, name: str, description: str, labels: Sequence[str] = ()) -> Gauge:
        """Get or create a gauge. Raises `WiringError` if the name exists with another type or other labels."""
        return self._metric(Gauge, name, description, tuple(labels))

    def histogram(
        self,
        name: str,
        description: str,
        labels: Sequence[str] = (),
        buckets: Sequence[float] = Histogram.DEFAULT_BUCKETS,
    ) -> Histogram:
        """Get or create a histogram. Raises `WiringError` if the name exists with another type or other labels."""
        return self._metric(Histogram, name, description, tuple(labels), buckets=buckets)

    def _metric(self, kind: type[M], name: str, description: str, labels: tuple[str, ...], **options: Any) -> M:
        if name not in self._made:
            self._made[name] = kind(name, description, labels, registry=self, **options), labels
        metric, known_labels = self._made[name]
        if not isinstance(metric, kind) or known_labels != labels:
            raise WiringError(f"the metric {name} already exists with another type or other labels")
        return metric
