"""Judges what the replicas did as they did it, since the end state hides an object that was deleted and made again."""

from collections import Counter
from collections.abc import Mapping

from ctrlrt.errors import Error
from ctrlrt.testing import FaultProxy
from e2e.chaos.churn.census import Census
from e2e.chaos.churn.journal import Journal, Note


class Audit:
    """No name is used twice, so an object is rightly deleted only once an edit has retired its name."""

    def __init__(self, journal: Journal, proxies: Mapping[str, FaultProxy], counts: Counter[str]) -> None:
        #: `CLUSTER:NAME` retires a name in one cluster only.
        self.retired = set[str]()
        #: By the name of its object, the note with which each running task began.
        self.tasks: dict[str, Note] = {}
        #: The latest, until somebody takes it.
        self.census: Census | None = None
        self._journal, self._proxies, self._counts = journal, proxies, counts

    def review(self) -> None:
        """Raises for what was done wrong since the last call. Call it before each edit, which might excuse that."""
        for note in self._journal.news():
            self._hear(note)
        for cluster, proxy in self._proxies.items():
            for request in proxy.writes():
                if "/leases" not in request.path:
                    self._counts["writes"] += 1
                    if request.method == "DELETE":
                        self._check_retired(request.path.rpartition("/")[2], "delete request", cluster)
            proxy.requests.clear()

    def _hear(self, note: Note) -> None:
        match note.what:
            case "census":
                self.census = note.detail
            case "killed":
                self.tasks = {name: began for name, began in self.tasks.items() if began.pid != note.pid}
            case "task began":
                self._counts["tasks"] += 1
                if (other := self.tasks.setdefault(note.name, note)) is not note:
                    raise Error(f"the task of {note.name} ran twice at once, in processes {other.pid} and {note.pid}")
            case "task ended":
                del self.tasks[note.name]
            case _:
                self._check_retired(note.name, note.what)

    def _check_retired(self, name: str, what: str, cluster: str = "") -> None:
        self._counts[what] += 1
        if name not in self.retired and f"{cluster}:{name}" not in self.retired:
            raise Error(f"{what}: {name}, which is still wanted")
