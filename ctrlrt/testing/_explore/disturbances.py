"""The ways in which a run is disturbed."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass

from ctrlrt._client.client import Client
from ctrlrt._controller.children.marks import ANNOTATION
from ctrlrt._http.transport import ConnectionLost, Response
from ctrlrt._objects import Json
from ctrlrt.errors import Conflict, NotFound
from ctrlrt.testing._explore.comparing import Baseline, Difference
from ctrlrt.testing._explore.journal import GENERATED, Action, Change, Subject, Write
from ctrlrt.testing._explore.resting import Unsettled
from ctrlrt.testing._explore.run import Inapplicable, Run, Scenario
from ctrlrt.testing._explore.tap import Lag

# A step or a reconcile that takes this many seconds longer than usual is taken to wait for what is being withheld.
_BLOCKED_SECONDS = 3.0


@dataclass(frozen=True)
class Norm:
    """What the two undisturbed runs did."""

    first: Run
    second: Run
    baseline: Baseline
    #: The objects that had the same name in both.
    stable: Collection[Subject]

    def differences(self, run: "Disturbed") -> list[Difference]:
        subjects = run.excused()
        excused = {
            life.path
            for each in (self.first, self.second, run)
            for at, life in each.record.lives.items()
            if self.subject(each.journal.subject(*at[1:])) in subjects
        }
        return self.baseline.differences(run.record, same_history=run.same_history, excused=excused)

    def subject(self, subject: Subject) -> Subject:
        return subject if subject in self.stable else Subject(subject.plural, GENERATED)

    def action(self, action: Action) -> Action:
        return action._replace(subject=self.subject(action.subject))


class Disturbed(Run):
    #: The first part of its name.
    sort: str
    #: What was done to the operator, as a sentence.
    story: str
    #: Whether the operator saw each step, so that it must not create or delete more than usual.
    same_history = True

    def __init__(self, scenario: Scenario, norm: Norm) -> None:
        super().__init__(scenario)
        self.norm, self.struck = norm, False
        self.journal.recorder.include(norm.first.record)

    def identify(self, place: str, story: str) -> None:
        self.name, self.story = f"{self.sort}:{place}".rstrip(":"), story

    def excused(self) -> Collection[Subject]:
        """The objects that may rightly end differently."""
        return ()

    def during(self, first: int, last: int) -> str:
        names = ["the start", *(f"step {n} ({name})" for n, name in enumerate(self.scenario.step_names, 1))]
        return names[first] if first == last else f"{names[first]} and {names[last]}"


class AtWrite(Disturbed):
    """Strikes at the `nth` write that does `action` and changes something."""

    template: str

    def __init__(self, scenario: Scenario, norm: Norm, action: Action, nth: int) -> None:
        super().__init__(scenario, norm)
        self._action, self._nth, self._done = action, nth, 0
        place, write = f"{action.step}:{action.verb}:{action.target}", f"{action.verb} of {action.target}"
        if nth > 1:
            place, write = f"{place}:{nth}", f"{write} (number {nth})"
        self.identify(place, f"During {self.during(action.step, action.step)}, {self.template.format(write)}")

    async def after(self, write: Write, response: Response, change: Change | None) -> None:
        if change and self.norm.action(change.action) == self._action:
            self._done += 1
            if self._done == self._nth and not self.struck:
                self.landed()

    def is_next(self, write: Write) -> bool:
        is_due = not self.struck and self._done == self._nth - 1
        return is_due and self.norm.action(self.journal.action(write)) == self._action

    def landed(self) -> None:
        """Called when the write has changed the object."""


class CrashBefore(AtWrite):
    sort, template = "crash-before", "the operator crashed just before its {}, and was started again."

    async def before(self, write: Write) -> None:
        if self.is_next(write):
            self.struck = True
            self.operator.restart()


class CrashAfter(AtWrite):
    sort, template = "crash-after", "the operator crashed just after its {}, and was started again."

    def landed(self) -> None:
        self.struck = True
        self.operator.restart()


class LostReply(AtWrite):
    sort, template = "lost-reply", "the server carried out the operator's {}, but the reply was lost."

    def landed(self) -> None:
        self.struck = True
        raise ConnectionLost("explore dropped the connection before the reply")


class Conflicting(AtWrite):
    """Another writer really gets in first, so the server's `Conflict` comes with the watch event of a real one."""

    sort, template = "conflict", "somebody changed the object just before the operator's {}, which got a Conflict."

    async def before(self, write: Write) -> None:
        if write.guarded and self.is_next(write):
            with contextlib.suppress(Conflict, NotFound):
                self.struck = await self._touch(write.address._replace(subresource="").path)
                self.journal.moves += 1

    async def _touch(self, path: str) -> bool:
        """Change only the managed fields, which no operator copies and no comparison sees."""
        if (live := await self.admin.read(path)) is None:
            return False
        entry = {
            "manager": "explore",
            "operation": "Update",
            "apiVersion": live["apiVersion"],
            "fieldsType": "FieldsV1",
        }
        fields: Json = {"f:metadata": {"f:annotations": {"f:explore.ctrlrt.dev/touched": {}}}}
        version = live["metadata"]["resourceVersion"]
        managed = [*live["metadata"].get("managedFields", ()), {**entry, "fieldsV1": fields}]
        patch = {"metadata": {"resourceVersion": version, "managedFields": managed}}
        return bool((await self.admin.send("PATCH", path, patch))["metadata"]["resourceVersion"] != version)


