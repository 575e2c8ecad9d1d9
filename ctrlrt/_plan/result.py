"""What a plan found, as plain records."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple


@dataclass(frozen=True)
class Change:
    """The net change to one object. `before` and `after` are whole, with managedFields and a Secret's values.

    An object that is deleted and then made again is two changes: a `delete` and, after it, a `create`.
    """

    action: Literal["create", "update", "delete"]
    api_version: str
    kind: str
    namespace: str
    name: str
    #: None for a `create`.
    before: dict[str, Any] | None = field(repr=False)
    #: None for a `delete`, unless finalizers would still hold the object.
    after: dict[str, Any] | None = field(repr=False)
    #: Empty for the manager's own cluster, and otherwise the server's address.
    cluster: str = ""
    #: Why the server could not check the change. Empty if it did.
    unverified: str = ""
    #: Those that wrote to the object.
    controllers: tuple[str, ...] = ()
    #: Whether the end of `name` is random, from `generateName`, so that a real run would choose another.
    generated_name: bool = False


class KeyProblem(NamedTuple):
    """A key that failed, or did not become quiet. `message` is the last error, or what kept waking it."""

    controller: str
    key: str
    message: str


class Progress(NamedTuple):
    """How many keys are quiet or given up, of those that are known so far."""

    done: int
    total: int


@dataclass
class Plan:
    #: In the order of each object's first write.
    changes: list[Change] = field(default_factory=list)
    failed: list[KeyProblem] = field(default_factory=list)
    unquiet: list[KeyProblem] = field(default_factory=list)
    #: The names of the controllers that ran, and of those that did not because they are not plannable.
    controllers: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    #: How many keys were reconciled.
    keys: int = 0
    #: Sentences on what the plan left out.
    notes: list[str] = field(default_factory=list)
