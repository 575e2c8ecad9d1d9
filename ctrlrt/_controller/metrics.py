"""controller-runtime's metrics of one controller."""

from collections.abc import Callable

from ctrlrt._telemetry.metrics import Metrics

_BUCKETS = (
    *(0.005, 0.01, 0.025, 0.05),
    *(round(0.05 * step, 2) for step in range(2, 11)),
    *(0.6, 0.7, 0.8, 0.9, 1.0, 1.25, 1.5, 1.75, 2.0, 2.5, 3.0, 3.5, 4.0, 4.5),
    *(5, 6, 7, 8, 9, 10, 15, 20, 25, 30, 40, 50, 60),
)


class ControllerMetrics:
    """Every series exists from the start, and its labels are looked up once."""

    def __init__(self, metrics: Metrics, name: str, workers: int, active: Callable[[], float]) -> None:
        prefix, by_name = "controller_runtime_", ("controller",)
        total = metrics.counter(f"{prefix}reconcile_total", "Reconciles, by result.", ("controller", "result"))
        self.results = {
            result: total.labels(name, result) for result in ("success", "requeue_after", "requeue", "error")
        }
        self.errors, self.terminal_errors, self.panics, self.timeouts = (
            metrics.counter(prefix + metric, description, by_name).labels(name)
            for metric, description in (
                ("reconcile_errors_total", "Reconciles that failed."),
                ("terminal_reconcile_errors_total", "Reconciles that failed and are not retried."),
                ("reconcile_panics_total", "Reconciles that failed with what is probably a bug, such as a TypeError."),
                ("reconcile_timeouts_total", "Reconciles that were cancelled for taking too long."),
            )
        )
        seconds = metrics.histogram(f"{prefix}reconcile_time_seconds", "Time in one reconcile.", by_name, _BUCKETS)
        self.seconds = seconds.labels(name)
        metrics.gauge(f"{prefix}active_workers", "Reconciles running.", by_name).labels(name).set_function(active)
        metrics.gauge(f"{prefix}max_concurrent_reconciles", "Workers.", by_name).labels(name).set(workers)