class Withholding(Disturbed):
    """Keeps the steps from `first` to `last` from the operator, wholly or in part."""

    def __init__(self, scenario: Scenario, norm: Norm, first: int, last: int) -> None:
        super().__init__(scenario, norm)
        self.first, self.last, self._withheld = first, last, False
        self.span = str(first) if first == last else f"{first}-{last}"

    def withhold(self) -> None:
        raise NotImplementedError

    def release(self) -> None:
        raise NotImplementedError

    def excused(self) -> Collection[Subject]:
        """A kept child stays from a spec that the operator may never have seen."""
        usual, made = (
            {self.norm.subject(change.action.subject) for change in run.journal.changes if is_kept(change)}
            for run in (self.norm.first, self)
        )
        return usual - made if self.first < self.last else ()

    async def play_steps(self, client: Client) -> None:
        if self.first > 1 or not isinstance(self, Down):
            await self.bring_up()
        for number in range(1, len(self.scenario.steps) + 1):
            if number == self.first:
                self._withheld = True
                self.withhold()
            if not self.first <= number <= self.last:
                await self.call_step(client, number)
            else:
                await self._call_regardless(client, number)
                await self._unless_blocked(self.operator.rest, 0 if self.operator.up else None)
                if number == self.last:
                    self._release()
                elif self._withheld:
                    continue
            await self.operator.rest()

    async def _call_regardless(self, client: Client, number: int) -> None:
        """A step may count on the operator, and then fail or do something else. That is no bug of the operator's."""
        name = self.scenario.step_names[number - 1]
        try:
            await self._unless_blocked(lambda: self.call_step(client, number), self.norm.second.durations[number])
        except Exception as error:
            raise Inapplicable(f"the step {name} needs the operator to keep up") from error
        played = [{each for each in run.journal.played if each[0] == number} for run in (self.norm.first, self)]
        if played[0] != played[1]:
            raise Inapplicable(f"the step {name} writes something else unless the operator keeps up")

    async def _unless_blocked(self, function: Callable[[], Awaitable[None]], usual: float | None) -> None:
        timer = (
            None if usual is None else asyncio.get_running_loop().call_later(usual + _BLOCKED_SECONDS, self._release)
        )
        try:
            await function()
        finally:
            if timer is not None:
                timer.cancel()

    def _release(self) -> None:
        if self._withheld:
            self._withheld = False
            self.release()


class Down(Withholding):
    sort = "down"

    def __init__(self, scenario: Scenario, norm: Norm, first: int, last: int) -> None:
        super().__init__(scenario, norm, first, last)
        self.identify(self.span, f"The operator was down during {self.during(first, last)}.")

    def withhold(self) -> None:
        self.struck = True
        self.operator.kill()

    def release(self) -> None:
        self.operator.start()


