"""The children that one pass has named so far."""

from collections import defaultdict
from typing import NamedTuple

from ctrlrt._client.client import Client
from ctrlrt._controller.children.marks import Mark, Name
from ctrlrt._controller.children.places import Place
from ctrlrt._objects import Json
from ctrlrt.errors import WiringError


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
        self._owned_namespaces: set[str] = set()
        self._kept_in: set[str] = set()

    def add(self, client: Client, child: Name, uid: str) -> None:
        self._names[client].add(child)
        self.uids.add(uid)

    def check_keeps(self, mark: Mark) -> None:
        """The garbage collector would delete an owned Namespace with the parent, and all that is in it."""
        if mark.cleanup == "never" and not mark.remote:
            self._kept_in.add(namespace := mark.child.namespace)
        elif mark.cleanup == "owner" and mark.child[:2] == ("", "Namespace"):
            self._owned_namespaces.add(namespace := mark.child.name)
        else:
            return
        if namespace in self._kept_in and namespace in self._owned_namespaces:
            raise WiringError(
                f"a child with keep=True would be deleted with the Namespace {namespace}, which goes with its parent: "
                "pass keep=True for the Namespace too"
            )

    def names_in(self, *clients: Client) -> set[tuple[Client, Name]]:
        return {(client, name) for client in clients for name in self._names.get(client, ())}
