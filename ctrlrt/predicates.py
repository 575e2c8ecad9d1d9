"""Filters for events. A predicate is any function from an `Event` to a bool.

Those with `changed` in their name filter only updates: creations, deletions and generic events always pass them.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from ctrlrt._controller.event import Event, Predicate
from ctrlrt._objects.selectors import Labels, Selector

__all__ = [
    "all_of",
    "annotations_changed",
    "any_of",
    "changed",
    "generation_changed",
    "labels_changed",
    "matching",
    "not_",
    "resource_version_changed",
]

# With no bound, mypy rejects each attribute that a lambda reads before it has worked out the kind.
T = TypeVar("T", bound=Any)


def generation_changed(event: Event[Any]) -> bool:
    """Pass updates that change the spec or begin a deletion.

    No update passes for a kind without generations, such as ConfigMap.
    """
    old = event.old_metadata
    return old is None or old.generation != event.metadata.generation


def labels_changed(event: Event[Any]) -> bool:
    """Pass updates that change the labels, and all events that are not updates."""
    old = event.old_metadata
    return old is None or old.labels != event.metadata.labels


def annotations_changed(event: Event[Any]) -> bool:
    """Pass updates that change the annotations, and all events that are not updates."""
    old = event.old_metadata
    return old is None or old.annotations != event.metadata.annotations


def resource_version_changed(event: Event[Any]) -> bool:
    """Pass all events but resyncs, in which the object has not changed."""
    old = event.old_metadata
    return old is None or old.resource_version != event.metadata.resource_version


def changed(part: Callable[[T], object]) -> Predicate[T]:
    """Pass updates that change what `part` returns: `changed(lambda pod: pod.status.phase)`.

    Events that are not updates pass too. It decodes both the old and the new object.
    """

    def changed(event: Event[T]) -> bool:
        old = event.old
        return old is None or part(old) != part(event.object)

    return changed


def matching(labels: Labels) -> Predicate[Any]:
    """Pass objects whose labels match the selector, and the update with which an object stops matching.

    Raises `ValueError` if the selector is not valid.
    """
    selector = Selector(labels)

    def matching(event: Event[Any]) -> bool:
        if selector.matches(event.metadata.labels):
            return True
        old = event.old_metadata
        return old is not None and selector.matches(old.labels)

    return matching


def any_of(*predicates: Predicate[T]) -> Predicate[T]:
    """Pass an event if at least one of the predicates does."""

    def any_of(event: Event[T]) -> bool:
        return any(predicate(event) for predicate in predicates)

    return any_of


def all_of(*predicates: Predicate[T]) -> Predicate[T]:
    """Pass an event if every one of the predicates does."""

    def all_of(event: Event[T]) -> bool:
        return all(predicate(event) for predicate in predicates)

    return all_of


def not_(predicate: Predicate[T]) -> Predicate[T]:
    """Pass an event if the predicate does not."""

    def not_(event: Event[T]) -> bool:
        return not predicate(event)

    return not_