class LastSpec(Down):
    sort, same_history = "last-spec", False

    def __init__(self, scenario: Scenario, norm: Norm) -> None:
        super().__init__(scenario, norm, 1, len(scenario.steps))
        story = (
            "The operator started only after the last step, so it saw the last spec alone."
            " What is missing here is a leftover of an earlier spec."
        )
        self.identify("", f"{story} If it keeps history on purpose, pass keeps_history=True.")

    def release(self) -> None:
        self.struck = self.journal.step == self.last
        super().release()


class Lagging(Withholding):
    """A cache only ever lags. It cannot go back in time at a restart, as in Sieve, since its lists are consistent."""

    sort = "lag"

    def __init__(self, scenario: Scenario, norm: Norm, plural: str, first: int, last: int) -> None:
        super().__init__(scenario, norm, first, last)
        self._lag = Lag(plural)
        story = f"The watch of {plural} lagged behind the others during {self.during(first, last)}, and then caught up."
        self.identify(f"{self.span}:{plural}", story)

    def withhold(self) -> None:
        self.operator.lag = self._lag

    def release(self) -> None:
        self.operator.lag, self.struck = None, self._lag.struck
        self._lag.over.set()
        self.journal.moves += 1


class Restart(Disturbed):
    sort = "restart"

    def __init__(self, scenario: Scenario, norm: Norm) -> None:
        super().__init__(scenario, norm)
        self.identify("", "The operator was restarted after the last step, when it had nothing left to do.")

    async def play_steps(self, client: Client) -> None:
        await super().play_steps(client)
        self.struck, restless, count = True, self.operator.restless, len(self.journal.changes)
        self.operator.restart()
        await self.operator.rest()
        # Comparing would miss a password that each start makes anew, as it differs between any two runs.
        actions = [each.action for each in self.journal.changes[count:] if each.action.subresource != "status"]
        if actions and not restless:
            writes = ", ".join(dict.fromkeys(f"{action.verb} {action.target}" for action in actions))
            raise Unsettled(f"The writes never stop: each start changes something again ({writes})")


class DeleteChild(Disturbed):
    sort = "delete"

    def __init__(self, scenario: Scenario, norm: Norm, subject: Subject) -> None:
        super().__init__(scenario, norm)
        self._subject, self._made_once = subject, list[Subject]()
        self.identify(str(subject), f"Somebody deleted {subject} after the last step.")

    def excused(self) -> Collection[Subject]:
        return self._made_once

    async def play_steps(self, client: Client) -> None:
        await super().play_steps(client)
        for change in reversed(self.journal.changes):
            if is_child(change) and self.norm.subject(change.action.subject) == self._subject:
                with contextlib.suppress(NotFound):
                    await self._delete(change)
                    return

    async def _delete(self, change: Change) -> None:
        path = change.address.path
        await self.admin.send("DELETE", path, {"propagationPolicy": "Background"})
        self.journal.recorder.sabotaged(path)
        self.journal.moves, self.journal.may_have_garbage = self.journal.moves + 1, True
        self.struck = True
        await self.operator.rest()
        # `create_once` makes it from the last spec this time, so it need only be there.
        if change.action.verb == "create" and _mark(change) and await self.admin.read(path):
            self._made_once.append(self._subject)


def is_kept(change: Change) -> bool:
    """Whether it made a child with `keep=True`, or a volume's claim."""
    is_claim = change.address.plural == "persistentvolumeclaims"
    return change.created and change.by_operator and (is_claim or '"cleanup":"never"' in _mark(change))


def is_child(change: Change) -> bool:
    """Whether it made something that the operator should make again if it is deleted.

    Data cannot be made again, and a Job may be meant to run once.
    """
    exempt = ("namespaces", "customresourcedefinitions", "persistentvolumes", "jobs")
    return change.created and change.by_operator and not is_kept(change) and change.address.plural not in exempt


def _mark(change: Change) -> str:
    return str(change.reply.get("metadata", {}).get("annotations", {}).get(ANNOTATION, ""))
