"""What happens in one run: each write that changes something, and the kinds whose watches bring events."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import msgspec

from ctrlrt._cache.entry import as_number
from ctrlrt._http.diversion import only_reads
from ctrlrt._http.transport import Request, Response
from ctrlrt._objects import Json
from ctrlrt._objects.envelope import identity_in
from ctrlrt._plan.upstream import Address, query_of
from ctrlrt.testing._explore.observing import Recorder

#: Stands for the run's namespace in names.
OWN_NAMESPACE = "NS"
#: Stands for a name that differs from run to run.
GENERATED = "GENERATED"

_VERBS = {"POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}
# In one step. More than this is taken for writes that never stop.
_MOST_PER_OBJECT, _MOST_IN_ALL = 100, 2000


class Subject(NamedTuple):
    """An object, named in a way that holds in every run."""

    plural: str
    name: str
    """Outside the run's namespace, it starts with the object's namespace and a slash."""

    def __str__(self) -> str:
        return f"{self.plural}/{self.name}"


class Action(NamedTuple):
    """What a write does. Writes to other objects, however they interleave, do not change it."""

    step: int
    verb: str
    subject: Subject
    subresource: str

    @property
    def target(self) -> str:
        return f"{self.subject}/{self.subresource}".rstrip("/")


@dataclass(frozen=True)
class Write:
    """A request that may change what is stored."""

    method: str
    address: Address
    """That of the object, also for a create. Its name is empty if the server is to choose one."""
    body: Json

    @classmethod
    def of(cls, request: Request) -> Self | None:
        """None for a read, a dry run and an Event, since disturbing those cannot matter."""
        address = None if only_reads(request.method, request.path) else Address.parse(request.path)
        if address is None or request.method not in _VERBS or address.plural == "events":
            return None
        body = _decoded(request.body)
        if "dryRun" in query_of(request) or body.get("dryRun"):
            return None
        if request.method == "POST" and not address.name:
            address = address._replace(name=(body.get("metadata") or {}).get("name") or "")
        return cls(request.method, address, body)

    @property
    def guarded(self) -> bool:
        """Whether it carries a resourceVersion, without which the server answers no `Conflict`."""
        part = self.body.get("preconditions" if self.method == "DELETE" else "metadata") or {}
        return self.method != "POST" and bool(part.get("resourceVersion"))


@dataclass(frozen=True)
class Change:
    """A write that changed something."""

    action: Action
    address: Address
    """That of the object, without a subresource."""
    by_operator: bool
    created: bool
    can_conflict: bool
    reply: Json

    @property
    def owners(self) -> set[str]:
        return {each["uid"] for each in self.reply.get("metadata", {}).get("ownerReferences", ())}


class Journal:
    def __init__(self, namespace: str) -> None:
        self.namespace, self.recorder = namespace, Recorder(namespace)
        #: The number of the step that is being played, from 1. It is 0 before the first.
        self.step = 0
        self.changes: list[Change] = []
        #: What the steps wrote and how the server took it, whether or not it changed anything.
        self.played: set[tuple[int, str, str, str, str]] = set()
        #: The step and the plural of each watch event that the operator got.
        self.heard: dict[tuple[int, str], None] = {}
        self.events = 0
        #: Counts the changes, and each moment at which something unrecorded may have been written.
        self.moves = 0
        #: Whether anything has been deleted, or has an owner that the run did not make.
        self.may_have_garbage = False
        self._uids: set[str] = set()
        #: The highest resourceVersion that any answer has shown.
        self.newest = 0
        #: Says what the operator keeps writing, once it has written too much.
        self.runaway = ""
        self._counts: Counter[tuple[int, Subject | None]] = Counter()

    def saw(self, version: str) -> None:
        self.newest = max(self.newest, as_number(version) or 0)

    def read(self, response: Response) -> None:
        with suppress(msgspec.MsgspecError):
            self.saw(identity_in(response.body).resource_version)

    def subject(self, plural: str, namespace: str, name: str) -> Subject:
        if name and namespace not in ("", self.namespace):
            name = f"{namespace}/{name}"
        return Subject(plural, name.replace(self.namespace, OWN_NAMESPACE) or GENERATED)

    def action(self, write: Write) -> Action:
        address = write.address
        subject = self.subject(address.plural, address.namespace, address.name)
        return Action(self.step, _VERBS[write.method], subject, address.subresource)

    def note(self, write: Write, request: Request, response: Response, known: int, by_operator: bool) -> Change | None:
        """`known` was `newest` when the write was sent. One that is answered with no newer version changed nothing."""
        self.recorder.wrote(request.method, request.path, response.status, response.body)
        action, reply = self.action(write), _decoded(response.body) if response.status < 300 else {}
        metadata = reply.get("metadata") or {}
        ending = write.method == "DELETE" or "deletionTimestamp" in metadata
        if not by_operator and response.status < 300:
            outcome = "created" if response.status == 201 else "ending" if ending else "changed"
            self.played.add((self.step, action.verb, action.subject.plural, action.subresource, outcome))
        version = metadata.get("resourceVersion", "")
        self.saw(version)
        # The answer to removing a last finalizer has the old version.
        gone = ending and not metadata.get("finalizers")
        if response.status >= 300 or not (gone or (as_number(version) or known + 1) > known):
            return None
        created = response.status == 201 and not action.subresource
        address = write.address._replace(name=write.address.name or metadata.get("name", ""), subresource="")
        change = Change(action, address, by_operator, created, write.guarded and not created, reply)
        self.changes.append(change)
        self._uids.add(metadata.get("uid", ""))
        self.moves += 1
        self.may_have_garbage |= ending or not change.owners <= self._uids
        if by_operator:
            self._count(action)
        return change

    def _count(self, action: Action) -> None:
        own, every = (action.step, action.subject), (action.step, None)
        self._counts.update([own, every])
        if self._counts[own] > _MOST_PER_OBJECT or self._counts[every] > _MOST_IN_ALL:
            self.runaway = f"The writes never stop: after {self._counts[every]} in one step, it still went on to "
            self.runaway += f"{action.verb} {action.target}"


def _decoded(body: bytes | None) -> Json:
    """Empty for anything but a JSON object, such as a JSON patch."""
    try:
        document: Any = msgspec.json.decode(body or b"{}")
    except msgspec.MsgspecError:
        return {}
    return document if isinstance(document, dict) else {}
