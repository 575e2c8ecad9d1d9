"""The record of one run: what was written, how it ended, and what `observe` gave."""

import copy
import json
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import unquote

from ctrlrt._plan.output_secrets import SecretValues

Json = dict[str, Any]

# How many Events there are depends on timing, and a review or a token is an answer that is never stored.
_UNRECORDED = {("", "events"), ("events.k8s.io", "events")}
_UNSTORED_GROUPS = ("authentication.k8s.io", "authorization.k8s.io")


class Address(NamedTuple):
    """Where an object is stored, whichever version it is read in."""

    group: str
    plural: str
    namespace: str
    name: str


@dataclass
class Life:
    """All that is known about the objects that have had one address."""

    path: str
    versions: list[Json] = field(default_factory=list)
    """The object as each write left it, in order."""
    end: Json | None = None
    """The object at the end of the run, or None if it is gone."""
    created: set[str] = field(default_factory=set)
    """The UIDs of the objects that the run created."""
    deleted: set[str] = field(default_factory=set)
    """The UIDs of the objects that a step or the operator asked to delete."""
    sabotaged: bool = False
    """Whether the disturbance deleted it, which makes one more create necessary."""

    @property
    def seen(self) -> list[Json]:
        return [*self.versions, *([self.end] if self.end else [])]

    @property
    def uids(self) -> set[str]:
        return {each["metadata"]["uid"] for each in self.seen} | self.deleted - {""}

    @property
    def kind(self) -> str:
        """Empty if the run only deleted it."""
        return next((str(each["kind"]) for each in self.seen), "")


@dataclass(frozen=True)
class Record:
    """One finished run."""

    namespace: str
    lives: dict[Address, Life]
    observed: object = None
    secrets_read: Sequence[Json] = ()
    """The run may have copied their values without ever writing them."""


class Recorder:
    """Is told of each write that the server answered, the steps' and the operator's, and makes a `Record`."""

    def __init__(self, namespace: str) -> None:
        self._namespace = namespace
        self._lives: dict[Address, Life] = {}
        self._secrets_read: list[Json] = []

    def wrote(self, method: str, path: str, status: int, reply: bytes) -> None:
        """Note a write, also one whose reply the operator never got. `reply` is the server's body, not compressed.

        Reads, refusals and Events are ignored, and so are dry runs if `path` has its query.
        """
        path, _, query = path.partition("?")
        target = _parse(path)
        if method == "GET" or not 200 <= status < 300 or "dryRun=" in query or target is None:
            return
        collection, address, subresource = target
        if address[:2] in _UNRECORDED or address.group in _UNSTORED_GROUPS:
            return
        if subresource not in ("", "status"):  # The reply is of another kind, such as a Scale.
            self._life(collection, address)
            return
        body = json.loads(reply)
        for obj in (body.get("items") or []) if method == "DELETE" and not address.name else [body]:
            is_status = obj.get("kind") == "Status" and obj.get("apiVersion") == "v1"
            identity = obj.get("details" if is_status else "metadata") or {}
            if not (name := address.name or identity.get("name")):
                continue
            life = self._life(collection, address._replace(name=name))
            if method == "DELETE":
                life.deleted.add(identity.get("uid", ""))
            elif not is_status and "uid" in identity:
                life.versions.append(obj)
                if status == 201:
                    life.created.add(identity["uid"])

    def read_secrets(self, secrets: Iterable[Json]) -> None:
        """Note Secrets that a step or the operator was given. The items of a list do not name their kind."""
        self._secrets_read += ({"apiVersion": "v1", "kind": "Secret", "data": each.get("data")} for each in secrets)

    def sabotaged(self, path: str) -> None:
        """Note that the disturbance deleted the object at `path`. Do not also pass that delete to `wrote`."""
        if target := _parse(path):
            self._life(target[0], target[1]).sabotaged = True

    def include(self, undisturbed: Record) -> None:
        """Also read what `undisturbed` changed or deleted but did not create, such as a StatefulSet's claims.

        Without that, a run that fails to delete such an object would have no record of it.
        """
        for life in undisturbed.lives.values():
            if not life.created and (target := _parse(life.path.replace(undisturbed.namespace, self._namespace))):
                self._life(target[0], target[1])

    async def record(self, read: Callable[[str], Awaitable[Json | None]], observed: object = None) -> Record:
        """Read the end state. `read(path)` gives the server's object, or None for a 404."""
        lives = copy.deepcopy(self._lives)
        for life in lives.values():
            life.end = await read(life.path)
        return Record(self._namespace, lives, copy.deepcopy(observed), tuple(self._secrets_read))

    def hide_secrets(self, text: str) -> str:
        """`text`, such as an error of the operator's, without the values of the Secrets that the run has met."""
        secrets = SecretValues()
        secrets.learn([self._secrets_read, *(life.versions for life in self._lives.values())])
        return secrets.hide_in_text(text)

    def _life(self, collection: str, address: Address) -> Life:
        return self._lives.setdefault(address, Life(f"{collection}/{address.name}"))


def _parse(path: str) -> tuple[str, Address, str] | None:
    """The path of the collection, the address (perhaps without a name) and the subresource."""
    parts = [unquote(part) for part in path.strip("/").split("/")]
    start = {"api": 2, "apis": 3}.get(parts[0])
    if start is None or len(parts) <= start:
        return None
    group, namespace = parts[1] if start == 3 else "", ""
    if parts[start] == "namespaces" and parts[start + 2 :] not in ([], ["status"], ["finalize"]):
        namespace, start = parts[start + 1], start + 2
    plural, name, subresource, *_ = [*parts[start:], "", ""]
    return "/" + "/".join(parts[: start + 1]), Address(group, plural, namespace, name), subresource
