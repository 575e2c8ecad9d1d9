"""Which parents have children in a selected namespace that is not their own."""

from collections.abc import Callable
from typing import Any

from ctrlrt._controller.event import Event
from ctrlrt._objects.request import Request


class ChildrenElsewhere:
    """For one controller. Such a child gets no event when its namespace leaves, and its parent would stay ready."""

    def __init__(self) -> None:
        # By the child's namespace, and then its UID.
        self._parents: dict[str, dict[str, list[Request]]] = {}

    def note(self, event: Event[Any], parents: list[Request]) -> None:
        namespace, uid = event.metadata.namespace, event.metadata.uid
        elsewhere = [key for key in parents if namespace and key.namespace != namespace]
        if elsewhere and event.type != "delete":
            self._parents.setdefault(namespace, {})[uid] = elsewhere
        elif namespace in self._parents:
            self._parents[namespace].pop(uid, None)

    def take(self, namespace: str) -> set[Request]:
        return {key for keys in self._parents.pop(namespace, {}).values() for key in keys}

    def forget(self, leaving: Callable[[Request], bool]) -> None:
        for namespace, children in self._parents.items():
            self._parents[namespace] = {uid: keys for uid, keys in children.items() if not all(map(leaving, keys))}
