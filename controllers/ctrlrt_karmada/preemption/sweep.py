"""Looks for claims on the kinds that no policy names: their policy may have gone or changed during an outage."""

import anyio
import structlog

from ctrlrt import APIResource, Error, GroupVersionKind, Manager
from ctrlrt_karmada.preemption.kinds import PATIENCE, TemplateKinds
from ctrlrt_karmada.preemption.marks import CLAIM_LABELS
from ctrlrt_karmada.preemption.matching import GroupKind
from ctrlrt_karmada.preemption.skipping import is_template_kind
from ctrlrt_karmada.preemption.templates import Templates

_KINDS_AT_ONCE = 8
_FIRST_PAUSE, _LONGEST_PAUSE = 2.0, 1000.0

log = structlog.get_logger()


class Sweep:
    def __init__(self, manager: Manager, kinds: TemplateKinds, templates: Templates) -> None:
        self._manager, self._kinds, self._templates = manager, kinds, templates
        self.done = False
        """Whether every kind has been tried once since the process started."""
        self._swept: set[GroupVersionKind] = set()

    async def run(self, _enqueue: object) -> None:
        """Run as a function source, so that it restarts with each Lease. The watches that it starts queue the keys.

        Finalizers wait for the first round, so a restart resumes it. The second round repeats the kinds done before.
        """
        if self.done:
            self._swept.clear()
        outdated = self._swept.copy()
        pause = _FIRST_PAUSE
        while True:
            # Later rounds pick up the kinds that failed, or whose group was down and so left out of discovery.
            try:
                await self.run_once()
                self._swept -= outdated
                outdated.clear()
            except Error as error:
                _note_failure("discovery", error)
            await self._manager.clock.sleep(pause)
            pause = min(pause * 2, _LONGEST_PAUSE)

    async def run_once(self) -> None:
        """Try each kind that has not been swept."""
        resources = await self._manager.client.discovery.resources(on_failure=_note_failure)
        waiting = iter([each for each in resources if is_template_kind(each) and each.gvk not in self._swept])

        async def work() -> None:
            for resource in waiting:
                problem: object = f"no answer in {PATIENCE:g} s"
                try:
                    with self._manager.clock.move_on_after(PATIENCE):
                        await self._follow_if_claimed(resource)
                        self._swept.add(resource.gvk)
                        continue
                except Error as error:
                    problem = error
                _note_failure(str(resource.gvk), problem)

        async with anyio.create_task_group() as tasks:
            for _ in range(_KINDS_AT_ONCE):
                tasks.start_soon(work)
        self.done = True

    async def _follow_if_claimed(self, resource: APIResource) -> None:
        kind = GroupKind(resource.gvk.group, resource.gvk.kind)
        for label in CLAIM_LABELS:
            if self._kinds.follows(kind):
                return
            if await self._templates.read_live(resource, label):
                self._kinds.follow(kind)


def _note_failure(where: str, error: object) -> None:
    log.warning("Cannot look for claims, and will try again", where=where, error=str(error))
