"""The children that one pass has named so far."""

from collections import defaultdict
from typing import NamedTuple

from ctrlrt._client.client import Client
from ctrlrt._controller.children.marks import Mark, Name
from ctrlrt._controller.children.places import Place
from ctrlrt._objects import Json


class Naming(NamedTuple):
    mark: Mark
    #: What the reconciler asked for, and the annotations that the object then had.
    body: Json
    annotations: dict[str, str]


class Named:
    def __init__(self) -> None:
        self.uids: set[str] = set()
        #: By UID, only where members are involved: two of their names may reach one object.
        self.first: dict[str, Naming] = {}
        #: Where it has named a child that the finalizer must delete.
        self.places: set[Place] = set()
        self._names: defaultdict[Client, set[Name]] = defaultdict(set)

    def add(self, client: Client, child: Name, uid: str) -> None:
        self._names[client].add(child)
        self.uids.add(uid)

    def names_in(self, *clients: Client) -> set[tuple[Client, Name]]:
        return {(client, name) for client in clients for name in self._names.get(client, ())}
