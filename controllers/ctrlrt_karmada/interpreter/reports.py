"""What member clusters report about one template."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ctrlrt_karmada.interpreter.fields import Field, Json


class Report(NamedTuple):
    cluster: str
    status: Field

    @property
    def silent(self) -> bool:
        return self.status.value is None


def reports_of(items: Iterable[Json]) -> list[Report]:
    """One report for each item of a binding's `status.aggregatedStatus`."""
    return [
        Report(item["clusterName"], Field(item.get("status"), f"cluster {item['clusterName']}: status"))
        for item in items
    ]


def sums(reports: Sequence[Report], names: Iterable[str]) -> dict[str, int]:
    return {name: sum(report.status.get(name).number() for report in reports) for name in names}


def joined(reports: Sequence[Report], path: str) -> list[Field]:
    """Whatever is at `path` in each report, in order."""
    return [field for report in reports for field in report.status.find(path)]


def times(reports: Sequence[Report], name: str) -> list[str]:
    """The times that have been reported under `name`."""
    return [time for report in reports if (time := report.status.get(name).time())]


def true_conditions(status: Field) -> list[str]:
    conditions = status.find("conditions[]")
    return [condition.get("type").text() for condition in conditions if condition.get("status").text() == "True"]


def job_outcome(status: Field) -> str:
    """`Complete`, `Failed`, or nothing while the job runs."""
    return next((name for name in true_conditions(status) if name in ("Complete", "Failed")), "")
