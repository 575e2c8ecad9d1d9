"""Waits for what acts in a run beside the operator and the steps: the garbage collector and the workloads."""

import anyio
import anyio.to_thread

from ctrlrt._config.config import Config
from ctrlrt.testing._explore.journal import Journal
from ctrlrt.testing._pending.inspector import inspector_for

# A cluster that cannot be inspected is taken to be done once the operator has heard nothing for this many seconds.
_SILENCE = 1.0
# The pause before each question doubles within these limits, since asking costs as much as a dozen writes.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 0.2
_WORKLOAD_GROUPS = ("apps", "batch")


class Surroundings:
    def __init__(self, config: Config, journal: Journal) -> None:
        self._inspector, self._journal = inspector_for(config), journal
        self._calm_at, self._pause = journal.moves, 0.0

    @property
    def calm(self) -> bool:
        """Whether they are known to have nothing to do."""
        if self._inspector is not None and not self._inspector.workloads and not self._journal.may_have_garbage:
            return True
        return self._calm_at == self._journal.moves

    async def pending(self) -> str:
        """One thing that they have left to do in this run's part of the cluster, as `settled` would find it."""
        if self.calm:
            return ""
        await anyio.sleep(self._pause)
        moves = self._journal.moves
        if problem := await self._ask():
            self._pause = min(max(2 * self._pause, _FIRST_PAUSE), _LONGEST_PAUSE)
        else:
            self._calm_at, self._pause = moves, 0
        return problem

    async def _ask(self) -> str:
        journal = self._journal
        if self._inspector is None:
            events = journal.events
            await anyio.sleep(_SILENCE)
            return "" if journal.events == events else "objects keep changing"
        # Outside the run's namespace, only what has an owner or is a workload gives them work.
        shared = [change for change in journal.changes if change.address.namespace != journal.namespace]
        owned = [change for change in shared if change.owners or change.address.group in _WORKLOAD_GROUPS]
        namespaces = {journal.namespace, *(change.address.namespace for change in owned)} - {""}
        kinds = {(change.address.group, change.reply.get("kind", "")) for change in owned}
        return await anyio.to_thread.run_sync(
            self._inspector.pending, sorted(namespaces), kinds, abandon_on_cancel=True
        )
